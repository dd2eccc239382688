"""A `when` in words, and what daylight saving does to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from schedsup_actors.timing.calendars import Calendar
from schedsup_actors.timing.durations import format_duration
from schedsup_actors.timing.fields import MONTH, WEEKDAY, Field, all_seven
from schedsup_actors.timing.instants import to_datetime
from schedsup_actors.timing.occurrences import Dst, runs_once
from schedsup_actors.timing.pattern import Pattern
from schedsup_actors.timing.when import At, Cron, Interval, Reboot, Several, When, parts_of
from schedsup_actors.timing.zones import DAY_S, Span, changes, check_zone, first_reached_ms

_PHRASES_SHOWN = 4


@dataclass(frozen=True, slots=True)
class DstNote:
    """What one change of the clocks does to a schedule."""

    kind: Literal["dropped", "moved", "doubled"]
    instant_ms: int  # the end of the gap, or the first run that is a second pass
    text: str


def describe(when: When, calendar: Calendar | None = None) -> str:
    """A `when` as a phrase, such as "At 09:30 on Monday through Friday"."""
    if calendar is not None:
        verb = {None: "except on", "earlier": "or before", "later": "or after"}[calendar.shift]
        return f"{describe(when)}, {verb} {_first_few(calendar.not_on, ', ')}"
    match when:
        case Several():
            return _first_few([describe(part) for part in parts_of(when)], "; ")
        case Cron():
            return _describe_cron(when)
        case Interval(period_ms):
            return f"Every {format_duration(period_ms)}"
        case At(ms, local):
            return f"Once, {At(ms, local=True).text}{'' if local else ' UTC'}"
        case Reboot():
            return "Once each time the supervisor starts"
    return "Only on request"


def _first_few(phrases: Sequence[str], separator: str) -> str:
    more = len(phrases) - _PHRASES_SHOWN
    return separator.join(phrases[:_PHRASES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _describe_cron(cron: Cron) -> str:
    from cronsim.explain import explain

    second, minute, hour, date, month, weekday, year = all_seven(cron.fields)
    # cronsim knows neither `15W`, nor `L-3`, nor years, nor all of our names.
    plain_date = ",".join(dict.fromkeys(re.sub(r"(?<=[0-9])w|(?<=l)-[0-9]+", "", date).split(",")))
    plain = [plain_date, _numeric(MONTH, month), _numeric_weekdays(weekday)]
    text = explain(" ".join([second, minute, hour, *plain]))
    if "l-" in date:
        days = " and ".join(map(_before_last, cron.pattern.days.before_last or (0,)))
        text = text.replace("the last day", days, 1)
    if nearest := re.findall(r"([0-9]+)w", date):
        text += f" (for day {', '.join(nearest)}, the nearest weekday)"
    return text if year == "*" else f"{text}, in {year.replace(',', ', ')}"


def numeric_fields(cron: Cron) -> list[str]:
    """Its fields, with numbers in place of a macro and of the names of months and weekdays."""
    *rest, month, weekday = cron.fields[:5]
    return [*rest, _numeric(MONTH, month), _numeric_weekdays(weekday)]


def _numeric_weekdays(text: str) -> str:
    text = re.sub(r"(?<=[1-7])-sun[a-z]*", "-7", re.sub(r"\b[a-z]+(?=-)", _weekday, text))
    return _numeric(WEEKDAY, text)


def _before_last(count: int) -> str:
    distance = {0: "", 1: "the day before "}.get(count, f"the day {count} days before ")
    return f"{distance}the last day"


def _weekday(found: re.Match[str]) -> str:
    return str(WEEKDAY.value(found[0]))


def _numeric(field: Field, text: str) -> str:
    name = r"[a-z]+" if field is MONTH else r"[a-km-z]+"  # no weekday has an l, as in `friL`
    return re.sub(name, lambda found: str(field.value(found[0])), text)


def dst_notes(when: When, timezone: str, dst: Dst, after_ms: int, until_ms: int) -> list[DstNote]:
    """The changes of the clocks in (after_ms, until_ms] that drop, move or double a run."""
    zone = check_zone(timezone)
    notes: list[DstNote | None] = []
    if isinstance(when, Several):
        each = (dst_notes(part, zone, dst, after_ms, until_ms) for part in parts_of(when))
        notes = [note for of_part in each for note in of_part]
    elif isinstance(when, At) and when.local:
        notes = [_at_note(when, zone)]
    elif isinstance(when, Cron) and not _runs_every_hour(when.pattern):
        once = runs_once(when.pattern, dst)
        nearby = changes(zone, after_ms // 1000 - DAY_S, until_ms // 1000 + 1)
        notes = [_cron_note(when.pattern, zone, span, once) for span in nearby]
    return [note for note in notes if note and after_ms < note.instant_ms <= until_ms]


def _runs_every_hour(pattern: Pattern) -> bool:
    """What runs in every hour goes on doing so: there is nothing to point out."""
    return len(pattern.hours) == 24 and not pattern.fixed_time


def _at_note(when: At, zone: str) -> DstNote | None:
    local_s, instant_ms = when.ms // 1000, first_reached_ms(zone, when.ms)
    for span in changes(zone, instant_ms // 1000 - 1, instant_ms // 1000 + 1):
        if span.unseen_local_s <= local_s < span.start_s + span.offset_s:
            return _gap_note(zone, span, local_s, 1, moved=True)
    return None


def _cron_note(pattern: Pattern, zone: str, span: Span, once: bool) -> DstNote | None:
    shown_s = span.start_s + span.offset_s
    low_s, high_s = sorted((shown_s, span.unseen_local_s))
    count = pattern.count(low_s, high_s)
    if not count or (local_s := pattern.first_from(low_s)) is None:
        return None
    if high_s == shown_s:
        return _gap_note(zone, span, local_s, count, moved=once)
    if once:
        return None
    text = f"{_reading(local_s)} comes twice in {zone}, so {_runs(count)} doubled."
    return DstNote("doubled", (local_s - span.offset_s) * 1000, text)


def _gap_note(zone: str, span: Span, local_s: int, count: int, *, moved: bool) -> DstNote:
    cause = f"{_reading(local_s)} does not exist in {zone}, so {_runs(count)}"
    if moved:
        end = to_datetime(span.start_s * 1000, zone)
        return DstNote("moved", span.start_s * 1000, f"{cause} moved to {end:%H:%M}.")
    return DstNote("dropped", span.start_s * 1000, f"{cause} dropped.")


def _reading(local_s: int) -> str:
    return At(local_s * 1000, local=True).text.removeprefix("at ")


def _runs(count: int) -> str:
    return "that run is" if count == 1 else f"that run and {count - 1} more are"
