"""Reader of `payload`. It is the user's private data, so no message quotes any part of it."""

import math
from collections.abc import Mapping
from datetime import date, time

from msgspec import DecodeError, json

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import Secret

MAX_BYTES = 64 * 1024
MAX_DEPTH = 32

_SCALARS, _NESTS = (str, int), (dict, list, tuple, Mapping)  # the first spares a slow check
_INTEGERS = range(-(2**63), 2**64)  # what the state can keep


def payload(value: object) -> Secret | None:
    """As compact JSON. A null is no payload."""
    if value is None:
        return None
    encoded = json.encode(_Copier().copy(value, 0))
    if len(encoded) > MAX_BYTES:
        raise _too_large()
    return Secret(encoded.decode())


def from_json(text: str) -> object:
    """For a source that has only text."""
    try:
        return json.decode(text)
    except (DecodeError, UnicodeError, RecursionError):
        raise Invalid("is not JSON", """write it as payload='{"customer": 42}'""") from None


def _too_large() -> Invalid:
    return Invalid("is larger than 64 KiB as JSON", "pass an ID, and let the job fetch the rest")


class _Copier:
    """Copies a value into JSON's own types, and gives up as soon as it must be too large."""

    def __init__(self) -> None:
        self._bytes_left = MAX_BYTES

    def copy(self, value: object, depth: int) -> object:
        self._bytes_left -= 1 + (len(value) if isinstance(value, str) else 0)
        if self._bytes_left < 0:
            raise _too_large()
        if type(value) in _SCALARS or not isinstance(value, _NESTS):
            return _scalar(value)
        if depth == MAX_DEPTH:
            raise Invalid(f"is nested more than {MAX_DEPTH} levels deep", "flatten it")
        if isinstance(value, list | tuple):
            return [self.copy(item, depth + 1) for item in value]
        if not all(isinstance(key, str) for key in value):
            raise Invalid("holds a key that is not text", "write it in quotes")
        return {self.copy(key, depth): self.copy(item, depth + 1) for key, item in value.items()}


def _scalar(value: object) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if not values.is_unicode(value):
            raise Invalid("is not valid Unicode", "remove the half of a surrogate pair")
        return str.__str__(value)  # of a subclass, such as an enum, its value
    if isinstance(value, int):
        if int(value) not in _INTEGERS:
            raise Invalid("holds a whole number of more than 64 bits", "write it in quotes")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Invalid("holds nan or inf, which JSON does not have", "write it in quotes")
        return float(value)
    if isinstance(value, date | time):
        raise Invalid("holds a date or a time, which JSON does not have", "write it in quotes")
    raise Invalid(
        f"holds a {type(value).__name__}, which is not JSON",
        "use only text, numbers, true, false, null, lists and tables",
    )
