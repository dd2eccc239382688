"""Supervision, in the words of Erlang's OTP."""

import traceback
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

import trio

from schedsup_actors.model.errors import ActorCrashed, SchedsupError, StoreError


class Actor(Protocol):
    def __call__(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]: ...


class ChildSpec(NamedTuple):
    name: str
    start: Actor


class RestartIntensity:
    """At most `restarts` restarts in any `period_s` seconds."""

    def __init__(self, restarts: int, period_s: float) -> None:
        self._times_s: deque[float] = deque(maxlen=restarts + 1)
        self._restarts = restarts
        self._period_s = period_s

    def allows_another(self) -> bool:
        self._times_s.append(now_s := trio.current_time())
        return len(self._times_s) <= self._restarts or now_s - self._times_s[0] > self._period_s


class _Child:
    def __init__(self, spec: ChildSpec) -> None:
        self._spec = spec
        self._scope = trio.CancelScope(shield=True)  # so that it stops only in its turn
        self._stopped = trio.Event()
        self.running = trio.Event()

    def started(self, value: None = None) -> None:
        self.running.set()

    async def run(self) -> None:
        try:
            with self._scope:
                await self._spec.start(task_status=self)
        except Exception as error:
            if isinstance(cause := first_error(error), SchedsupError):
                raise cause from cause.__cause__
            raise ActorCrashed(self._spec.name) from cause
        finally:
            self._stopped.set()

    async def stop(self) -> None:
        self._scope.cancel()
        await self._stopped.wait()


@asynccontextmanager
async def children(specs: Sequence[ChildSpec]) -> AsyncIterator[None]:
    """Start actors in order, and stop them in reverse: all of them, as soon as one raises."""
    started: list[_Child] = []
    try:
        async with trio.open_nursery() as nursery:
            try:
                for spec in specs:
                    started.append(child := _Child(spec))
                    nursery.start_soon(child.run, name=spec.name)
                    await child.running.wait()
                yield
            finally:
                with trio.CancelScope(shield=True):
                    for child in reversed(started):
                        await child.stop()
    except BaseExceptionGroup as group:
        # A crash leads to a restart, which must not follow a failed write.
        error = first_error(group.subgroup(StoreError) or group)
        raise error from error.__cause__


def first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        real = (e for e in error.exceptions if not isinstance(e, trio.Cancelled))
        error = next(real, error.exceptions[0])
    return error


def describe_crash(error: BaseException) -> str:
    """The type and the frames. No message and no locals: either might hold a prompt."""
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
