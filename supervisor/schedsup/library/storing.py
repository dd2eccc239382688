"""What `add` is given, as the JSON of a stored entry."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from os import PathLike, fspath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import json

from schedsup.config.code import as_written
from schedsup.config.stored import IMPORT_PATH
from schedsup.entries import functions, payloads, values
from schedsup.entries.keys import KEYS
from schedsup.entries.problems import ConfigError, Invalid
from schedsup.entries.spec import label_of
from schedsup_actors.model.jobs import Python
from schedsup_actors.timing import At, TimingError, When, resolve_relative, to_ms

MAX_ARGUMENT_BYTES = 1024 * 1024


class Unstorable(Invalid):
    """A value that only a declared entry can have."""

    def __init__(self, key: str, message: str, fix: str) -> None:
        super().__init__(message, fix)
        self.key = key


class Timing(NamedTuple):
    text: str  # an `in` stays one, so that it counts by the supervisor's clock
    when: When
    is_at: bool  # it was written as `at`


def refusal(name: str, key: str, fault: Invalid) -> ConfigError:
    return ConfigError([fault.at(None, label_of("entry", name) or "entry", key)])


def read_timing(
    name: str, when: str | Sequence[str] | When | datetime | None, now_ms: int
) -> Timing:
    if when is None:
        fix = "give one; a step, which has `after` in its place, can be declared but not stored"
        raise refusal(name, "when", Invalid("is missing", fix))
    try:
        if isinstance(when, datetime):
            parsed = values.when(_instant(when))
            return Timing(parsed.text, parsed, False)
        text = values.word(when) if isinstance(when, str) else values.when(when).text
        resolved = resolve_relative(text, now_ms)
        parsed = values.when(resolved)
        return Timing(text, parsed, isinstance(parsed, At) and resolved == text)
    except Invalid as fault:
        raise refusal(name, "when", fault) from None
    except (TimingError, OverflowError) as error:
        raise refusal(name, "when", Invalid(str(error))) from None


def _instant(moment: datetime) -> At:
    if moment.utcoffset() is None:
        raise Invalid(
            "is a datetime with no time zone, so it names no instant",
            "give it a tzinfo, as datetime.now(UTC) has, or call .astimezone() for the host's",
        )
    return At(to_ms(moment.astimezone(UTC)))


def to_stored(name: str, timing: Timing, keys: Mapping[str, object]) -> dict[str, Any]:
    """A copy. Raises Unstorable, or ConfigError for what no entry can have."""
    found: dict[str, Any] = {"name": name, "when": timing.text}
    for key, value in {"name": name, **as_written(keys)}.items():
        try:
            found |= _stored_key(key, value)
        except Unstorable:
            raise
        except Invalid as fault:
            raise refusal(name, key, fault) from None
    return found


def _stored_key(key: str, value: object) -> dict[str, object]:
    match key:
        case "name":
            return {key: values.name(value)}
        case "python" if callable(value):
            if type(function := functions.function(value)) is not Python:
                fix = "define it with `def` at the top level of a module"
                raise Unstorable(key, "cannot be stored, as no other process can import it", fix)
            return {key: function.target, IMPORT_PATH: list(function.path)}
        case "run_in" if values.word(value).lower() == "app":
            message = "is app, which ends with this process and so cannot be stored"
            raise Unstorable(key, message, 'set run_in="worker"')
        case "args":
            return {key: _arguments(key, list(functions.args(value)))}
        case "kwargs":
            return {key: _arguments(key, functions.kwargs(value))}
        case "payload":
            payload = payloads.payload(value)
            return {key: payload and json.decode(payload.text)}
        case _ if callable(value) and key not in KEYS:
            return {key: ""}  # the key is at fault, and the store says which one was meant
    return {key: _as_text(value)}


def _arguments(key: str, value: object) -> object:
    if fault := _not_json(value, 0):
        fix = "pass only str, int, float, bool, None, lists, and dicts with str keys"
        raise Unstorable(key, f"cannot be stored, as JSON would not give back {fault}", fix)
    if len(encoded := json.encode(value)) > MAX_ARGUMENT_BYTES:
        message = "cannot be stored, as it is larger than 1 MiB"
        raise Unstorable(key, message, "pass an ID, and let the job fetch the rest")
    return json.decode(encoded)


def _not_json(value: object, depth: int) -> str | None:
    """The first part that would come back changed. A subclass would lose its type."""
    if depth > payloads.MAX_DEPTH:
        return f"what is nested more than {payloads.MAX_DEPTH} levels deep"
    if type(value) is dict:
        if any(type(key) is not str for key in value):
            return "a key that is not a str"
        value = [*value, *value.values()]
    if type(value) is list:
        return next(filter(None, (_not_json(item, depth + 1) for item in value)), None)
    if type(value) is str:
        return None if values.is_unicode(value) else "half of a surrogate pair"
    if type(value) is int:
        return None if -(2**63) <= value < 2**64 else "an int of more than 64 bits"
    if type(value) is float:
        return None if math.isfinite(value) else "nan or inf"
    return None if value is None or type(value) is bool else f"a {type(value).__name__}"


def _as_text(value: object) -> object:
    """With Python's own types written as a config would have them."""
    match value:
        case str():
            return values.string(str.__str__(value))
        case bool() | int() | float() | None:
            return value
        case timedelta():
            ms = values.duration(value)
            return f"{ms}ms" if ms else "0"
        case date():
            return value.isoformat()
        case ZoneInfo():
            return value.key
        case PathLike():
            return _as_text(fspath(value))
        case Mapping():
            return {values.string(key): _as_text(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_as_text(item) for item in value]
    raise Invalid(f"cannot be a {type(value).__name__}")
