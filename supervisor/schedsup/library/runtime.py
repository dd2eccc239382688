"""The scheduler as a library, under trio."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar, Unpack, get_args

import trio
from msgspec.structs import replace

from schedsup.config import declare_entry
from schedsup.config.code import CodeEntry, recompile
from schedsup.entries.keys import EntryKeys
from schedsup.entries.problems import Invalid
from schedsup.library.access import Access, FolderAccess, Kind, Request
from schedsup.library.operations import Operations
from schedsup.library.storing import Timing, Unstorable, read_timing, refusal, to_stored
from schedsup.runtime.logs import library_sink
from schedsup.runtime.owner import Owner
from schedsup.service.views import RecordView, StatusView
from schedsup.state.project import PathLike, Project
from schedsup_actors.channels import Reply
from schedsup_actors.clock import system_clock
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.model.jobs import RunIn
from schedsup_actors.policy.graph import reachable
from schedsup_actors.supervision import describe_crash
from schedsup_actors.timing import DAY_MS, At, When, format_instant, parse_duration, series_in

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
        config: PathLike | Project | None = None,
        state_dir: PathLike | None = None,
        *,
        standby: bool = False,
        run_in: RunIn | None = None,
        worker_init: str | Callable[[], object] | None = None,
    ) -> None:
        if run_in not in (None, *get_args(RunIn)):
            raise ValueError(f"run_in must be one of {', '.join(get_args(RunIn))}")
        project = config if isinstance(config, Project) else Project.at(config, state_dir)
        project = project.with_worker_init(worker_init)
        self._sink = library_sink()
        self._owner = Owner(project, project.load(), self._sink, standby=standby)
        self._run_in = run_in
        self._is_on_programs_loop = True
        self._declared: dict[str, CodeEntry] = {}  # by this process
        self._ended: Reply[None] | None = None
        self._context: AbstractAsyncContextManager[None] | None = None
        super().__init__(self._new_access(project))

    def _new_access(self, project: Project) -> Access:
        return _OwnAccess(project, self._owner, self._is_running)

    def _is_running(self) -> bool:
        return self._ended is not None and not self._owner.ended.is_set()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        if self._ended is not None:
            raise RuntimeError("a SchedulerRuntime runs only once: make another")
        self._ended = ended = Reply[None]()
        if self._is_on_programs_loop:
            self._use_current_loop()
        try:
            async with self._owner.running():
                yield
        except SchedsupError as error:
            ended.fail(error)
            raise
        finally:
            await self._disconnect()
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
                if started.has_started:  # so nobody waits to hear of it
                    self._log_failure(error)
                started.fail(error)

        trio.lowlevel.spawn_system_task(run, name="schedsup")
        await started.wait()

    def _log_failure(self, error: Exception) -> None:
        fields = {
            "timestamp": format_instant(int(system_clock())),
            "error": str(error) if isinstance(error, SchedsupError) else describe_crash(error),
            "hint": "this process runs no more jobs until it starts a scheduler again",
        }
        self._sink("error", "scheduler.failed", fields)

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

    async def add(
        self,
        name: str,
        when: str | Sequence[str] | When | datetime | None = None,
        *,
        stored: bool | None = None,
        **keys: Unpack[EntryKeys],
    ) -> None:
        """Create or replace an entry. A one-shot is stored, and any other is only declared.

        `stored` chooses otherwise. A stored entry is on disk when this returns.
        """
        if self._run_in and keys.get("python") and not keys.get("run_in"):
            keys["run_in"] = self._run_in
        if when is None and not stored:  # a step, or else the compiler asks for `when`
            return await self._declare(name, None, keys)
        timing = read_timing(name, when, int(system_clock()))
        if not (isinstance(timing.when, At) if stored is None else stored):
            return await self._declare(name, timing.when, keys)
        may_declare = stored is None and timing.is_at
        try:
            entry = to_stored(name, timing, keys)
        except Unstorable as fault:
            if not may_declare:
                fix = f"{fault.fix}; or pass stored=False, and it ends with this process"
                raise refusal(name, fault.key, Invalid(fault.message, fix)) from None
            await self._declare(name, timing.when, keys)
            return self._warn_not_stored(name, fault)
        if may_declare and self._is_long_past(name, timing, keys) and not await self._has(name):
            # A declared entry keeps its cursor, so a program that adds this at each start never
            # runs it again, even once its history is gone.
            return await self._declare(name, timing.when, keys)
        return await self._store(entry)

    def _is_long_past(self, name: str, timing: Timing, keys: Mapping[str, object]) -> bool:
        when, before_ms = timing.when, int(system_clock()) - LONG_PAST_MS
        if not isinstance(when, At) or when.ms > before_ms + (DAY_MS if when.local else 0):
            return False
        found = declare_entry(self._owner.catalog.config, name, when, keys).schedule
        return series_in(None, when, found.timezone, found.dst, 0).before(before_ms) is not None

    async def _has(self, name: str) -> bool:
        """Whether a stored entry has this name."""
        first = await self._access.call("read", lambda s: s.entries(name[:128], limit=1))
        return any(entry["name"] == name for entry in first)

    def _warn_not_stored(self, name: str, fault: Unstorable) -> None:
        fields = {
            "timestamp": format_instant(int(system_clock())),
            "schedule": name,
            "error": f"{fault.key} {fault.message}, so the entry ends with this process",
            "hint": f"{fault.fix}; or pass stored=False",
        }
        self._sink("warning", "entry.not_stored", fields)

    async def _store(self, entry: dict[str, Any]) -> None:
        name = entry["name"]
        try:
            await super()._store(entry)
        except RequestError as error:
            if error.code != "schedule_exists":
                raise
            try:
                await self._undeclare(name)
            except RequestError:  # neither declared nor stored, so not for `add` to replace
                raise error from None
            await super()._store(entry)
        if name in self._declared:  # and no owner had been told of it yet
            with suppress(RequestError):
                await self._undeclare(name)

    async def _declare(self, name: str, when: When | None, keys: Mapping[str, object]) -> None:
        entry = declare_entry(self._owner.catalog.config, name, when, keys)
        try:
            await self._owner.declare(name, entry)
        except RequestError as error:
            if error.code != "schedule_exists" or not await self._has(name):
                raise
            with suppress(RequestError):  # another process may be doing the same
                await super()._remove(name)
            await self._owner.declare(name, entry)
        self._declared[name] = entry

    async def _undeclare(self, name: str) -> None:
        entry = self._declared.pop(name, None)
        try:
            await self._owner.undeclare(name)
        except RequestError as error:
            if entry is not None and error.code == "pipeline_invalid":
                self._declared[name] = entry
            raise

    async def _remove(self, name: str) -> None:
        is_stored = name not in self._declared and await self._has(name)
        await (super()._remove(name) if is_stored else self._undeclare(name))

    async def status(self) -> StatusView:
        """The owner's. Only `supervisor` speaks of this process, if it stands by."""
        status = await super().status()
        stands_by = self._owner.monitor.state == "standby"
        return replace(status, supervisor="standby") if stands_by else status

    # For BackgroundScheduler.

    async def _inherit(self, parent: "SchedulerRuntime") -> None:
        """Declare what was declared before a fork, unless this process has done so since."""
        declared = parent._declared

        def upstreams(name: str) -> tuple[str, ...]:
            return declared[name].schedule.upstreams if name in declared else ()

        for name in sorted(declared, key=lambda name: len(reachable([name], upstreams))):
            entry = declared[name]
            if name not in self._declared and not await self._has(name):
                self._declared[name] = recompile(entry, self._owner.catalog.config)
                await self._owner.declare(name, self._declared[name])

    async def _on_result(self, callback: Callable[[RecordView], None]) -> None:
        self._owner.on_result(callback)

    def _use_current_loop(self) -> None:
        self._owner.app.use_current_loop()

    def _release_loop(self) -> None:
        self._owner.app.release_loop()


class _Started(Reply[None]):
    has_started = False

    def started(self, value: None = None) -> None:
        self.has_started = True
        self.give(None)


def _to_ms(duration: Duration) -> int:
    if isinstance(duration, str):
        return parse_duration(duration)
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return int(seconds * 1000)
