"""The scheduler as a library, for programs that are not written on trio."""

import atexit
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Self, TypeVar

import anyio.from_thread
import anyio.to_thread

from schedsup.project import PathLike
from schedsup.runtime import Duration, SchedulerRuntime
from schedsup.views import RecordView, ScheduleView, StatusView
from schedsup_actors.timing import When

T = TypeVar("T")


class BackgroundScheduler:
    """A SchedulerRuntime on a thread of its own, with blocking methods.

    Use it with `with` or `async with`. While another process owns the state it stands by, so each
    process of a web server can have one, and each job still runs once.
    """

    def __init__(self, config: PathLike | None = None, state_dir: PathLike | None = None) -> None:
        self._runtime = SchedulerRuntime(config, state_dir, standby=True)
        self._stack = ExitStack()
        self._portal: anyio.from_thread.BlockingPortal | None = None

    def _open_portal(self) -> anyio.from_thread.BlockingPortal:
        if self._portal is None:
            portal = anyio.from_thread.start_blocking_portal("trio", name="schedsup")
            self._portal = self._stack.enter_context(portal)
            atexit.register(self.stop)
        return self._portal

    def _call(self, method: Callable[..., Awaitable[T]], *args: object, **kwargs: object) -> T:
        return self._open_portal().call(partial(method, *args, **kwargs))

    def start(self) -> None:
        """Returns once the timers are armed, or it stands by."""
        self._call(self._runtime.start)

    def stop(self, drain: Duration | None = None) -> None:
        """Admit nothing new and wait for the runs. Those left after `drain` are cancelled."""
        portal, self._portal = self._portal, None
        atexit.unregister(self.stop)
        with self._stack:
            if portal is not None:
                portal.call(self._runtime.stop, drain)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return await anyio.to_thread.run_sync(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.stop)

    def reload(self) -> None:
        self._call(self._runtime.reload)

    def add(self, name: str, when: str | When, **entry_keys: object) -> None:
        self._call(self._runtime.add, name, when, **entry_keys)

    def remove(self, name: str) -> None:
        self._call(self._runtime.remove, name)

    def status(self) -> StatusView:
        return self._call(self._runtime.status)

    def schedules(self, limit: int = 1000, after: str | None = None) -> list[ScheduleView]:
        return self._call(self._runtime.schedules, limit, after)

    def history(self, name: str | None = None, limit: int = 50) -> list[RecordView]:
        return self._call(self._runtime.history, name, limit)
