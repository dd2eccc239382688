"""What runs with a prompt have cost, by schedule."""

from msgspec import Struct

from schedsup.service.backend import Operations
from schedsup.service.history_filters import read_moment
from schedsup_actors.model.records import DayCost
from schedsup_actors.store.history import MAX_ID
from schedsup_actors.timing import format_instant


class ScheduleCost(Struct, omit_defaults=True):
    schedule: str
    first_at: str  # of the earliest run that is counted
    runs: int
    tokens: int | None = None  # these two are absent if no run has reported them
    cost_usd: float | None = None


class CostOperations(Operations):
    async def cost(self, since: str | None = None) -> list[ScheduleCost]:
        """The dearest first, over the records that the history still has.

        `since` bounds `observed_at`: an instant, or a duration before now.
        """
        since_ms = 0 if since is None else read_moment("since", since, self._now_ms())
        return await self._read(
            lambda reader: _by_schedule(reader.costs(since_ms, MAX_ID, 0, None))
        )


def _by_schedule(parts: list[DayCost]) -> list[ScheduleCost]:
    costs: dict[str, ScheduleCost] = {}
    first_ms: dict[str, int] = {}
    for run in parts:
        cost = costs.setdefault(run.schedule, ScheduleCost(run.schedule, "", 0))
        first_ms[run.schedule] = min(run.first_ms, first_ms.get(run.schedule, MAX_ID))
        cost.runs += run.runs
        if run.tokens is not None:
            cost.tokens = (cost.tokens or 0) + run.tokens
        if run.usd is not None:
            cost.cost_usd = round((cost.cost_usd or 0) + run.usd, 9)
    for name, cost in costs.items():
        cost.first_at = format_instant(first_ms[name])
    return sorted(costs.values(), key=lambda c: (-(c.cost_usd or 0), -(c.tokens or 0), c.schedule))
