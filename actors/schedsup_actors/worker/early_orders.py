"""Launches reach a worker ahead of their instant, and it waits for that itself."""

import heapq
import math
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from schedsup_actors.model.wire import MAX_LEAD_MS, Abort, Launch

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

# A selector rounds its timeout up to a whole millisecond, which `time.sleep` does not.
_SELECT_ERROR_S = 0.0015


def seconds_until(instant_ms: int) -> float:
    """An instant further off than any lead had come, as far as the run goes: the clock has been
    set back since its commit."""
    ahead_s = instant_ms / 1000 - time.time()
    return ahead_s if 0 < ahead_s <= 2 * MAX_LEAD_MS / 1000 else 0.0


def sleep_until(instant_ms: int) -> None:
    while ahead_s := seconds_until(instant_ms):
        time.sleep(ahead_s)


class EarlyOrders(Generic[T]):
    """For an event loop. An abort stays behind the launch that it is for."""

    def __init__(self) -> None:
        self._instants: list[int] = []  # a heap
        self._orders: dict[int, list[T]] = {}
        self._instant_of: dict[int, int] = {}  # by run

    def hold(self, orders: Iterable[T]) -> list[T]:
        """Returns those that need not wait."""
        now_ms, others = time.time() * 1000, []
        for order in orders:
            if isinstance(order, Launch) and order.not_before_ms > now_ms:
                instant_ms = self._instant_of[order.id] = order.not_before_ms
            elif isinstance(order, Abort) and order.id in self._instant_of:
                instant_ms = self._instant_of[order.id]
            else:
                others.append(order)
                continue
            if instant_ms not in self._orders:
                self._orders[instant_ms] = []
                heapq.heappush(self._instants, instant_ms)
            self._orders[instant_ms].append(order)
        return others

    @property
    def wait_s(self) -> float:
        """How long the loop may wait before it calls `take_due`."""
        if not self._instants:
            return math.inf
        return max(0.0, seconds_until(self._instants[0]) - _SELECT_ERROR_S)

    def take_due(self) -> list[T]:
        """It sleeps through what is left of a wait that is too short for the loop."""
        if self.wait_s:
            return []
        sleep_until(self._instants[0])
        due: list[T] = []
        while self._instants and not seconds_until(self._instants[0]):
            due += self._orders.pop(heapq.heappop(self._instants))
        self._instant_of = {k: ms for k, ms in self._instant_of.items() if ms in self._orders}
        return due

    def clear(self) -> None:
        self._instants, self._orders, self._instant_of = [], {}, {}


class LoopOrders(Generic[T]):
    """Passes orders on from an asyncio loop, each once it may be obeyed."""

    def __init__(self, loop: "asyncio.AbstractEventLoop", obey: Callable[[list[T]], None]) -> None:
        self._loop = loop
        self._obey = obey
        self._early = EarlyOrders[T]()
        self._timer: asyncio.TimerHandle | None = None

    def take(self, orders: Iterable[T] = ()) -> None:
        if due := [*self._early.hold(orders), *self._early.take_due()]:
            self._obey(due)
        if self._timer is not None:
            self._timer.cancel()
        wait_s = self._early.wait_s
        self._timer = None if wait_s == math.inf else self._loop.call_later(wait_s, self.take)

    def clear(self) -> None:
        self._early.clear()
