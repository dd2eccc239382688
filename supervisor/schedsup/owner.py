"""The life of the process that owns a state folder: lock it, run the tree, reload, stop."""

import math
import os
from collections.abc import Callable
from contextlib import closing

import trio

from schedsup.catalog import Catalog, difference
from schedsup.config import Config, ConfigError
from schedsup.errors import RequestError
from schedsup.local import LocalService
from schedsup.ownership import Ownership, ownership
from schedsup.project import Project
from schedsup.tree import Tree, real_world
from schedsup_actors.clock import WallClock, system_clock
from schedsup_actors.log import Log, Sink
from schedsup_actors.policy.gate import Stance
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.supervision import ChildSpec, children


class Owner:
    def __init__(
        self,
        project: Project,
        config: Config,
        sink: Sink,
        *,
        standby: bool = False,
        wall: WallClock = system_clock,
    ) -> None:
        self.catalog = Catalog(config)
        self.log = Log(sink, wall)
        self.tree = Tree(self.catalog, Stance(), self.log)
        self.service = LocalService(project, lambda: self.catalog, wall, self.tree)
        self._project = project
        self._standby = standby
        self._wall = wall
        self._waiting = trio.CancelScope()
        self._reloading = trio.Lock()

    def stop(self, drain_ms: int | None = None) -> None:
        """Let runs finish, for no longer than `drain_ms` or else the config's `drain`."""
        drain_ms = self.catalog.config.shutdown.drain_ms if drain_ms is None else drain_ms
        self.tree.stop(math.inf if drain_ms is None else drain_ms / 1000)
        self._waiting.cancel()

    async def run(self, on_started: Callable[[], object]) -> None:
        """`on_started` is called when timers are armed, or when it begins to stand by."""
        async with children([ChildSpec("log", self.log.run)]):
            with ownership(self._project) as locks:
                with self._waiting:
                    await self._acquire(locks, on_started)
                if not self.tree.stopping.is_set():
                    await self._serve(on_started)
            self.log.info("stopped")

    async def _acquire(self, locks: Ownership, on_started: Callable[[], object]) -> None:
        if not locks.try_as_daemon():
            if not self._standby:
                raise locks.refusal()
            self.log.info("standby", state_dir=str(self._project.state_dir))
            on_started()
            await locks.wait_as_daemon()
        await locks.wait_as_owner()

    async def _serve(self, on_started: Callable[[], object]) -> None:
        def on_ready() -> None:
            on_started()
            self.log.info(
                "ready",
                schedules=len(self.catalog.schedules),
                state_dir=str(self._project.state_dir),
                pid=os.getpid(),
            )

        store = await trio.to_thread.run_sync(SqliteJournal.open, self._project.journal_path)
        with closing(store):
            world = real_world(self._project, self.catalog, store, self.log, self._wall, warm=True)
            await self.tree.run(world, on_ready)

    async def reload(self) -> None:
        """Apply what has changed in the config. A bad one raises, and changes nothing."""
        async with self._reloading:
            old = self.catalog.config
            try:
                new = await trio.to_thread.run_sync(self._project.load)
                changed, removed = await trio.to_thread.run_sync(difference, old, new)
                for schedule in changed:
                    self.catalog.check_name_is_free(schedule)
            except (ConfigError, RequestError) as error:
                self.log.error("config.rejected", error=str(error))
                raise
            self.catalog.config = new
            await self.tree.edit(changed, removed)
            added = sum(schedule.name not in old.schedules for schedule in changed)
            self.log.info(
                "config.reloaded", added=added, changed=len(changed) - added, removed=len(removed)
            )
