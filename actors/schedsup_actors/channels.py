"""What actors signal one another with, beside trio's channels: replies, wakeups, bursts."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class Reply(Generic[T]):
    """Room for one answer, reserved by whoever asks, so that answering never waits."""

    __slots__ = ("_done", "_error", "_value")
    _value: T

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None

    def give(self, value: T) -> None:
        self._value = value
        self._done.set()

    def fail(self, error: Exception) -> None:
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def wait(self) -> T:
        await self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value


class Wakeup:
    """Wakes one task. Unlike `trio.Event` it resets itself."""

    __slots__ = ("_is_set", "_task")

    def __init__(self) -> None:
        self._is_set = False
        self._task: trio.lowlevel.Task | None = None

    def set(self) -> None:
        self._is_set = True
        if (task := self._task) is not None:
            self._task = None
            trio.lowlevel.reschedule(task)

    async def wait(self) -> None:
        if self._is_set:
            await trio.lowlevel.checkpoint()
        else:
            self._task = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._abort)
        self._is_set = False

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED


class BurstTracker:
    """Tells work that can wait (planning, logging, sweeping) whether a burst is under way."""

    def __init__(self) -> None:
        self._busy_until_s = 0.0

    def extend(self, for_s: float) -> None:
        self._busy_until_s = trio.current_time() + for_s

    @property
    def remaining_s(self) -> float:
        """How long until the burst may be over; 0 if there is none."""
        return max(0.0, self._busy_until_s - trio.current_time())


async def send(channel: trio.MemorySendChannel[T], message: T) -> None:
    """Send without a trip through the scheduler, unless the channel is full."""
    try:
        channel.send_nowait(message)
    except trio.WouldBlock:
        await channel.send(message)


def pending(channel: trio.MemoryReceiveChannel[T]) -> Iterator[T]:
    """The messages that can be had without waiting."""
    with suppress(trio.WouldBlock):
        while True:
            yield channel.receive_nowait()
