"""An overview of every schedule, with what needs attention first."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from schedsup.service import queries
from schedsup.service.board_views import Board, BoardQuery, BoardRow, Standing
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Mark, view
from schedsup_actors.store import Reader

RECENT = 16  # records for each row
# To rank every schedule takes a while when there are many: it is given this share of the time.
RANKING_SHARE = 0.05
QUICK_RANKING_S = 0.005

_ORDER: dict[Standing, int] = {"failing": 0, "missing": 1}
_STANDINGS: dict[int, Standing] = {
    Mark.FAILED: "failing",
    Mark.MISSED: "missing",
    Mark.RUNNING: "running",
    Mark.QUEUED: "waiting",
}


class _Ranking(NamedTuple):
    schedules: list[Schedule]
    standings: dict[str, Standing]  # of those that are not fine
    shown_by: dict[str, set[str]]
    good_until_s: float


class Boards:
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
                ranking.standings.get(shown.name, "fine"),
                [view(record) for record in reader.history(shown.name, RECENT)],
            )
            for shown in queries.timetable(reader, page, now_ms)
        ]
        counts = {show: len(found) for show, found in ranking.shown_by.items()}
        return Board(now_ms, len(ranking.schedules), **counts, matched=len(matched), rows=rows)


def _rank(reader: Reader, schedules: list[Schedule]) -> _Ranking:
    began_s = time.monotonic()
    names = {schedule.name for schedule in schedules}
    troubled = {name: _STANDINGS[mark] for name, mark in reader.troubled().items() if name in names}
    active = {name: _STANDINGS[mark] for name, mark in reader.active().items() if name in names}
    disabled = {s.name for s in schedules if not s.enabled} | names.intersection(reader.paused())
    standings: dict[str, Standing] = {**dict.fromkeys(disabled, "disabled"), **active, **troubled}
    schedules.sort(key=lambda s: (_ORDER.get(standings.get(s.name, "fine"), 2), s.name))
    shown_by = {"attention": set(troubled), "active": set(active), "disabled": disabled}
    took_s = time.monotonic() - began_s
    keep_s = 0 if took_s < QUICK_RANKING_S else took_s / RANKING_SHARE
    return _Ranking(schedules, standings, shown_by, began_s + keep_s)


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
            s for s in schedules if word in f"{s.name} {s.session_name} {s.when.text}".lower()
        ]
    return schedules
