"""The overview of schedules, with what needs attention first.

The API calls that list the `board`, and a row's condition its `standing`.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from schedsup.service import queries
from schedsup.service.backend import Operations
from schedsup.service.views import RecordView, ScheduleView
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.records import Mark, view
from schedsup_actors.store import Reader

RECENT = 16  # records for each row
# To rank every schedule takes a while when there are many: it is given this share of the time.
RANKING_SHARE = 0.05
QUICK_RANKING_S = 0.005

Condition = Literal["failing", "missing", "running", "waiting", "disabled", "fine"]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
Search = Annotated[str, Meta(max_length=256)]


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


class BoardOperations(Operations):
    @cached_property
    def _ranker(self) -> "Ranker":
        return Ranker()

    async def board(self, query: BoardQuery) -> Board:
        """Without stored entries, which may be millions. So is the timeline."""
        schedules, now_ms = (await self._catalog()).schedules, self._now_ms()
        return await self._read(lambda r: self._ranker.board(r, schedules, query, now_ms))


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
    return search(found, query.search)


def search(schedules: Sequence[Schedule], text: str) -> Sequence[Schedule]:
    for word in set(text.lower().split()):
        schedules = [
            s for s in schedules if word in f"{s.name} {s.session_name} {s.when_text}".lower()
        ]
    return schedules
