"""The resources in force, and the rules for editing them. Pure, and in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from schedsup.contract.fields import check_steps, invalid, is_identifier
from schedsup.contract.file_format import check_size, record_bytes
from schedsup.contract.limits import ContractLimits
from schedsup.contract.resource import Edit, Resource
from schedsup.contract.validation import Definition, check_id, read_definition
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.errors import RequestError
from schedsup_actors.timing import format_instant


class ResourceSet:
    def __init__(self, limits: ContractLimits, resources: Iterable[Resource] = ()) -> None:
        self.limits = limits
        self.by_id: dict[str, Resource] = {}
        self.enabled_count = 0
        self._total_bytes = 0
        self._sorted_ids: dict[str | None, list[str]] = {}  # by session; all are under None
        self._folded_ids: Counter[str] = Counter()
        for resource in sorted(resources, key=lambda resource: resource.schedule_id):
            self.apply(resource.schedule_id, resource)

    def get(self, schedule_id: str) -> Resource:
        if schedule_id not in self.by_id:
            raise not_found(schedule_id)
        return self.by_id[schedule_id]

    def page(
        self, session_id: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[Resource]:
        """By ID."""
        ids = self._sorted_ids.get(session_id, [])
        start = 0 if after is None else bisect_right(ids, after)
        end = None if limit is None else start + limit
        return [self.by_id[schedule_id] for schedule_id in ids[start:end]]

    def propose(
        self, edit: Edit, now_ms: int, sessions: SessionCatalog | None, *, is_trial: bool = False
    ) -> Resource | None:
        """The resource after the edit, or None for a delete. Changes nothing.

        A trial cannot see what is stored, so it lets pass a cron that only a stored one may have.
        """
        check_id(edit.schedule_id)
        now = format_instant(now_ms)
        if edit.action == "create":
            new = self._create(edit, now, sessions)
            if not is_trial:
                check_steps(new.cron)
            return new
        old = self.get(edit.schedule_id)
        if edit.created_at not in (None, old.created_at):
            message = "the schedule was deleted and created again: read it, then repeat the edit"
            raise RequestError(message, code="revision_conflict")
        _check_revision(edit.revision, old.revision)
        if edit.action == "delete":
            return None
        if edit.action == "update":
            new = self._update(old, edit, sessions)
        else:
            new = replace(old, enabled=edit.action == "enable")
        return replace(new, revision=old.revision + 1, updated_at=max(now, old.updated_at))

    def apply(self, schedule_id: str, resource: Resource | None) -> None:
        if self.by_id.get(schedule_id) == resource:
            return
        if old := self.by_id.pop(schedule_id, None):
            self._forget(old)
        if resource is not None:
            self._remember(replace(resource, next_trigger_at=None))

    def check_capacity(self, sessions: SessionCatalog | None) -> None:
        """Raise if it holds more than the limits allow, as it may once those are lowered."""
        self._check_count(0)
        self._check_bytes(0)
        for session_id in filter(None, self._sorted_ids):
            self._check_session(session_id, 0, sessions)

    def _create(self, edit: Edit, now: str, sessions: SessionCatalog | None) -> Resource:
        definition = self._read(edit, 0)
        if sessions is not None:
            definition["sessionRef"] = sessions.resolve_runnable(definition["sessionRef"]).id
        self._check_id_is_free(edit.schedule_id)
        new = _resource(definition, now)
        size = check_size(new, self.limits)
        self._check_count(1)
        self._check_session(new.session_ref, 1, sessions)
        self._check_bytes(size)
        return new

    def _update(self, old: Resource, edit: Edit, sessions: SessionCatalog | None) -> Resource:
        if edit.keeps_prompt and isinstance(edit.body, dict):
            edit = replace(edit, body={"prompt": old.prompt} | edit.body)
        definition = self._read(edit, old.revision)
        if definition["cron"] != old.cron:
            check_steps(definition["cron"])
        _check_same_session(old, definition["sessionRef"], sessions)
        new = _resource(definition, old.created_at)
        new = replace(new, session_ref=old.session_ref, last_trigger=old.last_trigger)
        if (growth := check_size(new, self.limits) - record_bytes(old)) > 0:
            self._check_bytes(growth)
        return new

    def _read(self, edit: Edit, revision: int) -> Definition:
        definition = read_definition(edit.body, self.limits, {"scheduleId": edit.schedule_id})
        if definition["scheduleId"] != edit.schedule_id:
            fault = f'is not "{edit.schedule_id}", and an ID cannot change'
            raise invalid("scheduleId", fault, "schedule_identity_conflict")
        _check_revision(edit.body.get("expectedRevision", revision), revision)
        return definition

    def _check_id_is_free(self, schedule_id: str) -> None:
        if schedule_id in self.by_id:
            raise RequestError(f'schedule "{schedule_id}" exists already', code="schedule_exists")
        # On any disk, so that a state folder can move to one where the two would share a file.
        if schedule_id.lower() in self._folded_ids:
            message = f'"{schedule_id}" differs only in letter case from the ID of another schedule'
            raise RequestError(message, code="schedule_exists")

    def _check_count(self, added: int) -> None:
        if len(self.by_id) + added > (most := self.limits.max_schedules):
            raise _full(f"{most:,} schedules", "max_schedules")

    def _check_bytes(self, added: int) -> None:
        if self._total_bytes + added > (most := self.limits.max_recovery_bytes):
            raise _full(f"{most:,} bytes of schedules", "max_recovery_bytes")

    def _check_session(self, session_id: str, added: int, sessions: SessionCatalog | None) -> None:
        if sessions is not None:
            session = sessions.by_id.get(session_id)
            if session is None or session.per_schedule:
                return
        most = self.limits.max_schedules_per_session
        if len(self._sorted_ids.get(session_id, ())) + added > most:
            raise _full(f'{most:,} schedules in "{session_id}"', "max_schedules_per_session")

    def _remember(self, resource: Resource) -> None:
        self.by_id[resource.schedule_id] = resource
        self.enabled_count += resource.enabled
        self._total_bytes += record_bytes(resource)
        self._folded_ids[resource.schedule_id.lower()] += 1
        for key in (None, resource.session_ref):
            insort(self._sorted_ids.setdefault(key, []), resource.schedule_id)

    def _forget(self, resource: Resource) -> None:
        self.enabled_count -= resource.enabled
        self._total_bytes -= record_bytes(resource)
        folded = resource.schedule_id.lower()
        self._folded_ids[folded] -= 1
        if not self._folded_ids[folded]:
            del self._folded_ids[folded]
        for key in (None, resource.session_ref):
            ids = self._sorted_ids[key]
            del ids[bisect_left(ids, resource.schedule_id)]
            if not ids:
                del self._sorted_ids[key]


def not_found(schedule_id: str) -> RequestError:
    shown = f'the ID "{schedule_id}"' if is_identifier(schedule_id) else "that ID"
    return RequestError(f"no schedule resource has {shown}", code="schedule_not_found")


def _resource(definition: Definition, created_at: str) -> Resource:
    owned = {"revision": 0, "createdAt": created_at, "updatedAt": created_at}
    return msgspec.convert(definition | owned, Resource)


def _check_revision(expected: object, revision: int) -> None:
    if expected != revision or isinstance(expected, bool):
        message = "the expected revision does not match: read the schedule, then repeat the edit"
        if expected is None:
            message = "no revision is given: If-Match takes a GET's ETag exactly, quotes included"
        raise RequestError(message, code="revision_conflict")


def _check_same_session(old: Resource, reference: str, sessions: SessionCatalog | None) -> None:
    if reference == old.session_ref:  # even if that session is gone
        return
    if sessions is None or sessions.resolve(reference).id != old.session_ref:
        fault = f'cannot change from "{old.session_ref}": delete the schedule and create it again'
        raise invalid("sessionRef", fault, "schedule_identity_conflict")


def _full(capacity: str, setting: str) -> RequestError:
    message = f"there is room for only {capacity}: delete some, or raise [limits] {setting}"
    return RequestError(message, code="schedule_capacity")
