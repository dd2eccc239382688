"""The top of the supervision tree: it keeps an engine running on a state that this process owns.

log
engine, one-for-all: journal, workers, clock, schedules, admission
    workers, one-for-one: launchers, callers, Python workers
    schedules, one-for-one: an actor for each
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import trio

from schedsup.config.code import CodeEntry
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import Change, Check, Definitions, from_rows, to_rows
from schedsup.state.project import Project
from schedsup.state.protection import Protection
from schedsup_actors.clock import WallClock
from schedsup_actors.engine import Dependencies, Engine
from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import ActorCrashed, Unavailable
from schedsup_actors.model.messages import Await, Define, Request, Stop, Unload
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.pools.actor import LaunchHooks, ProcessWorkers
from schedsup_actors.pools.app_hosts import Hosts
from schedsup_actors.store import Store
from schedsup_actors.supervision import ChildSpec, RestartIntensity, children, describe_crash

T = TypeVar("T")

# Edits in one turn of admission, so that a large reload holds up no timer for long.
EDIT_SLICE = 200
MAX_NAMES_LOGGED = 20
SURVIVORS_POLL_S = 0.25


def real_dependencies(
    project: Project,
    catalog: Catalog,
    store: Store,
    log: Log,
    wall: WallClock,
    run_socket: Callable[[], str],
    *,
    warm: bool,
    app_hosts: Hosts | None = None,
) -> Dependencies:
    workers = partial(
        ProcessWorkers,
        output_dir=project.output_dir,
        limits=catalog.config.limits,
        shutdown=catalog.config.shutdown,
        log=log,
        warm=warm,
        worker_init=catalog.config.worker_init,
        hooks=LaunchHooks(Protection(project, catalog).current, run_socket, app_hosts),
    )
    return Dependencies(store, workers, wall)


class Tree:
    # Otherwise a stored entry could be read, replaced, and then put in force as it was.
    edits_exclude_loads = True
    leaves_survivors = True  # at a stop

    def __init__(self, catalog: Catalog, run_mode: RunMode, log: Log) -> None:
        self.engine: Engine | None = None
        self.stopping = trio.Event()
        self._catalog = catalog
        self._limits = catalog.config.limits
        self._run_mode = run_mode
        self._log = log
        self._in_doubt: set[str] = set()  # their edits may or may not have been committed
        self._written_during: list[set[str]] = []  # each check that is under way
        self._unloaded: trio.Event | None = None  # while the catalog may be behind the engine
        self._committing: dict[str, trio.Event] = {}  # likewise, as to these names
        self._drain_until_s = math.inf
        self._drain = trio.CancelScope()

    def stop(self, drain_s: float) -> None:
        """Admit nothing new, and cancel the runs that are left after `drain_s`."""
        self._drain_until_s = min(self._drain_until_s, trio.current_time() + drain_s)
        self._drain.deadline = self._drain_until_s
        self.stopping.set()

    def _require_engine(self) -> Engine:
        if self.engine is None:
            raise Unavailable("the scheduler is not running")
        return self.engine

    async def ask(self, request: Request) -> Any:
        return await self._require_engine().ask(request)

    async def write(self, check: Check[T], *names: str) -> T:
        """The one way to edit definitions in the state: check, commit, apply, and then answer.

        `names` are in force by the time of the answer even if the check finds nothing to write.
        """
        engine, change = await self._checked(check)
        if not (change.definitions or change.items):
            return change.answer
        catalog, rows = self._catalog, to_rows(change.definitions)
        edited = catalog.in_memory(change.definitions)
        sent = {name: catalog.compile(d) for name, d in edited.items() if d is not None}
        removed = tuple(name for name in edited if name not in sent)
        for written in (self._in_doubt, *self._written_during):
            written.update(change.definitions)
        with trio.CancelScope(shield=True):  # a client that hangs up leaves nothing half done
            with self._ahead_of_catalog(edited):
                await engine.ask(Define((*sent.values(),), removed, None, change.items, rows))
            self._in_doubt.difference_update(change.definitions)
            # Self-schedules follow their creators, and a reload may have come during the commit.
            stale = catalog.store(catalog.in_memory(change.definitions))
            await self.apply([n for n in stale if catalog.schedules.get(n) != sent.get(n)])
        return change.answer

    @contextmanager
    def _ahead_of_catalog(self, names: Collection[str]) -> Iterator[None]:
        """Meanwhile a reload must not give the engine these as the catalog still has them."""
        over = trio.Event()
        self._committing.update(dict.fromkeys(names, over))
        try:
            yield
        finally:
            self._committing = {n: e for n, e in self._committing.items() if e is not over}
            over.set()

    async def _checked(self, check: Check[T]) -> tuple[Engine, Change[T]]:
        """Again, if an edit by another source has had one of its names meanwhile."""
        while True:
            engine, written = self._require_engine(), set(self._in_doubt)
            self._written_during.append(written)
            try:
                change = await check()
            finally:
                self._written_during = [w for w in self._written_during if w is not written]
            if written.isdisjoint(change.definitions):
                return engine, change
            await trio.sleep(0.01)

    def would_hold(self, name: str, session_id: str) -> bool:
        """Whether a stored entry is this process's to run."""
        return True

    def holds(self, name: str) -> bool:
        """Whether this process has it in force."""
        return name in self._catalog.schedules

    async def not_held(self, names: Collection[str]) -> list[str]:
        """Those that no process has in force."""
        return [name for name in names if not self.holds(name)]

    async def load(self, read: Callable[[], Awaitable[Definitions]]) -> None:
        """Put stored entries in force."""
        with trio.CancelScope(shield=True):
            await self.apply(self._catalog.store(await read()))

    async def unload(self, request: Unload) -> int:
        """Returns how many stored entries the engine has let go of."""
        unloaded = self._unloaded = trio.Event()
        try:
            with trio.CancelScope(shield=True):
                names = await self.ask(request)
            self._catalog.unload(names)
        finally:
            self._unloaded = None
            unloaded.set()
        return len(names)

    async def declare(self, name: str, entry: CodeEntry | None) -> None:
        """Put an entry of the program's code in force. None removes it."""
        await self.apply(self._catalog.declare({name: entry}))

    async def apply(self, names: Sequence[str]) -> None:
        """Give the engine what the catalog has under these names. Then no older schedule fires."""
        for start in range(0, len(names), EDIT_SLICE):
            some = names[start : start + EDIT_SLICE]
            while (caught_up := self._catalog_behind(some)) is not None:
                await caught_up.wait()
            if self.engine is not None:
                await self.engine.ask(self._as_in_force(some))

    def _catalog_behind(self, names: Sequence[str]) -> trio.Event | None:
        """What to wait for, or the engine would keep what the catalog is to drop or replace."""
        if self._unloaded is not None:
            return self._unloaded
        return next((self._committing[name] for name in names if name in self._committing), None)

    def _as_in_force(self, names: Sequence[str]) -> Define:
        """From the catalog, since another edit may have come in between two slices of this one."""
        in_force = self._catalog.schedules
        return Define(
            tuple(in_force[name] for name in names if name in in_force),
            tuple(name for name in names if name not in in_force),
            absent=frozenset(self._catalog.absent.intersection(names)),
        )

    async def run(
        self,
        dependencies: Dependencies,
        on_ready: Callable[[], object],
        on_drained: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint,
    ) -> None:
        """Returns after a stop. A crash restarts the engine, through ordinary recovery."""
        intensity = RestartIntensity(restarts=3, period_s=60)
        run_mode, self._limits = self._run_mode, self._catalog.config.limits
        while True:
            try:
                async with self._started(dependencies, run_mode) as engine:
                    run_mode = run_mode.restarted()
                    await engine.ask(Await("armed"))
                    on_ready()
                    await self.stopping.wait()
                    await self._wind_down(engine, dependencies.survives)
                    await on_drained()
                return
            except ActorCrashed as crash:
                error = describe_crash(crash.__cause__ or crash)
                if not intensity.allows_another():
                    self._log.error("actor.failed", actor=crash.actor, error=error)
                    raise crash from None
                self._log.error("actor.restarted", actor=crash.actor, error=error)
            finally:
                self.engine = None

    @asynccontextmanager
    async def _started(
        self, dependencies: Dependencies, run_mode: RunMode
    ) -> AsyncIterator[Engine]:
        if doubted := set(self._in_doubt):
            rows = await dependencies.offload(dependencies.store.definitions, doubted)
            self._catalog.store(self._catalog.in_memory(from_rows(rows, doubted)))
            self._in_doubt -= doubted
        engine = self._new_engine(dependencies, run_mode)
        async with self._running(engine, self._catalog.schedules.values()):
            yield engine

    def _new_engine(self, dependencies: Dependencies, run_mode: RunMode) -> Engine:
        self.engine = Engine(dependencies, self._limits, run_mode, self._log)
        return self.engine

    @asynccontextmanager
    async def _running(
        self, engine: Engine, schedules: Collection[Schedule]
    ) -> AsyncIterator[None]:
        brake = ChildSpec("brake", partial(self._brake, engine))
        async with children([brake]), engine.running(schedules):
            yield

    async def _brake(self, engine: Engine, *, task_status: trio.TaskStatus[None]) -> None:
        """Pass a stop on at once, so that an engine that is still starting admits nothing."""
        task_status.started()
        await self.stopping.wait()
        with suppress(Unavailable):
            await engine.ask(Stop())

    async def _wind_down(self, engine: Engine, survives: Callable[[int], bool]) -> None:
        runs = await engine.ask(Stop())
        awaited = [run.schedule for run in runs[:MAX_NAMES_LOGGED]]
        self._log.info("stopping", running=len(runs), awaiting=awaited)
        with trio.CancelScope(deadline=self._drain_until_s) as self._drain:
            await engine.ask(Await("idle"))
        await engine.ask(Stop("cancel"))
        await self._await_cancelled(engine, survives)
        await engine.tidy()

    async def _await_cancelled(self, engine: Engine, survives: Callable[[int], bool]) -> None:
        """A function in a program's own process cannot be killed, so it is left to the next owner.

        Its record stays open, and so that owner holds its session, as after a crash.
        """
        patience_s = self._catalog.config.shutdown.kill_after_ms / 1000
        while True:
            with trio.move_on_after(patience_s if self.leaves_survivors else math.inf):
                await engine.ask(Await("idle"))
                return
            runs = await engine.ask(Stop())
            if all(survives(run.id) for run in runs):
                for run in runs[:MAX_NAMES_LOGGED]:
                    self._log.warning("run.left", schedule=run.schedule, ticket=run.ticket)
                return
            patience_s = SURVIVORS_POLL_S
