"""Reads the arguments of a manual run or a self-schedule as the config would."""

from collections.abc import Mapping
from typing import Any, cast

from msgspec import Struct, json
from msgspec.structs import replace

from schedsup.entries.keys import Use, readers
from schedsup.entries.problems import Invalid
from schedsup.entries.scopes import caveats_of, to_scope
from schedsup_actors.model.definitions import CatchUp
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import Narrowing, Secret


class SelfScheduleRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The arguments of `schedule_self`, as the run wrote them."""

    name: str
    when: str
    prompt: str
    mode: str | None = None
    scope: dict[str, Any] | list[str] | None = None
    allowlist: list[str] | str | None = None
    catch_up: str | int | None = None

    def __repr__(self) -> str:
        return "SelfScheduleRequest()"


def read_narrowing(
    mode: object, scope: object, allowlist: object, payload: object = None
) -> Narrowing:
    """None stands for absent. `scope` is a mapping, or a list of KEY=VALUE texts."""
    if isinstance(scope, Mapping):
        scope = {key: value for key, value in scope.items() if value is not None}
    given = {"mode": mode, "scope": scope, "allowlist": allowlist, "payload": payload}
    keys = {key: _read(key, value) for key, value in given.items() if value is not None}
    return Narrowing(keys.get("mode"), to_scope(caveats_of(keys)), keys.get("payload"))


def is_same_request(first: Narrowing | None, second: Narrowing | None) -> bool:
    """The order of a payload's keys makes no difference."""
    return _in_order(first) == _in_order(second)


def _in_order(asked: Narrowing | None) -> Narrowing | None:
    if asked is None or asked.payload is None:
        return asked
    ordered = json.encode(json.decode(asked.payload.text), order="sorted")
    return replace(asked, payload=Secret(ordered.decode()))


def read_catch_up(value: object) -> CatchUp:
    return cast(CatchUp, _read("catch_up", value))


def _read(key: str, value: object) -> Any:
    try:
        return readers(Use.REQUEST)[key](value)
    except Invalid as fault:
        message = f"{key}: {fault.message}" + (f" ({fault.fix})" if fault.fix else "")
        raise RequestError(message, code="invalid_schedule") from None
