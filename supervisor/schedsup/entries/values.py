"""Readers of single values. Each returns the value as the engine wants it, or raises Invalid.

Every reader also takes text, which is all that a variable or a flag can give. A message names a
value's type but never quotes it: it may be a prompt that went to the wrong key.
"""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache
from os import PathLike, fspath
from typing import Any
from urllib.parse import urlsplit

from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import Secret
from schedsup_actors.spelling import nearest
from schedsup_actors.timing import TimingError, When, check_zone, parse_duration, parse_when
from schedsup_actors.timing.when import SEPARATOR

Reader = Callable[[Any], Any]

MAX_PROMPT_BYTES = 1024 * 1024
MAX_DESCRIPTION = 200
MAX_DURATION_MS = 100 * 366 * 86_400_000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")
_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?/?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # bidi overrides too
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)
_KINDS: dict[type | tuple[type, ...], str] = {
    bool: "true or false",
    (int, float): "a number",
    str: "text",
    (list, tuple): "a list",
    Mapping: "a table",
}


def wrong_type(value: object, wanted: str, fix: str | None = None) -> Invalid:
    if value is None:
        return Invalid("has no value", f"give it {wanted}, or remove it")
    kinds = (word for kind, word in _KINDS.items() if isinstance(value, kind))
    return Invalid(f"must be {wanted}, but is {next(kinds, f'a {type(value).__name__}')}", fix)


def is_unicode(value: str) -> bool:
    return value.isascii() or not re.search("[\ud800-\udfff]", value)


def string(value: object) -> str:
    """Text that a process can be given. It may be empty."""
    if not isinstance(value, str):
        raise wrong_type(value, "text", "write it in quotes")
    if "\0" in value:
        raise Invalid("holds a NUL character", "remove it")
    if not is_unicode(value):
        raise Invalid("is not valid Unicode", "remove the half of a surrogate pair")
    return str(value)


def text(value: object) -> str:
    if not (result := string(value)).strip():
        raise Invalid("is empty", "give it a value")
    return result


def word(value: object) -> str:
    return text(value).strip()


def description(value: object) -> str:
    if len(result := word(value)) > MAX_DESCRIPTION:
        raise Invalid(f"is longer than {MAX_DESCRIPTION} characters", "shorten it")
    if _CONTROL.search(result):
        raise Invalid("holds a line break or a control character", "write it as one line")
    return result


def secret(value: object) -> Secret:
    return Secret(word(value))


def user(value: object) -> str:
    if not re.fullmatch(r"\w[\w.@$-]{0,255}", result := word(argument(value))):
        raise Invalid("is not a user's name or number", 'write it as "www-data" or 1000')
    return result


def check_http_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise Invalid("is not an http or https URL", 'write it as "https://host/path"')


def origin(value: object) -> str:
    """As a browser writes it: in lower case, and without its scheme's usual port."""
    match = _ORIGIN.fullmatch(word(value).lower())
    if not match or not 0 < int(match[3] or 1) <= 65535:
        raise Invalid("must be an origin", 'write it as "https://host", in ASCII, with no path')
    usual = 443 if match[1] == "https" else 80
    port = int(match[3] or usual)
    return f"{match[1]}://{match[2]}" + ("" if port == usual else f":{port}")


def path(value: object) -> str:
    return word(fspath(value) if isinstance(value, PathLike) else value)


def argument(value: object) -> str:
    """An item of argv, or a variable's value, where people leave out a number's quotes."""
    if isinstance(value, PathLike):
        return string(fspath(value))
    return string(digits(value))


def digits(value: object) -> object:
    """A whole number as text, unless it is so long that `str` might refuse it."""
    return str(value) if type(value) is int and value.bit_length() < 2000 else value


def name(value: object) -> str:
    if type(value) is str and _NAME.fullmatch(value) and not value.startswith("self:"):
        return value  # as it is for each of 100,000 entries, three times over
    result = word(value)
    if not _NAME.fullmatch(result):
        raise Invalid(
            "is not a valid name",
            "use up to 128 letters, digits and ._:- and start with a letter or digit",
        )
    if result.startswith("self:"):
        raise Invalid('names that start with "self:" are reserved', "choose another")
    return result


def valid_name(value: object) -> str | None:
    try:
        return name(value)
    except Invalid:
        return None


def prompt(value: object) -> Secret:
    result = text(value)
    if len(result.encode()) > MAX_PROMPT_BYTES:
        raise Invalid("is larger than 1 MiB", "put the material in a file that the prompt names")
    return Secret(result)


def flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (key := value.strip().lower()) in _FLAGS:
        return _FLAGS[key]
    raise Invalid("must be true or false")


def integer(least: int, most: int = 10**9) -> Callable[[object], int]:
    def read(value: object) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value):
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            raise Invalid(f"must be a whole number from {least} to {most:,}")
        return value

    return read


def dollars(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"\s*\$?[0-9]{0,9}\.?[0-9]{1,9}\s*", value):
        value = float(value.strip().removeprefix("$"))
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 10**9:
        raise Invalid("must be an amount of dollars above 0", "write it as 2.50")
    return float(value)


def choice(*options: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        given = value.strip().lower() if isinstance(value, str) else ""
        if given in options:
            return given
        guess = nearest(given, options)
        raise Invalid(f"must be one of {', '.join(options)}", guess and f'did you mean "{guess}"?')

    return read


def choices(*options: str) -> Callable[[object], frozenset[str]]:
    """Any of the options: a list, or text with commas."""
    read_one = choice(*options)

    def read(value: object) -> frozenset[str]:
        if isinstance(value, str):
            value = value.replace(",", " ").split()
        if not isinstance(value, list | tuple | set | frozenset):
            raise wrong_type(value, "a list", f'write it as ["{options[0]}", "{options[1]}"]')
        return frozenset(map(read_one, value))

    return read


def catch_up(value: object) -> str | int:
    try:
        if type(value) is int or (isinstance(value, str) and value.strip().isdigit()):
            return integer(1, 24)(value)
        return choice("skip", "once", "all")(value)
    except Invalid as fault:
        raise Invalid("must be skip, once, all or a number from 1 to 24", fault.fix) from None


def duration(value: object) -> int:
    """Milliseconds."""
    if isinstance(value, timedelta):
        ms = value // timedelta(milliseconds=1)
    elif value == "0" or (type(value) is int and value == 0):
        ms = 0
    elif isinstance(value, str):
        ms = _timing(parse_duration, value)
    else:
        raise wrong_type(value, "a duration", 'give it a unit, as in "90s", "15m" or "1h30m"')
    if not 0 <= ms <= MAX_DURATION_MS:
        raise Invalid("must be between 0s and 100 years")
    return ms


def positive_duration(value: object) -> int:
    if (ms := duration(value)) == 0:
        raise Invalid("must be longer than 0s")
    return ms


def or_none(read: Reader) -> Reader:
    """Lets a bound be lifted with "none"."""

    def read_or_none(value: object) -> Any:
        lifted = isinstance(value, str) and value.strip().lower() == "none"
        return None if lifted else read(value)

    return read_or_none


def when(value: object) -> When:
    if isinstance(value, list | tuple) and value:
        return _parse_when(SEPARATOR.join(map(_when_text, value)))
    return _parse_when(_when_text(value))


def _when_text(value: object) -> str:
    if isinstance(value, timedelta):
        fix = 'write text such as "in 2h" or "every 2h"'
        raise Invalid("is a timedelta, which does not say whether to repeat", fix)
    return value.text if isinstance(value, When) else word(value)


@lru_cache(maxsize=4096)  # so that equal expressions share one object
def _parse_when(expression: str) -> When:
    result: When = _timing(parse_when, expression)
    return result


def zone(value: object) -> str:
    return str(_timing(check_zone, word(getattr(value, "key", value))))  # a ZoneInfo has a key


def _timing(parse: Callable[[str], Any], value: str) -> Any:
    try:
        return parse(value)
    except TimingError as error:
        raise Invalid(str(error)) from None


def command(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return text(value)
    if not isinstance(value, list | tuple):
        raise wrong_type(value, "text or a list", 'write "backup --all" or ["backup", "--all"]')
    argv = tuple(map(argument, value))
    if not argv or not argv[0].strip():
        raise Invalid("names no program", 'write it as ["program", "argument"]')
    return argv


def pairs(key_pattern: str, example: str) -> Callable[[object], dict[str, Secret]]:
    """A table of variables or headers."""
    valid = re.compile(key_pattern).fullmatch

    def read(value: object) -> dict[str, Secret]:
        if not isinstance(value, Mapping):
            raise wrong_type(value, "a table", f"write it as {example}")
        if not all(isinstance(key, str) and valid(key) for key in value):
            raise Invalid("holds a name that is not valid", f"write it as {example}")
        return {str(key): Secret(under_key(key, argument, item)) for key, item in value.items()}

    return read


def under_key(key: str, read: Reader, value: object) -> Any:
    """Read a value inside a table, so that a fault names its key."""
    try:
        return read(value)
    except Invalid as fault:
        raise Invalid(f"{key} {fault.message}", fault.fix) from None
