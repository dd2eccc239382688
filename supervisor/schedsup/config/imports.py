"""`[schedules]`: contract resources that are kept in files beside the config."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from schedsup.config.documents import TYPED_KEYS, read_document, with_prompt_file
from schedsup.config.yaml_file import with_types
from schedsup.contract.fields import invalid, is_identifier
from schedsup.contract.limits import ContractLimits
from schedsup.contract.resource import Edit
from schedsup.contract.resource_set import ResourceSet
from schedsup.contract.validation import Definition, read_defaults, read_definition
from schedsup.entries.problems import Invalid, Report
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.definitions import Session
from schedsup_actors.model.errors import RequestError


class Importer:
    """Tries each import on an empty set, so that `check` finds what storing it would."""

    def __init__(
        self,
        limits: ContractLimits,
        sessions: Iterable[Session],
        entries: Mapping[str, object],
        report: Report,
    ) -> None:
        self._defaults: dict[str, Any] = {}
        self.definitions: list[Definition] = []
        self.files: dict[str, Path] = {}  # by ID
        self._trial = ResourceSet(limits)
        self._sessions = SessionCatalog(sessions)
        self._entries = entries
        self._report = report

    def set_defaults(self, raw: object) -> None:
        try:
            self._defaults = read_defaults(with_types(raw, TYPED_KEYS), self._trial.limits)
        except RequestError as error:
            self._report.add(("schedules", "defaults"), "[schedules]", None, Invalid(str(error)))

    def read(self, path: Path) -> None:
        try:
            bodies = _bodies(read_document(path, private=False), path)
        except RequestError as error:
            self._fault("[schedules]", "imports", error)
            return
        for number, body in enumerate(bodies, 1):
            try:
                self._add(body, path)
            except RequestError as error:
                self._fault(f"import {path}", _label(body, number), error)
                if error.code == "schedule_capacity":
                    break  # the rest would say the same

    def _add(self, body: object, path: Path) -> None:
        body = with_prompt_file(body, path.parent)
        definition = read_definition(body, self._trial.limits, self._defaults)
        schedule_id = definition["scheduleId"]
        if schedule_id in self._entries:
            raise invalid("scheduleId", "is also the name of an entry: give each its own")
        if schedule_id in self._trial.by_id:
            raise invalid("scheduleId", "is also that of an earlier import: give each its own")
        edit = Edit("create", schedule_id, definition)
        self._trial.apply(schedule_id, self._trial.propose(edit, 0, self._sessions, is_trial=True))
        self.definitions.append(definition)
        self.files[schedule_id] = path

    def _fault(self, label: str, field: str, error: RequestError) -> None:
        self._report.add(("schedules", "imports"), label, field, Invalid(str(error)))


def _bodies(document: object, path: Path) -> list[object]:
    if isinstance(document, dict) and "schedules" not in document:
        return [document]
    if isinstance(document, dict) and len(document) == 1:
        document = document["schedules"]
    if document is not None and not isinstance(document, list):
        shapes = 'one schedule, a list of them, or such a list under "schedules" and nothing else'
        raise invalid(str(path), f"must hold {shapes}")
    return document or []


def _label(body: object, number: int) -> str:
    schedule_id = body.get("scheduleId") if isinstance(body, dict) else None
    return f'schedule "{schedule_id}"' if is_identifier(schedule_id) else f"schedule {number}"
