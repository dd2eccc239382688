"""The forms of `when`, and their parser."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import ClassVar, Literal

from schedsup_actors.timing.durations import format_duration, parse_duration
from schedsup_actors.timing.errors import TimingError, normalise, quote
from schedsup_actors.timing.fields import parse_pattern, refuse_long_steps
from schedsup_actors.timing.instants import format_instant, read_iso, wall_ms
from schedsup_actors.timing.pattern import Pattern

Dialect = Literal["schedsup", "posix", "supercronic"]

SEPARATOR = "; "  # of a list's items, as one text
MAX_PARTS = 1000

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_KEYWORD = re.compile(r"\s*(@?every|at|in)(?![a-z])(.*)", re.IGNORECASE | re.DOTALL)
_SPACED_OPERATOR = re.compile(r" [-,/] ?|[-,/] ")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_POSIX = re.compile(r"[0-9*/, -]+")
_SUPERCRONIC_ONLY = re.compile(r"\?|[0-9]w")
_FIVE_FIELDS = "five fields (minute hour day month weekday)"


@dataclass(frozen=True, slots=True)
class Cron:
    """Times on the wall clock. Spellings of one pattern are equal, and each keeps its `text`."""

    text: str = field(compare=False)
    pattern: Pattern = field(repr=False)

    @property
    def fields(self) -> list[str]:
        """The fields of the expression, or those that its macro stands for."""
        return _MACROS.get(self.text, self.text).split()

    def matches(self, moment: datetime) -> bool:
        """Whether the clock reading is selected: to the minute, or with seven fields the second."""
        local_s = wall_ms(moment) // 1000
        if len(self.fields) < 7:
            local_s -= moment.second
        return self.pattern.count(local_s, local_s + 1) == 1


@dataclass(frozen=True, slots=True)
class Interval:
    """A fixed period of elapsed time."""

    period_ms: int

    def __post_init__(self) -> None:
        if self.period_ms < 1000:
            raise TimingError("this interval is too short: use `every 1s` or longer")

    @property
    def text(self) -> str:
        return _interval_text(self.period_ms)


@lru_cache(maxsize=1024)  # so that the cursors of equal intervals share one text
def _interval_text(period_ms: int) -> str:
    return f"every {format_duration(period_ms)}"


@dataclass(frozen=True, slots=True)
class At:
    """One time: an instant, or if `local` a clock reading in the schedule's zone."""

    ms: int
    local: bool = False

    @property
    def text(self) -> str:
        iso = format_instant(self.ms)
        if self.local:
            iso = iso[:-1].replace("T", " ").removesuffix(".000").removesuffix(":00")
        return f"at {iso}"


@dataclass(frozen=True, slots=True)
class Reboot:
    """Once per start of the supervisor."""

    text: ClassVar[str] = "@reboot"


@dataclass(frozen=True, slots=True)
class Manual:
    """Only on request."""

    text: ClassVar[str] = "manual"


@dataclass(frozen=True, slots=True)
class Several:
    """A list of cron expressions and `at`s. Their order makes no difference."""

    text: str = field(compare=False)
    parts: frozenset[Cron | At] = field(repr=False)


When = Cron | Interval | At | Several | Reboot | Manual


def parts_of(when: When) -> list[When]:
    """The items of a list, as they were written, or else just `when`."""
    if isinstance(when, Several):
        return [parse_when(text) for text in when.text.split(SEPARATOR)]
    return [when]


def recurs(when: When) -> bool:
    if isinstance(when, Several):
        return any(isinstance(part, Cron) for part in when.parts)
    return isinstance(when, Cron | Interval)


@lru_cache(maxsize=16_384)
def parse_when(text: str, *, dialect: Dialect = "schedsup") -> When:
    """Read a `when`, or raise `TimingError`.

    "posix" takes five numeric fields and nothing else. "supercronic" takes all that "schedsup"
    does, and also a year field, a seconds field, `?` and `15W`.
    """
    if ";" in text and dialect != "posix":
        return _several(text.split(";", MAX_PARTS))
    clean = normalise(text, "`when`")
    if dialect == "posix":
        return _posix(clean)
    if found := _split_keyword(text):
        return _keyword(*found)
    if clean == Manual.text:
        return Manual()
    if clean.startswith("@"):
        return _macro(clean.replace(" ", ""))
    clean = _SPACED_OPERATOR.sub(lambda found: found[0].strip(), clean)
    return _cron(clean, extended=dialect == "supercronic")


def _several(texts: list[str]) -> When:
    if len(texts) > MAX_PARTS:
        raise TimingError(f"this `when` is too long: list at most {MAX_PARTS:,} times")
    parts: dict[Cron | At, None] = {}
    for text in texts:
        if not isinstance(part := parse_when(text), Cron | At):
            raise TimingError(
                f"{quote(part.text)} cannot be in a list: use only cron expressions and `at`s"
            )
        parts[part] = None
    if len(parts) == 1:
        return next(iter(parts))
    return Several(SEPARATOR.join(part.text for part in parts), frozenset(parts))


def resolve_relative(text: str, now_ms: int) -> str:
    """Turn `in 8m` into the `at` that it means now. Any other text is returned as it is."""
    found = _split_keyword(text) if "in" in text.lower() else None
    if found and found[0] == "in":
        return At(now_ms + parse_duration(found[1])).text
    return text


def _split_keyword(text: str) -> tuple[str, str] | None:
    """The keyword, and the rest. That keeps its case, for `1M`, unless all is in capitals."""
    if not (found := _KEYWORD.fullmatch(text.lower() if text.isupper() else text)):
        return None
    return found[1].lower().removeprefix("@"), " ".join(found[2].split())


def _keyword(keyword: str, rest: str) -> When:
    if keyword == "every":
        if " at " in rest.lower() or rest[:1].isalpha():
            raise TimingError(
                "`every` takes a duration, as in `every 15m`. For a time of day use cron,"
                " as in `0 9 * * *` or `30 9 * * mon-fri`"
            )
        return Interval(parse_duration(rest))
    if keyword == "at":
        return At(*read_iso(rest.lower()))
    raise TimingError(
        "`in` would mean a new time whenever it is read: use `at`, as in `at 2027-03-01 09:00`"
    )


def _macro(text: str) -> When:
    if text == Reboot.text:
        return Reboot()
    if text not in _MACROS:
        known = ", ".join([*_MACROS, Reboot.text])
        raise TimingError(f"unknown macro {quote(text)}: use {known}, or `@every 15m`")
    return Cron(text, parse_pattern(_MACROS[text].split()))


def _posix(text: str) -> Cron:
    fields = text.split()
    if len(fields) != 5 or not _POSIX.fullmatch(text):
        raise TimingError(
            f"{quote(text)} is not numeric cron: use {_FIVE_FIELDS} of numbers and * , - /"
        )
    return Cron(text, parse_pattern(fields))


def _cron(text: str, *, extended: bool) -> Cron:
    fields = text.split()
    if _DATE.match(text):
        raise TimingError(f"{quote(text)} needs `at` before it, as in `at 2027-03-01 09:00`")
    if not 5 <= len(fields) <= 7:
        raise TimingError(
            f"{quote(text)} is not a `when`: use {_FIVE_FIELDS}, a macro such as @daily, "
            "`every 15m`, `at 2027-03-01 09:00` or `manual`"
        )
    if not extended:
        _refuse_extensions(text, fields)
    return Cron(text, parse_pattern(fields))


def _refuse_extensions(text: str, fields: list[str]) -> None:
    if len(fields) > 5:
        raise TimingError(
            f"{quote(text)} has {len(fields)} fields, and tools disagree on what those mean: "
            f"use {_FIVE_FIELDS}, or `every 30s` for seconds"
        )
    if _SUPERCRONIC_ONLY.search(text):
        raise TimingError("`?` and `15W` work only in a crontab: use * or a plain day")
    refuse_long_steps(fields)
