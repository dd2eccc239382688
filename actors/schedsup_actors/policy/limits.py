"""Limits that a run waits for: its lane, `max_running`, its pool, and the catch-up window.

A run holds one slot of each of its limits (`Run.slots`), and may give some back before others.
The occurrences of a lane wait in `queues.py`; the lane waits here for the first of them, at
whichever limit is in its way. A limit with a free slot puts its first lanes in the queue of
`max_running` too, which the dispatcher serves. They keep their places until they start.

To add a limit, return it from `Limiter.needed_by`.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct, field

from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.jobs import Runner
from schedsup_actors.model.runners import POOLS, RUNNERS, runner_kind

# The reasons that a waiting record gets.
OVERLAP, MAX_RUNNING, WORKERS, CATCH_UP = "overlap", "max_running", "workers", "catch_up"

# Runs of catch-ups that may be on their way to a start at once, in front of one that is on time.
CATCH_UP_WINDOW = 16

_UNLIMITED = sys.maxsize


class Limit(Struct, eq=False, gc=False):
    key: str  # a lane, or else `kind/name`, which no lane is
    capacity: int
    reason: str
    held: int = 0
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)  # lanes, in order

    @property
    def free(self) -> int:
        return self.capacity - self.held


def first_full(limits: Iterable[Limit]) -> Limit | None:
    for limit in limits:
        if limit.held >= limit.capacity:
            return limit
    return None


class Limiter:
    """The limits of one engine."""

    def __init__(self, limits: Limits) -> None:
        self.total = Limit("engine/runs", limits.max_running, MAX_RUNNING)
        self.catch_up = Limit("engine/catch_up", CATCH_UP_WINDOW, CATCH_UP)
        self._limits = limits
        self._pools = {
            pool: Limit(f"pool/{pool.worker}", _UNLIMITED, WORKERS)
            for pool in POOLS
            if pool.max_runs
        }
        self._shared = {
            runner: (self.total, self._pools[kind.pool])
            if kind.pool in self._pools
            else (self.total,)
            for runner, kind in RUNNERS.items()
        }
        self._in_use: dict[str, Limit] = {}  # by key: so that an idle lane takes no memory
        self._waits_at: dict[str, Limit] = {}  # by lane; never `total`

    def needed_by(self, schedule: Schedule) -> tuple[Limit, ...]:
        """Its lane comes first."""
        lane = schedule.lane
        own = self._in_use.get(lane) or Limit(lane, 1, OVERLAP)
        return (own, *self._shared[type(schedule.job.runner)])

    def if_held(self, key: str) -> Limit | None:
        limit = self._in_use.get(key)
        return limit if limit is not None and limit.held else None

    def take(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            if not limit.held:
                self._in_use[limit.key] = limit
            limit.held += 1

    def give_back(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            limit.held -= 1
            if limit.waiting:
                self._offer_slots(limit)
            elif not limit.held:
                del self._in_use[limit.key]

    def wait(self, lane: str, limit: Limit) -> None:
        if limit is not self.total and self._waits_at.get(lane) is limit:
            self.total.waiting.pop(lane, None)  # it was offered a slot that another has taken
            return
        if limit is not self.total:
            self.stop_waiting(lane)
            self._waits_at[lane] = limit
        limit.waiting[lane] = None

    def stop_waiting(self, lane: str) -> None:
        self.total.waiting.pop(lane, None)
        if (limit := self._waits_at.pop(lane, None)) is not None:
            del limit.waiting[lane]
            if limit.waiting:
                self._offer_slots(limit)
            elif not limit.held:
                self._in_use.pop(limit.key, None)

    def _offer_slots(self, limit: Limit) -> None:
        """The dispatcher serves `total`, and then `catch_up`, from their own queues."""
        if limit is not self.total and limit is not self.catch_up:
            for lane in islice(limit.waiting, max(limit.free, 0)):
                self.total.waiting[lane] = None

    def enforce_pool(self, runner: Runner) -> None:
        """Short runs are admitted ahead of their workers; once a pool is full, they wait here."""
        pool = runner_kind(runner).pool
        assert pool is not None and pool.max_runs is not None
        self._pools[pool].capacity = pool.max_runs(self._limits)

    def relax_pools(self) -> None:
        for limit in self._pools.values():
            if not limit.waiting and not self.total.waiting:
                limit.capacity = _UNLIMITED
