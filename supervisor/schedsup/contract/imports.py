"""Reconciles the config's imports with the stored resources."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from schedsup.contract.fields import check_steps
from schedsup.contract.resource import Edit, Resource
from schedsup.contract.resource_set import ResourceSet
from schedsup.contract.validation import check_id
from schedsup.entries.problems import Problem
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.errors import RequestError


def plan_imports(
    stored: ResourceSet,
    imports: Iterable[Mapping[str, Any]],
    disabled: Collection[str],
    sessions: SessionCatalog | None,
    now_ms: int,
) -> list[Resource]:
    """The resources to store: those that are new or differ. Raises if any cannot be stored.

    `disabled` holds the IDs on which a disable stands.
    """
    if not (bodies := list(imports)):
        return []
    trial = ResourceSet(stored.limits, stored.by_id.values())
    planned = []
    for body in bodies:
        schedule_id = check_id(body.get("scheduleId"))
        wanted = {**body, "enabled": False} if schedule_id in disabled else body
        if resource := _change(trial, schedule_id, wanted, sessions, now_ms):
            trial.apply(schedule_id, resource)
            planned.append(resource)
    return planned


def step_problems(imports: Iterable[Mapping[str, Any]]) -> list[Problem]:
    """The imports that are refused unless they are stored already, which a config cannot tell."""
    problems = []
    for body in imports:
        try:
            check_steps(body["cron"])
        except RequestError as error:
            problems.append(Problem(entry=f'import "{body["scheduleId"]}"', message=str(error)))
    return problems


def _change(
    stored: ResourceSet,
    schedule_id: str,
    body: object,
    sessions: SessionCatalog | None,
    now_ms: int,
) -> Resource | None:
    old = stored.by_id.get(schedule_id)
    edit = Edit("update" if old else "create", schedule_id, body, old.revision if old else None)
    try:
        new = stored.propose(edit, now_ms, sessions)
    except RequestError as error:
        raise RequestError(f'import "{schedule_id}": {error}', code=error.code) from None
    if old and new and replace(new, revision=old.revision, updated_at=old.updated_at) == old:
        return None
    return new
