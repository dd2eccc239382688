"""Limits that a run waits for: its lane, `concurrency`, `max_running`, its pool and catch-ups.

A run holds one slot of each of its limits (`Run.slots`), and may give some back before others.
The occurrences of a lane wait in `queues.py`; the lane waits here for the first of them, at
whichever limit is in its way. A limit with a free slot puts its first lanes in the queue of
`max_running` too, which the dispatcher serves. They keep their places until they start.

A session's `concurrency` comes before the shared limits: its next slot is reserved for its first
lane, which then waits for the others. So a long queue never moves from one limit to another.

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
CONCURRENCY, BACKFILL = "concurrency", "backfill"

# Runs of catch-ups and backfills that may be on their way to a start, in front of one on time.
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
        self.in_use: dict[str, Limit] = {}  # by key: so that an idle lane takes no memory
        self._waits_at: dict[str, Limit] = {}  # by lane; never `total`
        self._sessions: dict[str, Limit] = {}  # by ID, of those that are `per_schedule`
        self._reserved: dict[str, Limit] = {}  # by lane: a slot of its session's

    def needed_by(self, schedule: Schedule) -> tuple[Limit, ...]:
        """Its lane comes first."""
        own, shared = self.lane(schedule.lane), self._shared[type(schedule.job.runner)]
        return (own, self._session(schedule), *shared) if schedule.per_schedule else (own, *shared)

    def lane(self, lane: str) -> Limit:
        return self.in_use.get(lane) or Limit(lane, 1, OVERLAP)

    def _session(self, schedule: Schedule) -> Limit:
        """Its runs are counted even with no `concurrency`, since a reload may set one."""
        if (limit := self._sessions.get(name := schedule.session_name)) is None:
            limit = self._sessions[name] = Limit(f"session/{name}", _UNLIMITED, CONCURRENCY)
        return limit

    def set_concurrency(self, schedule: Schedule) -> None:
        limit = self._session(schedule)
        limit.capacity = schedule.concurrency or _UNLIMITED
        self._offer_slots(limit)

    def reserve(self, lane: str, schedule: Schedule) -> bool:
        """Have a slot of its session's `concurrency` for the lane, or else wait for one."""
        if not schedule.per_schedule:
            return True
        limit = self._session(schedule)
        was_reserved = self._reserved.get(lane) is limit
        if was_reserved and limit.free >= 0:
            return True
        self.unreserve(lane)
        if limit.free > 0:
            self._reserve(lane, limit)
            return True
        self.wait(lane, limit)
        if was_reserved:  # a reload has lowered the limit since
            limit.waiting.move_to_end(lane, last=False)
        return False

    def _reserve(self, lane: str, limit: Limit) -> None:
        self.unreserve(lane)  # an edit may have moved it from another session
        self.take((limit,))
        self._reserved[lane] = limit

    def unreserve(self, lane: str) -> None:
        if (limit := self._reserved.pop(lane, None)) is not None:
            self.give_back((limit,))

    def if_held(self, key: str) -> Limit | None:
        limit = self.in_use.get(key)
        return limit if limit is not None and limit.held else None

    def take(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            if not limit.held:
                self.in_use[limit.key] = limit
            limit.held += 1

    def give_back(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            limit.held -= 1
            if limit.waiting:
                self._offer_slots(limit)
            elif not limit.held:
                del self.in_use[limit.key]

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
                self.in_use.pop(limit.key, None)

    def _offer_slots(self, limit: Limit) -> None:
        """The dispatcher serves `total`, and then `catch_up`, from their own queues."""
        if limit.reason == CONCURRENCY:
            while limit.waiting and limit.free > 0:
                lane, _ = limit.waiting.popitem(last=False)
                del self._waits_at[lane]
                self._reserve(lane, limit)
                self.total.waiting[lane] = None
        elif limit is not self.total and limit is not self.catch_up:
            for lane in islice(limit.waiting, max(limit.free, 0)):
                self.total.waiting[lane] = None

    def enforce_pool(self, runner: Runner) -> None:
        """Short runs are admitted ahead of their workers; once a pool is full, they wait here."""
        pool = runner_kind(runner).pool
        assert pool is not None and pool.max_runs is not None
        self._pools[pool].capacity = pool.max_runs(self._limits)

    @property
    def full_pool(self) -> int | None:
        return next((limit.capacity for limit in self._pools.values() if limit.waiting), None)

    @property
    def any_pool_enforced(self) -> bool:
        return any(limit.capacity != _UNLIMITED for limit in self._pools.values())

    def relax_pools(self) -> None:
        for limit in self._pools.values():
            if not limit.waiting and not self.total.waiting:
                limit.capacity = _UNLIMITED
