"""The scheduler as a library, for programs that are not written on trio."""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Self, TypeVar, Unpack

import anyio.from_thread
import anyio.to_thread

from schedsup.library.runtime import Duration, SchedulerRuntime
from schedsup.service.history_filters import HistoryFilters
from schedsup.service.views import RecordView, ScheduleView, StatusView
from schedsup.state.project import PathLike
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.timing import When

T = TypeVar("T")


class _Loop:
    """Trio on a thread. anyio's `start_blocking_portal` would hang the exit of a forked child."""

    def __init__(self) -> None:
        opened = Future[anyio.from_thread.BlockingPortal]()

        async def host() -> None:
            async with anyio.from_thread.BlockingPortal() as portal:
                opened.set_result(portal)
                await portal.sleep_until_stopped()

        self.pid = os.getpid()
        run = partial(anyio.run, host, backend="trio")
        self._thread = threading.Thread(target=run, name="schedsup", daemon=True)
        self._thread.start()
        self.portal = opened.result()

    def close(self) -> None:
        self.portal.call(self.portal.stop, True)
        self._thread.join()


class BackgroundScheduler:
    """A SchedulerRuntime on a thread of its own, with blocking methods.

    Use it with `with` or `async with`. While another process owns the state it stands by, so each
    process of a web server can have one, and each job still runs once.
    """

    def __init__(
        self,
        config: PathLike | None = None,
        state_dir: PathLike | None = None,
        *,
        worker_init: str | Callable[[], object] | None = None,
    ) -> None:
        self._runtime = SchedulerRuntime(config, state_dir, standby=True, worker_init=worker_init)
        self._loop: _Loop | None = None

    def _call(self, method: Callable[..., Awaitable[T]], *args: object, **kwargs: object) -> T:
        if self._loop is None:
            self._loop = _Loop()
            atexit.register(self.stop)
        if self._loop.pid != os.getpid():
            raise RuntimeError("a scheduler's thread does not survive a fork: make one after it")
        return self._loop.portal.call(partial(method, *args, **kwargs))

    def start(self) -> None:
        """Returns once the timers are armed, or it stands by."""
        try:
            self._call(self._runtime.start)
        except SchedsupError:
            with suppress(SchedsupError):  # the same error again
                self.stop()
            raise

    def stop(self, drain: Duration | None = None) -> None:
        """Admit nothing new and wait for the runs. Those left after `drain` are cancelled."""
        loop, self._loop = self._loop, None
        atexit.unregister(self.stop)
        if loop is not None and loop.pid == os.getpid():  # a fork runs the exit handlers too
            with closing(loop):
                loop.portal.call(self._runtime.stop, drain)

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

    def history(
        self, name: str | None = None, limit: int = 50, **filters: Unpack[HistoryFilters]
    ) -> list[RecordView]:
        return self._call(partial(self._runtime.history, name, limit, **filters))
