"""The journal actor: makes batches durable, off the event loop, and sweeps out old history."""

import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import trio

from schedsup_actors.channels import BurstTracker, Reply
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.records import Batch
from schedsup_actors.policy.counters import Histogram
from schedsup_actors.store import SWEEP_ROWS, Store

T = TypeVar("T")

# Each record written pays for the sweep to look at this many, so that sweeping keeps up.
SWEPT_PER_WRITE = 2
MAX_SWEEP_DEBT = 1_000_000
MAX_PARTING_SWEEPS = 100
SWEEP_GAP_S = 0.01
SWEEP_AFTER_WRITE_S = 2.0
SWEEP_WHEN_IDLE_S = 60.0


class Offload(Protocol):
    """Runs a blocking call without blocking the event loop."""

    def __call__(self, function: Callable[..., T], /, *args: Any) -> Awaitable[T]: ...


class Commit(NamedTuple):
    batch: Batch
    reply: Reply[Collection[str]]  # as Store.commit


@dataclass(eq=False)
class Journal:
    """A failed write is never retried, since what it left on disk is unknown: the error escapes."""

    _store: Store
    _fence: str
    _inbox: trio.MemoryReceiveChannel[Commit]
    _offload: Offload
    _believed_ms: Callable[[], int]
    _limits: Limits
    _bursts: BurstTracker
    _commit_times: Histogram
    sweeps: bool  # not by a held clock, which could age all history at a stroke
    _debt: int = 0
    _has_unindexed: bool = False  # as after a migration, which no write has paid for
    _swept_s: float = field(default_factory=trio.current_time)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while True:
            commit = None
            with trio.move_on_at(self._next_sweep_s()):
                commit = await self._inbox.receive()
            if commit is None:
                await self.sweep()
                continue
            began_s = trio.current_time()
            commit.reply.give(await self._offload(self._store.commit, commit.batch, self._fence))
            self._commit_times.add((trio.current_time() - began_s) * 1000)
            self._debt += SWEPT_PER_WRITE * (len(commit.batch.records) + len(commit.batch.items))

    def _next_sweep_s(self) -> float:
        if not self.sweeps:
            return math.inf
        if self._debt > MAX_SWEEP_DEBT:
            return self._swept_s + SWEEP_GAP_S
        wait_s = SWEEP_AFTER_WRITE_S if self._debt else SWEEP_WHEN_IDLE_S
        due_s = self._swept_s + (0 if self._debt >= SWEEP_ROWS or self._has_unindexed else wait_s)
        return max(due_s, trio.current_time() + self._bursts.remaining_s + SWEEP_GAP_S)

    async def catch_up(self) -> None:
        """For an owner that does not stay long enough to be idle."""
        for _ in range(MAX_PARTING_SWEEPS):
            if self.sweeps and self._debt:
                await self.sweep()

    async def sweep(self) -> None:
        limits, now_ms = self._limits, self._believed_ms()
        before_ms = now_ms - limits.history_age_ms
        self._has_unindexed = await self._offload(
            self._store.sweep, before_ms, limits.history_records, now_ms
        )
        self._debt = max(0, self._debt - SWEEP_ROWS)
        self._swept_s = trio.current_time()
