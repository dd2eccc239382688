"""What runs with a prompt have cost, by schedule and by day, and the budgets that bound them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from schedsup.config.stored import StoredEntry, to_schedule
from schedsup.service.entries import EntryOperations
from schedsup.service.history_filters import read_moment
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import from_rows
from schedsup_actors.model.costs import DayCost
from schedsup_actors.model.definitions import Guards, Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import SPEND, RecordFilter
from schedsup_actors.policy.budgets import Spend, has_budget, spends_by_lane, spent_until_ms
from schedsup_actors.store import Reader
from schedsup_actors.store.history import MAX_ID
from schedsup_actors.timing import DAY_MS, TimingError, check_zone, format_instant
from schedsup_actors.timing.zones import first_reached_ms, local_ms, spans

_OUTLIVING = 2  # a schedule's latest run and latest failure are kept when their neighbours go


class ScheduleCost(Struct, omit_defaults=True):
    schedule: str
    first_at: str  # of the earliest run that is counted
    runs: int
    tokens: int | None = None  # these two are absent if no run has reported them
    cost_usd: float | None = None


class Cost(Struct, frozen=True, omit_defaults=True):
    runs: int
    tokens: int | None = None  # these three are absent if no run has reported them
    cost_usd: float | None = None
    dearest_usd: float | None = None  # of one run


class CostByDay(Struct, frozen=True, omit_defaults=True):
    schedule: str
    total: Cost
    days: list[Cost]
    budget: str | None = None  # the name of the one that it is under
    max_usd: float | None = None
    swept: bool = False  # `history_records` may have cost it runs of these days


class Budget(Struct, frozen=True, omit_defaults=True):
    """It holds for any 24 hours, not for a day of the calendar. This is of the last 24."""

    name: str  # a session's, or else that of the schedule whose own session it is
    shared: bool
    runs: int
    usd: float
    daily_runs: int | None = None
    daily_usd: float | None = None
    spent_until: str | None = None  # occurrences are skipped until then


class CostReport(Struct, frozen=True):
    dates: list[str]  # oldest first, up to today. Every `days` follows them
    total: Cost
    days: list[Cost]
    schedules: list[CostByDay]  # the dearest first
    omitted: int  # schedules past `limit`, which the sums still count
    budgets: list[Budget]  # of those schedules, and without `schedule`, of every shared session


class CostOperations(EntryOperations):
    async def cost(self, since: str | None = None) -> list[ScheduleCost]:
        """The dearest first, over the records that the history still has.

        `since` bounds `observed_at`: an instant, or a duration before now.
        """
        since_ms = 0 if since is None else read_moment("since", since, self._now_ms())

        def query(reader: Reader) -> list[ScheduleCost]:
            costs = []
            for name, total, parts in _by_schedule(reader.costs(since_ms, MAX_ID, 0, None)):
                first_at = format_instant(min(part.first_ms for part in parts))
                costs.append(ScheduleCost(name, first_at, total.runs, total.tokens, total.cost_usd))
            return costs

        return await self._read(query)

    async def cost_by_day(
        self,
        days: Annotated[int, Meta(ge=1, le=92)] = 14,
        timezone: str = "UTC",
        schedule: str | None = None,
        limit: Annotated[int, Meta(ge=1, le=500)] = 50,
    ) -> CostReport:
        """By the days of this zone's calendar. A run counts on the day of its `observed_at`."""
        try:
            zone = check_zone(timezone)
        except TimingError as error:
            raise RequestError(str(error), code="invalid_query") from None
        catalog, now_ms = await self._catalog(), self._now_ms()
        if schedule is not None:
            await self._schedule_named(schedule)
        today = local_ms(zone, now_ms) // DAY_MS
        numbers = range(today - days + 1, today + 1)
        since_ms, until_ms = (first_reached_ms(zone, n * DAY_MS) for n in (numbers[0], today + 1))
        sessions = () if schedule else catalog.sessions.by_id.values()
        lanes = {s.id: (s.name, s.guards) for s in sessions if not s.per_schedule}

        def query(reader: Reader) -> CostReport:
            parts = [*_parts(reader, zone, since_ms, until_ms, schedule)]
            ranked = _by_schedule(parts) or ([(schedule, Cost(0), [])] if schedule else [])
            names = [name for name, _, _ in ranked[:limit]]
            defined, rows = _defined(reader, catalog, names), []
            swept = _swept(reader, names, since_ms, catalog.config.limits.history_records)
            for name, total, own in ranked[:limit]:
                found, budget = defined.get(name), None
                guards = (found and found.guards) or Guards()
                if found and has_budget(guards):
                    budget = _lane_name(found, catalog)
                    lanes[found.lane] = (budget, guards)
                by_day = _by_day(own, numbers)
                rows.append(CostByDay(name, total, by_day, budget, guards.max_usd, name in swept))
            dates = [str(date(1970, 1, 1) + timedelta(number)) for number in numbers]
            budgets = _budgets(lanes, spends_by_lane(reader.items(SPEND, now_ms)))
            omitted = len(ranked) - len(rows)
            return CostReport(dates, _sum(parts), _by_day(parts, numbers), rows, omitted, budgets)

        return await self._read(query)


def _parts(
    reader: Reader, zone: str, since_ms: int, until_ms: int, name: str | None
) -> Iterator[DayCost]:
    """Read apart for each offset that the zone has in that time."""
    for span in spans(zone, since_ms // 1000, until_ms // 1000):
        bounds = max(since_ms, span.start_s * 1000), min(until_ms, span.end_s * 1000)
        yield from reader.costs(*bounds, span.offset_s * 1000, name)


def _sum(parts: list[DayCost]) -> Cost:
    tokens = [part.tokens for part in parts if part.tokens is not None]
    dollars = [part.usd for part in parts if part.usd is not None]
    return Cost(
        sum(part.runs for part in parts),
        sum(tokens) if tokens else None,
        round(sum(dollars), 9) if dollars else None,
        max((part.dearest_usd for part in parts if part.dearest_usd is not None), default=None),
    )


def _by_schedule(parts: Iterable[DayCost]) -> list[tuple[str, Cost, list[DayCost]]]:
    """Each one's name, sum and parts, the dearest first."""
    groups: defaultdict[str, list[DayCost]] = defaultdict(list)
    for part in parts:
        groups[part.schedule].append(part)
    sums = [(name, _sum(own), own) for name, own in groups.items()]
    return sorted(sums, key=lambda s: (-(s[1].cost_usd or 0), -(s[1].tokens or 0), s[0]))


def _by_day(parts: Iterable[DayCost], numbers: range) -> list[Cost]:
    groups: defaultdict[int, list[DayCost]] = defaultdict(list)
    for part in parts:
        groups[part.day].append(part)
    return [_sum(groups[number]) for number in numbers]


def _defined(reader: Reader, catalog: Catalog, names: list[str]) -> dict[str, Schedule]:
    """A removed schedule has costs, and no definition."""
    rows = from_rows(reader.definitions(names)).values()
    stored = {e.name: to_schedule(e, catalog.config) for e in rows if isinstance(e, StoredEntry)}
    return stored | {name: found for name in names if (found := catalog.schedules.get(name))}


def _swept(reader: Reader, names: list[str], since_ms: int, keep: int) -> set[str]:
    """Those that have had more records than are kept, and whose history starts after then."""
    return {
        name
        for name, cursor in reader.cursors(names).items()
        if cursor.seq > keep
        and len(reader.search(RecordFilter(name, until_ms=since_ms), _OUTLIVING + 1)) <= _OUTLIVING
    }


def _lane_name(schedule: Schedule, catalog: Catalog) -> str:
    shared = catalog.sessions.by_id.get(schedule.lane)
    return shared.name if shared else schedule.host or schedule.name


def _budgets(
    lanes: Mapping[str, tuple[str, Guards | None]], spends: Mapping[str, list[Spend]]
) -> list[Budget]:
    budgets = []
    for lane, (name, guards) in lanes.items():
        if guards is not None and has_budget(guards):
            own = spends.get(lane, [])
            until_ms = spent_until_ms(own, guards)
            used = len(own), round(sum(spend.usd for spend in own), 9)
            limits = guards.daily_runs, guards.daily_usd
            until = None if until_ms is None else format_instant(until_ms)
            budgets.append(Budget(name, not lane.startswith("/"), *used, *limits, until))
    return sorted(budgets, key=lambda budget: (budget.spent_until is None, budget.name))
