"""The overview of schedules, with what needs attention first.

The API calls that list the `board`, and a row's condition its `standing`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from schedsup.config import Config
from schedsup.config.stored import StoredEntry, to_schedule
from schedsup.service import queries
from schedsup.service.attention import explain, read_evidence
from schedsup.service.backend import Operations
from schedsup.service.board_search import FAILING, BoardFilter, Finder, page_of
from schedsup.service.slow_results import SlowResults
from schedsup.service.views import Attention, RecordView, ScheduleView
from schedsup.state.definitions import from_rows
from schedsup_actors.model.definitions import Rules, Schedule
from schedsup_actors.model.records import Cursor, Record, view
from schedsup_actors.store import Reader
from schedsup_actors.timing import describe, parse_when

T = TypeVar("T")

RECENT = 16  # records for each row
MAX_SCROLLED = 10_000  # stored entries; an index is slow to skip many more

Condition = Literal["failing", "missing", "running", "waiting", "disabled", "fine"]
Offset = Annotated[int, Meta(ge=0, le=10**9)]


class BoardQuery(BoardFilter, frozen=True):
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class BoardRow(Struct, frozen=True, omit_defaults=True):
    schedule: ScheduleView
    standing: Condition
    recent: list[RecordView]  # newest first
    open: RecordView | None = None  # its run in progress, or else the oldest that waits
    gone: bool = False  # only its history is left, so its rules are not known


class Board(Struct, frozen=True):
    """What needs attention comes first. Within that and the rest, stored entries come last."""

    now_ms: int
    total: int
    attention: int  # these three are whatever the query
    active: int
    disabled: int
    matched: int
    rows: list[BoardRow]
    stored: int = 0  # of the total
    scrollable: int = 0  # of those matched, the first so many are quick to reach by `offset`


class BoardOperations(Operations):
    @cached_property
    def _board_cache(self) -> SlowResults:
        return SlowResults(quick_s=0.02, max_kept_s=10)

    async def _find(self, query: Callable[[Reader, Finder, int], T]) -> T:
        schedules, now_ms, kept = (
            (await self._catalog()).schedules,
            self._now_ms(),
            self._board_cache,
        )
        return await self._read(lambda r: query(r, Finder(r, schedules, kept, now_ms), now_ms))

    async def board(self, query: BoardQuery) -> Board:
        def read(reader: Reader, finder: Finder, now_ms: int) -> Board:
            sections, survey = finder.sections(query), finder.survey
            names = page_of(sections, query.offset, query.limit)
            stored, matched = reader.count_stored(), sum(section.size for section in sections)
            in_memory = sum(section.size for section in sections if not section.is_indexed)
            return Board(
                now_ms,
                total=len(survey.schedules) + stored,
                attention=len(survey.causes) + finder.count("attention"),
                active=len(finder.active),
                disabled=len(survey.disabled) + finder.count("disabled"),
                matched=matched,
                rows=_rows(reader, names, catalog.schedules, catalog.config, now_ms),
                stored=stored,
                scrollable=min(matched, in_memory + MAX_SCROLLED),
            )

        catalog = self._backend.catalog()
        return await self._find(read)

    async def _needing_attention(self, limit: int) -> tuple[int, list[Attention]]:
        """How many do, and the first few, as the board has them."""

        def read(reader: Reader, finder: Finder, now_ms: int) -> tuple[int, list[Attention]]:
            sections = finder.sections(BoardFilter(show="attention"))
            names = page_of(sections, 0, limit)
            schedules = _schedules(reader, names, catalog.schedules, catalog.config)
            cursors = reader.cursors(names)
            evidence, found = read_evidence(reader, cursors.values()), []
            for name in filter(cursors.__contains__, names):
                cursor, schedule = cursors[name], schedules.get(name)
                cursor = (schedule and queries.current(schedule, cursor, now_ms)) or cursor
                found.append(explain(cursor, schedule, evidence, now_ms))
            return sum(section.size for section in sections), list(filter(None, found))

        catalog = self._backend.catalog()
        return await self._find(read)

    async def _found_after(self, wanted: BoardFilter, after: str, limit: int) -> list[str]:
        """By name."""

        def read(_: Reader, finder: Finder, __: int) -> list[str]:
            sections = finder.sections(wanted, after)
            return sorted({name for each in sections for name in each.names(0, limit)})[:limit]

        return await self._find(read)


def _schedules(
    reader: Reader, names: Sequence[str], known: Mapping[str, Schedule], config: Config
) -> dict[str, Schedule]:
    """Those that still exist."""
    found = {name: s for name in names if (s := known.get(name)) and s.origin != "stored"}
    entries = from_rows(reader.definitions([name for name in names if name not in found]))
    stored = {n: to_schedule(e, config) for n, e in entries.items() if isinstance(e, StoredEntry)}
    return found | stored


def _rows(
    reader: Reader, names: Sequence[str], known: Mapping[str, Schedule], config: Config, now_ms: int
) -> list[BoardRow]:
    schedules = _schedules(reader, names, known, config)
    found = queries.timetable(reader, list(schedules.values()), now_ms)
    views = {each.name: queries.with_import(each, config) for each in found}
    gone = reader.cursors([name for name in names if name not in views])
    evidence = read_evidence(reader, gone.values())
    views |= {name: _gone(cursor, evidence, now_ms) for name, cursor in gone.items()}
    opens, rows = reader.first_open(names), []
    for shown in filter(None, map(views.get, names)):
        first = opens.get(shown.name)
        recent = [view(r) for r in reader.history(shown.name, RECENT)] if shown.last else []
        standing = _standing(shown, first)
        rows.append(
            BoardRow(shown, standing, recent, view(first) if first else None, shown.name in gone)
        )
    return rows


def _standing(schedule: ScheduleView, first_open: Record | None) -> Condition:
    if schedule.attention is not None:
        return "failing" if schedule.attention.cause in FAILING else "missing"
    if first_open is not None:
        return "running" if first_open.in_attempt else "waiting"
    return "fine" if schedule.enabled else "disabled"


def _gone(cursor: Cursor, evidence: Mapping[int, Record], now_ms: int) -> ScheduleView:
    last, rules = evidence.get(cursor.last_id), Rules()
    return ScheduleView(
        name=cursor.name,
        source=cursor.origin,
        when=cursor.when,
        description=describe(parse_when(cursor.when, dialect="supercronic")),
        timezone=cursor.timezone,
        enabled=False,
        session=last.session if last else cursor.name,
        runner="",
        has_prompt=bool(last and last.private),
        mode="read-only",
        dst=cursor.dst,
        overlap=rules.overlap,
        catch_up=rules.catch_up,
        jitter_ms=rules.jitter_ms,
        max_delay_ms=rules.max_delay_ms,
        retries=rules.retries,
        last=view(last) if last else None,
        attention=explain(cursor, None, evidence, now_ms),
    )
