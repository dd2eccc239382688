"""The instants of a `when` in a zone, and each one's jitter."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import Literal

from schedsup_actors.timing.cron_list import CronList
from schedsup_actors.timing.errors import TimingError, quote
from schedsup_actors.timing.instants import MAX_MS, MIN_MS, format_instant, to_datetime, to_ms
from schedsup_actors.timing.minutes import Minutes
from schedsup_actors.timing.pattern import Pattern
from schedsup_actors.timing.sets import Listed, Series, Union
from schedsup_actors.timing.when import At, Cron, Interval, Several, When, parse_when, recurs
from schedsup_actors.timing.zones import (
    DAY_S,
    MAX_S,
    MIN_S,
    Span,
    check_zone,
    first_reached_ms,
    span_at,
    spans,
)

Dst = Literal["literal", "once"]

MAX_DUE = 1_000_000

# A search takes a few steps, and about two more for each match that falls in a gap. One that DST
# drops every year, like 02:30 on New York's second Sunday of March, is given up after a century.
_SEARCH_STEPS = range(256)


@dataclass(frozen=True, slots=True)
class _Evenly:
    """Evenly spaced instants: many for `every`, one for `at`, or none."""

    first_ms: int
    step_ms: int
    size: int

    def _rank(self, ms: int) -> int:
        """How many instants are `ms` or earlier."""
        rank = (ms - self.first_ms) // self.step_ms + 1
        return 0 if rank < 0 else rank if rank < self.size else self.size

    def after(self, ms: int) -> int | None:
        rank = self._rank(ms)
        return self.first_ms + rank * self.step_ms if rank < self.size else None

    def before(self, ms: int) -> int | None:
        rank = self._rank(ms)
        return self.first_ms + (rank - 1) * self.step_ms if rank else None

    def count(self, after_ms: int, until_ms: int) -> int:
        return max(0, self._rank(until_ms) - self._rank(after_ms))


_EMPTY = _Evenly(0, 1, 0)


class _CronSeries:
    """A pattern in a zone, searched one span of constant offset at a time.

    Under `literal` a span owns the local times that its clock shows. Under `once` it owns those
    that no earlier span reached: that adds a gap's times, which run at the span's start, and
    leaves out a repeat's second pass.
    """

    __slots__ = ("_latest", "_once", "_pattern", "_zone")

    def __init__(self, pattern: Pattern, zone: str, once: bool) -> None:
        self._pattern, self._zone, self._once = pattern, zone, once
        # The latest two questions and their answers: equal schedules in a burst all ask for their
        # next occurrence and the one after it. As one tuple, so threads may share a series.
        self._latest = (0, 0, 0, 0)

    def after(self, ms: int) -> int | None:
        asked_ms, known_ms, older_asked_ms, older_known_ms = self._latest
        if asked_ms <= ms < known_ms:
            return known_ms
        if older_asked_ms <= ms < older_known_ms:
            return older_known_ms
        at_s = ms // 1000 + 1 if ms >= MIN_MS else MIN_S
        for _ in _SEARCH_STEPS:
            if at_s > MAX_S:
                break
            span = span_at(self._zone, at_s)
            local_s = self._pattern.first_from(self._owned_from(span, at_s))
            if local_s is not None and (found_s := local_s - span.offset_s) < span.end_s:
                if found_s > MAX_S:
                    break
                answer_ms = (found_s if found_s > at_s else at_s) * 1000
                self._latest = ms, answer_ms, asked_ms, known_ms
                return answer_ms
            if span.end_s - at_s < 2 * DAY_S:
                at_s = span.end_s  # a repeat may bring back local times that this search began past
            elif local_s is None:
                break
            else:
                at_s = max(span.end_s, local_s - DAY_S)
        return None

    def before(self, ms: int) -> int | None:
        at_s = min(ms // 1000, MAX_S)
        for _ in _SEARCH_STEPS:
            if at_s < MIN_S:
                break
            span = span_at(self._zone, at_s)
            local_s = self._pattern.last_until(at_s + span.offset_s)
            if local_s is not None and local_s >= self._owned_from(span, span.start_s):
                found_s = max(local_s - span.offset_s, span.start_s)
                return found_s * 1000 if found_s >= MIN_S else None
            if at_s - span.start_s < 2 * DAY_S:
                at_s = span.start_s - 1
            elif local_s is None:
                break
            else:
                at_s = min(span.start_s - 1, local_s + DAY_S)
        return None

    def count(self, after_ms: int, until_ms: int) -> int:
        start_s, end_s = max(after_ms // 1000 + 1, MIN_S), min(until_ms // 1000, MAX_S) + 1
        return sum(
            self._count_within(span, max(start_s, span.start_s), min(end_s, span.end_s))
            for span in spans(self._zone, start_s, end_s)
        )

    def _count_within(self, span: Span, start_s: int, end_s: int) -> int:
        owned_s, second_s = self._owned_from(span, start_s), start_s + span.offset_s + 1
        # The first second is one instant, however many times from a gap land on it.
        first = min(1, self._pattern.count(owned_s, second_s))
        return first + self._pattern.count(max(owned_s, second_s), end_s + span.offset_s)

    def _owned_from(self, span: Span, at_s: int) -> int:
        """The first local time of `span` whose instant would be `at_s` or later."""
        local_s = at_s + span.offset_s
        if self._once and (at_s == span.start_s or local_s < span.unseen_local_s):
            return span.unseen_local_s
        return local_s


_shared_cron_series = lru_cache(maxsize=16_384)(_CronSeries)


def runs_once(pattern: Pattern, dst: Dst) -> bool:
    """Whether the `once` rule is in force: it concerns fixed times only."""
    if dst not in ("literal", "once"):
        raise TimingError(f"unknown DST rule {quote(dst)}: use literal or once")
    return dst == "once" and pattern.fixed_time


def series(when: When, timezone: str, dst: Dst, anchor_ms: int = 0) -> Series:
    """The instants of `when`. An interval's grid passes through `anchor_ms`."""
    zone = check_zone(timezone)
    match when:
        case Cron(pattern=pattern):
            return _shared_cron_series(pattern, zone, runs_once(pattern, dst))
        case Interval(period_ms):
            first_ms = MIN_MS + (anchor_ms - MIN_MS) % period_ms
            return _Evenly(first_ms, period_ms, (MAX_MS - first_ms) // period_ms + 1)
        case At(ms, local):
            ms = first_reached_ms(zone, ms) if local else ms
            return _Evenly(ms, 1, 1) if MIN_MS <= ms <= MAX_MS else _EMPTY
        case Several():
            return _series_of_list(when, zone, dst)
    return _EMPTY


@lru_cache(maxsize=1024)
def _series_of_list(when: Several, zone: str, dst: Dst) -> Series:
    crons = series_of_crons([part for part in when.parts if isinstance(part, Cron)], zone, dst)
    ats = {series(part, zone, dst).before(MAX_MS) for part in when.parts if isinstance(part, At)}
    return Union([crons, Listed(sorted(ms for ms in ats if ms is not None))]) if ats else crons


def series_of_crons(crons: Sequence[Cron], zone: str, dst: Dst) -> Series:
    parts = [series(cron, zone, dst) for cron in crons]
    if len(parts) < 2:
        return parts[0] if parts else _EMPTY
    return CronList(parts, Minutes(cron.pattern for cron in crons), zone)


def due(
    when: When | str,
    last_run: datetime | None,
    now: datetime,
    timezone: str = "UTC",
    *,
    dst: Dst = "literal",
) -> list[datetime]:
    """Every occurrence later than `last_run` and no later than `now`, oldest first, in UTC.

    A recurring schedule that has never run is due once, now. An interval counts from `last_run`.
    More than a million occurrences are refused.
    """
    when = parse_when(when) if isinstance(when, str) else when
    now_ms, last_ms = to_ms(now), MIN_MS - 1 if last_run is None else to_ms(last_run)
    instants = series(when, timezone, dst, anchor_ms=last_ms)
    if last_run is None and recurs(when):
        return [now.astimezone(UTC)]
    # An interval's grid keeps the microseconds of its anchor, which an instant has no room for.
    fraction = timedelta()
    if last_run is not None and isinstance(when, Interval):
        fraction = timedelta(microseconds=last_run.microsecond % 1000)
        now_ms = to_ms(now.astimezone(UTC) - fraction)
    if (count := instants.count(last_ms, now_ms)) > MAX_DUE:
        raise TimingError(f"{count:,} occurrences are due, over {MAX_DUE:,}: use a later last run")
    found = []
    while (next_ms := instants.after(last_ms)) is not None and next_ms <= now_ms:
        found.append(to_datetime(next_ms) + fraction)
        last_ms = next_ms
    return found


def jitter_ms(name: str, instant_ms: int, limit_ms: int) -> int:
    """An occurrence's delay, from 0 to `limit_ms` inclusive. It is the same after a restart."""
    if limit_ms <= 0:
        return 0
    digest = sha256(f"{name}\n{format_instant(instant_ms)}".encode()).digest()
    return int.from_bytes(digest[:4], "big") % (limit_ms + 1)
