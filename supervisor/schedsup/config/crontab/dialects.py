"""Times of six or seven fields that were written for another scheduler.

A crontab reads six fields as supercronic does: minute first, year last, and Sunday as 0. Spring
and Quartz put seconds first and have no year. Quartz and EventBridge, which need a `?` in one of
the day fields, count Sunday as 1.
"""

import re

from schedsup.entries.problems import Invalid
from schedsup_actors.timing import NeverMatches, TimingError, When, parse_when
from schedsup_actors.timing.fields import WEEKDAY

YEAR = re.compile(r"[*?](/[0-9]+)?|[0-9]{4}[0-9,/-]*")

_DAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")
_OPEN_STEP = re.compile(r"(?<![^,])([0-9]+)(?=/)")


def refuse_misreadings(fields: list[str]) -> None:
    """Refuse a time that would run at other instants than its writer meant."""
    if len(fields) == 7:
        _refuse_numbered_weekdays(fields)
    elif not _starts_with_seconds(fields):
        _refuse_numbered_weekdays(["0", *fields])
    elif _read(seven := [*fields, "*"]):
        _refuse_numbered_weekdays(seven)
        fix = f'if the first is the second, as in Spring, write "{_shortest(seven)}"'
        raise Invalid("has six fields, which here start with the minute and end with the year", fix)
    elif not YEAR.fullmatch(fields[5]):
        fix = "six fields end with the year; for seconds write seven, the last of them *"
        raise Invalid("has a sixth field that is not a year", fix)


def _starts_with_seconds(six: list[str]) -> bool:
    """A `?` stands for a day, so never for the month or the year."""
    if "?" in (six[3], six[5]) or not YEAR.fullmatch(six[5]):
        return True
    try:
        parse_when(" ".join(six), dialect="supercronic")
    except TimingError as error:
        return not isinstance(error, NeverMatches)
    return False


def _refuse_numbered_weekdays(seven: list[str]) -> None:
    # With a 0, which Quartz does not have, the numbers are cron's.
    if "?" not in seven or not _read(seven) or 0 in map(int, _DAY_NUMBER.findall(seven[5])):
        return
    cron, quartz = (_with_names(seven, sunday) for sunday in (0, 1))
    if _read(cron) != _read(quartz):
        raise Invalid(
            "has ? and numbered weekdays, but Sunday is 0 in cron and 1 in Quartz and EventBridge",
            f'write "{_shortest(quartz)}" for their meaning, or "{_shortest(cron)}" for cron\'s',
        )


def _with_names(seven: list[str], sunday: int) -> list[str]:
    closed = _OPEN_STEP.sub(r"\1-7", seven[5])
    named = _DAY_NUMBER.sub(lambda day: WEEKDAY.names[(int(day[0]) - sunday) % 7][:3], closed)
    return [*seven[:5], named, seven[6]]


def _shortest(seven: list[str]) -> str:
    fields = ["*" if field == "?" else field for field in seven]
    is_plain = not fields[0].strip("0") and fields[6] == "*"
    return " ".join(fields[1:6] if is_plain else fields)


def _read(fields: list[str]) -> When | None:
    try:
        return parse_when(" ".join(fields), dialect="supercronic")
    except TimingError:
        return None
