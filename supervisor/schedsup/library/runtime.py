"""The scheduler as a library, under trio."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from typing import Any, Self, TypeVar, Unpack

import trio

from schedsup.config import declare_entry
from schedsup.library.access import FolderAccess, Kind, Request
from schedsup.library.operations import Operations
from schedsup.runtime.logs import library_sink
from schedsup.runtime.owner import Owner
from schedsup.service.views import RecordView, StatusView
from schedsup.state.project import PathLike, Project
from schedsup_actors.channels import Reply
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.timing import When, parse_duration

T = TypeVar("T")
Duration = str | float | timedelta


LONG_PAST_MS = 60_000


class _OwnAccess(FolderAccess):
    """This process's service while it owns the state, and otherwise that of the one that does."""

    def __init__(self, project: Project, owner: Owner, is_running: Callable[[], bool]) -> None:
        super().__init__(project)
        self._owner = owner
        self._is_running = is_running

    async def _attempt(self, kind: Kind, request: Request[T]) -> T:
        owner = self._owner
        if owner.tree.engine is not None and owner.monitor.state in ("running", "stopping"):
            return await request(owner.service)
        return await super()._attempt(kind, request)

    async def _without_owner(self, kind: Kind, request: Request[T]) -> T:
        if kind == "read":
            return await request(self._owner.service)
        if self._is_running():  # so it is about to take over
            raise self._no_answer()
        return await super()._without_owner(kind, request)


class SchedulerRuntime(Operations):
    """Runs a config's entries, and those added in code, until it is stopped.

    Use it with `async with`, in a nursery with `await nursery.start(runtime.run)`, or with
    `start` and `stop`. It runs once, and installs no signal handlers. With `standby`, it waits
    while another process owns the state; without, that is an error.
    """

    def __init__(
        self,
        config: PathLike | None = None,
        state_dir: PathLike | None = None,
        *,
        standby: bool = False,
        worker_init: str | Callable[[], object] | None = None,
    ) -> None:
        project = Project.at(config, state_dir).with_worker_init(worker_init)
        self._owner = Owner(project, project.load(), library_sink(), standby=standby)
        self._ended: Reply[None] | None = None
        self._context: AbstractAsyncContextManager[None] | None = None

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        if self._ended is not None:
            raise RuntimeError("a SchedulerRuntime runs only once: make another")
        self._ended = ended = Reply[None]()
        try:
            async with self._owner.running():
                yield
        except SchedsupError as error:
            ended.fail(error)
            raise
        finally:
            ended.give(None)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Run until `stop`. To cancel this cancels the runs too."""
        async with self._running():
            task_status.started()
            await self._owner.tree.stopping.wait()

    async def start(self) -> None:
        """Run in the background. Returns once the timers are armed; `stop` raises a later error."""
        started = _Started()

        async def run() -> None:
            try:
                await self.run(task_status=started)
            except Exception as error:
                started.fail(error)

        trio.lowlevel.spawn_system_task(run, name="schedsup")
        await started.wait()

    async def stop(self, drain: Duration | None = None) -> None:
        """Admit nothing new and wait for the runs. Those left after `drain` are cancelled."""
        if self._ended is not None:
            self._owner.stop(None if drain is None else _to_ms(drain))
            await (self._owner.ended if self._context else self._ended).wait()

    async def __aenter__(self) -> Self:
        self._context = self._running()
        await self._context.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        assert self._context is not None
        return await self._context.__aexit__(*exception)

    async def reload(self) -> None:
        """Read the config again and apply the difference. A bad one raises ConfigError."""
        await self._owner.reload()

    async def add(self, name: str, when: str | When, **entry_keys: object) -> None:
        """Declare an entry, or replace one. Its cursor and history persist by its name."""
        entry = declare_entry(self._owner.catalog.config, name, when, entry_keys)
        await self._owner.declare(name, entry)

    async def remove(self, name: str) -> None:
        """Take away an entry that was declared in code. A run in progress goes on."""
        if self._owner.catalog.get(name).origin != "code":
            raise RequestError(f"{name!r} was not declared in code", code="schedule_read_only")
        await self._owner.tree.declare(name, None)

    async def status(self) -> StatusView:
        return await self._owner.service.status()

    async def schedules(self, limit: int = 1000, after: str | None = None) -> list[ScheduleView]:
        """A page of schedules, by name, each with its next run and its latest record."""
        return await self._owner.service.timetable(limit, after)

    async def history(
        self, name: str | None = None, limit: int = 50, **filters: Unpack[HistoryFilters]
    ) -> list[RecordView]:
        """Decisions, newest first. `name` may be a glob."""
        return await self._owner.service.history(name, limit, **as_arguments(filters))


class _Started(Reply[None]):
    def started(self, value: None = None) -> None:
        self.give(None)


def _to_ms(duration: Duration) -> int:
    if isinstance(duration, str):
        return parse_duration(duration)
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return int(seconds * 1000)
