"""The scheduler as a library, for programs that are not written on trio."""

import atexit
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import anyio.to_thread

from schedsup.entries.keys import EntryKeys
from schedsup.entries.problems import ConfigError
from schedsup.library.access import FolderAccess
from schedsup.library.fronts import AsyncFront, Front, awaitable, blocking, is_workers_import
from schedsup.library.results import Callback, ResultThread
from schedsup.library.runtime import Duration, SchedulerRuntime
from schedsup.state.project import PathLike, Project
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.model.jobs import RunIn
from schedsup_actors.timing import When

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])
C = TypeVar("C", bound=Callback)

_STARTED_BEFORE_FORK = (
    "this scheduler was started before a fork, and runs in the parent. Here it can only store"
    " entries: pass stored=True, or call start() after the fork and not before"
)


class _ForkedRuntime(SchedulerRuntime):
    """In a child of a process that has the state open. SQLite is not safe to use there."""

    def _new_access(self, project: Project) -> FolderAccess:
        return FolderAccess(project, may_open_state=False)

    async def start(self) -> None:
        raise RuntimeError(_STARTED_BEFORE_FORK)

    async def _declare(self, *entry: object) -> None:
        raise RuntimeError(_STARTED_BEFORE_FORK)

    async def _undeclare(self, name: str) -> None:
        raise RuntimeError(_STARTED_BEFORE_FORK)


class BackgroundScheduler(Front[SchedulerRuntime]):
    """A SchedulerRuntime on a thread of its own, with blocking methods.

    Use it with `with` or `async with`. While another process owns the state it stands by, so each
    process of a web server can have one, and each job still runs once.
    """

    def __init__(
        self,
        config: PathLike | None = None,
        state_dir: PathLike | None = None,
        *,
        run_in: RunIn | None = None,
        worker_init: str | Callable[[], object] | None = None,
    ) -> None:
        super().__init__()
        self._project = Project.at(config, state_dir).with_worker_init(worker_init)
        self._run_in = run_in
        self._runtime_type = SchedulerRuntime
        self._is_started = False
        self._deferred: list[Callable[[SchedulerRuntime], Awaitable[None]]] = []  # until `start`
        self._callbacks: list[Callback] = []
        self._results: ResultThread | None = None
        if not is_workers_import():  # where a relative path may mean another file
            self._core = self._new_core()

    def _new_core(self) -> SchedulerRuntime:
        core = self._runtime_type(self._project, standby=True, run_in=self._run_in)
        core._is_on_programs_loop = False
        return core

    def _after_fork(self) -> None:
        if self._is_started:
            self._runtime_type, self._deferred = _ForkedRuntime, []
        elif (parent := self._core) is not None:
            self._deferred.insert(0, lambda runtime: runtime._inherit(parent))
        self._is_started, self._results = False, None
        super()._after_fork()

    def _submit(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        if method == "add":
            self._note_loop()
        return super()._submit(method, args, kwargs)

    def _note_loop(self) -> None:
        """Async jobs with `run_in="app"` go to the event loop of the calling thread, if any."""
        if not is_workers_import():
            with self._lock:
                self._core = self._core or self._new_core()
                self._core._use_current_loop()

    @property
    def aio(self) -> "AsyncScheduler":
        """The same methods, to be awaited under asyncio."""
        return AsyncScheduler(self)

    def start(self) -> None:
        """Returns once the timers are armed, or it stands by."""
        if is_workers_import():
            return
        self._note_loop()
        with self._lock:
            deferred, self._deferred = self._deferred, []
            self._is_started = True
            self._pass_results_on()
        atexit.register(self.stop)

        async def start(runtime: SchedulerRuntime) -> None:
            for step in deferred:
                await step(runtime)
            await runtime.start()

        try:
            self._run(start).result()
        except (SchedsupError, ConfigError):
            with suppress(SchedsupError):  # the same error again
                self.stop()
            raise

    def stop(self, drain: Duration | None = None) -> None:
        """Admit nothing new and wait for the runs. Those left after `drain` are cancelled."""
        atexit.unregister(self.stop)
        try:
            if self._is_started and self._core is not None:
                self._core._release_loop()
                self._run(lambda runtime: runtime.stop(drain)).result()
        finally:
            results, self._results, self._is_started = self._results, None, False
            if results is not None:
                results.close()
            self._close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.aio.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aio.stop()

    reload = blocking(SchedulerRuntime.reload)

    def job(
        self,
        when: str | Sequence[str] | When | datetime | None = None,
        *,
        name: str | None = None,
        stored: bool | None = None,
        **keys: Unpack[EntryKeys],
    ) -> Callable[[F], F]:
        """Add the function as an entry named `module.function`: at `start`, or now if started."""

        def decorate(function: F) -> F:
            async def add(runtime: SchedulerRuntime) -> None:
                given: EntryKeys = {**keys, "python": function}
                await runtime.add(name or job_name(function), when, stored=stored, **given)

            with self._lock:
                if not self._is_started:
                    self._deferred.append(add)
                    return function
            _bind(function)
            self._run(add).result()
            return function

        return decorate

    def on_result(self, callback: C) -> C:
        """Call it with the record of each run that ends, on a thread of its own."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("on_result takes a function that is not async: it runs on a thread")
        with self._lock:
            self._callbacks.append(callback)
            self._pass_results_on()
        return callback

    def _pass_results_on(self) -> None:
        if self._is_started and self._callbacks and self._results is None:
            results = self._results = ResultThread(self._callbacks)
            self._run(lambda runtime: runtime._on_result(results.put))


class AsyncScheduler(AsyncFront):
    _front: BackgroundScheduler

    async def start(self) -> None:
        self._front._note_loop()
        await anyio.to_thread.run_sync(self._front.start)

    async def stop(self, drain: Duration | None = None) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._front.stop, drain)

    reload = awaitable(SchedulerRuntime.reload)


def job_name(function: Callable[..., object]) -> str:
    """The same whether its module is imported or run as the program."""
    if (module := function.__module__) in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "")).stem
    name = f"{module}.{function.__qualname__}".replace(".<locals>", "")
    return re.sub(r"[^A-Za-z0-9._:-]", "-", name).lstrip("._:-")


def _bind(function: Callable[..., object]) -> None:
    """A decorator runs before `def` binds the name, by which a worker is to find the function."""
    if function.__qualname__.isidentifier():
        setattr(sys.modules[function.__module__], function.__qualname__, function)
