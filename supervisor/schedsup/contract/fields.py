"""Readers of JSON values, as strict as the contract's schema.

Each takes a value and its place, and returns the value as it is stored. No message quotes a value
or a key, since either may be a prompt in the wrong place; that rules out a schema library's.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from schedsup_actors.model.errors import RequestError
from schedsup_actors.spelling import nearest
from schedsup_actors.timing import (
    TimingError,
    check_zone,
    format_instant,
    parse_instant,
    parse_when,
)
from schedsup_actors.timing.fields import refuse_long_steps

Reader = Callable[[object, str], Any]

ID_RULE = "up to 256 letters, digits and ._:- that start with a letter or digit"

_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,255}")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{3})?Z", re.ASCII)
_CRON = re.compile(r"[0-9*/, -]{9,256}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def invalid(place: str, fault: str, code: str = "invalid_schedule") -> RequestError:
    return RequestError(f"{place or 'the schedule'} {fault}", code=code)


def is_identifier(value: object) -> bool:
    return isinstance(value, str) and _IDENTIFIER.fullmatch(value) is not None


def identifier(value: object, place: str) -> object:
    if not is_identifier(value):
        raise invalid(place, f"must be {ID_RULE}")
    return value


def text(value: object, place: str) -> str:
    if not isinstance(value, str) or not value:
        raise invalid(place, "must be text, and not empty")
    if not value.isascii() and _SURROGATE.search(value):
        raise invalid(place, "is not valid Unicode: it holds half of a surrogate pair")
    return value


def short_text(most: int) -> Callable[[object, str], str]:
    def read(value: object, place: str) -> str:
        if len(result := text(value, place)) > most:
            raise invalid(place, f"must be at most {most} characters")
        if "\0" in result:  # it could not be handed to a process
            raise invalid(place, "holds a NUL character")
        return result

    return read


def flag(value: object, place: str) -> bool:
    if not isinstance(value, bool):
        raise invalid(place, "must be true or false")
    return value


def integer(least: int, most: int) -> Reader:
    def read(value: object, place: str) -> int:
        if isinstance(value, float) and value.is_integer():  # to JSON, 1.0 is 1
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            hint = ", not text" if isinstance(value, str) else ""
            raise invalid(place, f"must be a whole number from {least} to {most:,}{hint}")
        return value

    return read


def choice(*options: str) -> Reader:
    def read(value: object, place: str) -> object:
        if value not in options:
            raise invalid(place, "must be " + " or ".join(f'"{option}"' for option in options))
        return value

    return read


def instant(value: object, place: str) -> str:
    if isinstance(value, str) and _INSTANT.fullmatch(value):
        with suppress(TimingError):
            return format_instant(parse_instant(value))
    raise invalid(place, "must be a UTC instant, such as 2027-03-01T09:00:00.000Z")


def cron(value: object, place: str) -> str:
    if not isinstance(value, str) or not _CRON.fullmatch(value):
        raise invalid(
            place, 'must be five numeric fields, such as "30 9 * * 1-5", with no names or macros'
        )
    if fault := _cron_fault(value):
        raise invalid(place, f"is not valid: {fault}")
    return value


@lru_cache(maxsize=4096)
def _cron_fault(expression: str) -> str | None:
    try:
        parse_when(expression, dialect="posix")
    except TimingError as error:
        return str(error)  # it quotes only digits and signs
    return None


def check_steps(expression: str) -> None:
    """Refuse `*/90` minutes in a valid cron. It is no part of `cron`, as stored ones must load."""
    try:
        refuse_long_steps(expression.split())
    except TimingError as error:
        fault = str(error).partition(";")[0]  # its advice, `every`, is for entries
        raise invalid("cron", f"is not valid: {fault}, as it starts again in each cycle") from None


def zone(value: object, place: str) -> str:
    try:
        return check_zone(short_text(128)(value, place))
    except TimingError as error:
        advice = str(error).rpartition(": ")[2]  # the rest quotes the value
    raise invalid(place, f"is not a known time zone: {advice}")


def table(
    readers: Mapping[str, Reader], required: Collection[str] = (), ignored: Collection[str] = ()
) -> Callable[[object, str], dict[str, Any]]:
    def read(value: object, place: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise invalid(place, "must be an object")
        for key in value:
            if key not in readers and key not in ignored:
                raise invalid(place, f"has an unknown key: {_known_keys(key, readers)}")
        prefix = place and place + "."
        for key in required:
            if key not in value:
                raise invalid(prefix + key, "is missing")
        return {key: readers[key](value[key], prefix + key) for key in readers if key in value}

    return read


def _known_keys(key: object, known: Collection[str]) -> str:
    guess = nearest(key, tuple(known)) if isinstance(key, str) else None
    return f'did you mean "{guess}"?' if guess else f"the keys are {', '.join(known)}"
