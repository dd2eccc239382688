"""Overviews of many schedules: a list with what needs attention first, and a timeline.

The API calls that list the `board`, and a row's condition its `standing`.
"""

import heapq
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from schedsup.service import queries
from schedsup.service.backend import Operations
from schedsup.service.views import RecordView, ScheduleView
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.records import Cursor, Mark, Record, view
from schedsup_actors.policy.edits import reconcile
from schedsup_actors.policy.planning import fire_ms, series_of
from schedsup_actors.store import Reader

RECENT = 16  # records for each row
# To rank every schedule takes a while when there are many: it is given this share of the time.
RANKING_SHARE = 0.05
QUICK_RANKING_S = 0.005
MAX_MARKS = 300  # of the past, and of what is coming, in one lane
MAX_SCHEDULES = 100  # looked at in one lane
FIRST_LOOK = 10  # records; a schedule's usual duration is judged by as many

Condition = Literal["failing", "missing", "running", "waiting", "disabled", "fine"]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
Search = Annotated[str, Meta(max_length=256)]
_LAST_MS = 253_402_300_799_999  # of the year 9999
Instant = Annotated[int, Meta(ge=0, le=_LAST_MS)]


class BoardQuery(Struct, frozen=True):
    search: Search = ""  # words that must all be in the name, the session or the `when`
    source: Origin | None = None
    session: str | None = None
    show: Literal["all", "attention", "active", "disabled"] = "all"
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class BoardRow(Struct, frozen=True):
    schedule: ScheduleView
    standing: Condition
    recent: list[RecordView]  # newest first


class Board(Struct, frozen=True):
    """What needs attention comes first, and the rest is by name."""

    now_ms: int
    total: int
    attention: int  # these three are of the total, whatever the query
    active: int
    disabled: int
    matched: int
    rows: list[BoardRow]


class TimelineQuery(Struct, frozen=True):
    from_ms: Instant = 0
    until_ms: Instant = _LAST_MS
    search: Search = ""
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=50)] = 25


class Coming(Struct, frozen=True, omit_defaults=True):
    schedule: str
    at_ms: int  # jitter included
    expected_ms: int | None = None  # the median of its latest runs
    overlaps: bool = False  # by those medians, its session would still be busy


class TimelineLane(Struct, frozen=True):
    session: str
    shared: bool
    schedules: int
    left_out: int  # of those, in a lane that has very many
    past: list[RecordView]  # oldest first
    coming: list[Coming]
    # Where there was too much to give it all, the span that is given whole.
    from_ms: int
    until_ms: int


class Timeline(Struct, frozen=True):
    """Shared sessions come first."""

    now_ms: int
    matched: int
    lanes: list[TimelineLane]


class OverviewOperations(Operations):
    @cached_property
    def _ranker(self) -> "Ranker":
        return Ranker()

    async def board(self, query: BoardQuery) -> Board:
        """Without stored entries, which may be millions. So is the timeline."""
        schedules, now_ms = (await self._catalog()).schedules, self._now_ms()
        return await self._read(lambda r: self._ranker.board(r, schedules, query, now_ms))

    async def timeline(self, query: TimelineQuery) -> Timeline:
        schedules, now_ms = list((await self._catalog()).resident()), self._now_ms()
        return await self._read(lambda reader: timeline(reader, schedules, query, now_ms))


_ORDER: dict[Condition, int] = {"failing": 0, "missing": 1}
_CONDITIONS: dict[int, Condition] = {
    Mark.FAILED: "failing",
    Mark.MISSED: "missing",
    Mark.RUNNING: "running",
    Mark.QUEUED: "waiting",
}


class _Ranking(NamedTuple):
    schedules: list[Schedule]
    conditions: dict[str, Condition]  # of those that are not fine
    shown_by: dict[str, set[str]]
    good_until_s: float


class Ranker:
    """Orders the schedules, and keeps an order that was slow to make."""

    def __init__(self) -> None:
        self._ranking: _Ranking | None = None

    def board(
        self, reader: Reader, schedules: dict[str, Schedule], query: BoardQuery, now_ms: int
    ) -> Board:
        ranking = self._ranking
        if ranking is None or time.monotonic() > ranking.good_until_s:
            ranking = self._ranking = _rank(reader, list(schedules.values()))
        matched = _matching(ranking, query)
        names = [s.name for s in matched[query.offset : query.offset + query.limit]]
        page = [schedule for name in names if (schedule := schedules.get(name))]
        rows = [
            BoardRow(
                shown,
                ranking.conditions.get(shown.name, "fine"),
                [view(record) for record in reader.history(shown.name, RECENT)],
            )
            for shown in queries.timetable(reader, page, now_ms)
        ]
        counts = {show: len(found) for show, found in ranking.shown_by.items()}
        return Board(now_ms, len(ranking.schedules), **counts, matched=len(matched), rows=rows)


def _rank(reader: Reader, schedules: list[Schedule]) -> _Ranking:
    began_s = time.monotonic()
    schedules = [schedule for schedule in schedules if schedule.origin != "stored"]
    names = {schedule.name for schedule in schedules}
    troubled = {
        name: _CONDITIONS[mark] for name, mark in reader.troubled().items() if name in names
    }
    active = {name: _CONDITIONS[mark] for name, mark in reader.active().items() if name in names}
    disabled = {s.name for s in schedules if not s.enabled} | names.intersection(reader.paused())
    conditions: dict[str, Condition] = {**dict.fromkeys(disabled, "disabled"), **active, **troubled}
    schedules.sort(key=lambda s: (_ORDER.get(conditions.get(s.name, "fine"), 2), s.name))
    shown_by = {"attention": set(troubled), "active": set(active), "disabled": disabled}
    took_s = time.monotonic() - began_s
    keep_s = 0 if took_s < QUICK_RANKING_S else took_s / RANKING_SHARE
    return _Ranking(schedules, conditions, shown_by, began_s + keep_s)


def _matching(ranking: _Ranking, query: BoardQuery) -> Sequence[Schedule]:
    found = ranking.schedules
    if query.show != "all":
        found = [s for s in found if s.name in ranking.shown_by[query.show]]
    if query.source is not None:
        found = [s for s in found if s.origin == query.source]
    if query.session is not None:
        found = [s for s in found if s.session_name == query.session]
    return _search(found, query.search)


def _search(schedules: Sequence[Schedule], text: str) -> Sequence[Schedule]:
    for word in set(text.lower().split()):
        schedules = [
            s for s in schedules if word in f"{s.name} {s.session_name} {s.when_text}".lower()
        ]
    return schedules


def timeline(
    reader: Reader, schedules: Sequence[Schedule], query: TimelineQuery, now_ms: int
) -> Timeline:
    lanes: defaultdict[str, list[Schedule]] = defaultdict(list)
    for schedule in schedules:
        lanes[schedule.lane].append(schedule)
    keys = {schedule.lane for schedule in _search(schedules, query.search)}
    ordered = sorted(keys, key=lambda lane: (lane.startswith("/"), lane))
    page = ordered[query.offset : query.offset + query.limit]
    return Timeline(now_ms, len(keys), [_lane(reader, lanes[k], query, now_ms) for k in page])


def _lane(
    reader: Reader, everything: list[Schedule], query: TimelineQuery, now_ms: int
) -> TimelineLane:
    schedules, lane = everything[:MAX_SCHEDULES], everything[0].lane
    cursors = reader.cursors([schedule.name for schedule in schedules])
    most = max(FIRST_LOOK, MAX_MARKS // len(schedules))
    histories = {s.name: _back_to(reader, s.name, query.from_ms, most) for s in schedules}
    cut_ms = [h[-1].scheduled_ms for h in histories.values() if len(h) == most]
    records = [record for history in histories.values() for record in history]
    usual_ms = {name: _usual_ms(history) for name, history in histories.items()}
    series = (_upcoming(s, cursors.get(s.name), query.until_ms, now_ms) for s in schedules)
    upcoming = list(islice(heapq.merge(*series), MAX_MARKS))
    return TimelineLane(
        session=lane.removeprefix("/"),
        shared=not lane.startswith("/"),
        schedules=len(everything),
        left_out=len(everything) - len(schedules),
        past=[view(r) for r in sorted(records, key=lambda r: r.id) if _touches(r, query)],
        coming=[c for c in _predict(upcoming, usual_ms, records) if c.at_ms >= query.from_ms],
        from_ms=max([query.from_ms, *cut_ms]),
        until_ms=upcoming[-1][0] if len(upcoming) == MAX_MARKS else query.until_ms,
    )


def _back_to(reader: Reader, name: str, from_ms: int, most: int) -> list[Record]:
    records = reader.history(name, FIRST_LOOK)
    if len(records) == FIRST_LOOK and records[-1].scheduled_ms > from_ms:
        return reader.history(name, most)
    return records


def _touches(record: Record, query: TimelineQuery) -> bool:
    end_ms = record.started_ms + (record.duration_ms or 0) if record.state else record.observed_ms
    return record.scheduled_ms <= query.until_ms and (record.is_open or end_ms >= query.from_ms)


def _usual_ms(history: list[Record]) -> int | None:
    durations = [record.duration_ms for record in history if record.duration_ms is not None]
    return int(statistics.median(durations[:FIRST_LOOK])) if durations else None


def _upcoming(
    schedule: Schedule, cursor: Cursor | None, until_ms: int, now_ms: int
) -> Iterator[tuple[int, str]]:
    instant_ms = queries.next_ms(schedule, cursor, now_ms)
    cursor = cursor and reconcile(cursor, schedule, now_ms)
    while cursor is not None and instant_ms is not None and instant_ms <= until_ms:
        yield fire_ms(schedule, instant_ms), schedule.name
        instant_ms = series_of(schedule, cursor).after(instant_ms)


def _predict(
    upcoming: list[tuple[int, str]],
    usual_ms: dict[str, int | None],
    records: list[Record],
) -> Iterator[Coming]:
    running = (r for r in records if r.state == "running")
    busy_until_ms = max((r.started_ms + (usual_ms[r.schedule] or 0) for r in running), default=0)
    for at_ms, name in upcoming:
        yield Coming(name, at_ms, usual_ms[name], overlaps=at_ms < busy_until_ms)
        busy_until_ms = max(busy_until_ms, at_ms + max(usual_ms[name] or 0, 1))
