"""The timeline: what ran and what is coming, in one lane for each session."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from schedsup.service import queries
from schedsup.service.backend import Operations
from schedsup.service.board import Offset
from schedsup.service.board_search import Search
from schedsup.service.views import RecordView
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor, Record, view
from schedsup_actors.policy.edits import reconcile
from schedsup_actors.policy.planning import fire_ms, series_of
from schedsup_actors.store import Reader

MAX_MARKS = 300  # of the past, and of what is coming, in one lane
MAX_SCHEDULES = 100  # looked at in one lane
FIRST_LOOK = 10  # records; a schedule's usual duration is judged by as many

_LAST_MS = 253_402_300_799_999  # of the year 9999
Instant = Annotated[int, Meta(ge=0, le=_LAST_MS)]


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


class TimelineOperations(Operations):
    async def timeline(self, query: TimelineQuery) -> Timeline:
        schedules, now_ms = list((await self._catalog()).resident()), self._now_ms()
        return await self._read(lambda reader: timeline(reader, schedules, query, now_ms))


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
