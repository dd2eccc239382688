"""Who has declared what. Of the declarations of a name, the newest is in force."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import trio

from schedsup.config.code import CodeEntry, recompile
from schedsup.runtime.declarers.link import Forget, ToDeclarer
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.tree import Tree
from schedsup_actors.model.errors import RequestError, Unavailable
from schedsup_actors.model.jobs import AppPython
from schedsup_actors.pools.app_hosts import HostedRuns
from schedsup_actors.system.marks import Marks, marks_in

REMOVALS_KEPT_NS = 60 * 10**9  # for declarers that have yet to reach this owner


class Declared(NamedTuple):
    stamp: int
    entry: CodeEntry


@dataclass(eq=False)
class Declarer:
    """A process: the owner's own, or a standby."""

    send: Callable[[ToDeclarer], None]
    entries: dict[str, Declared] = field(default_factory=dict)
    is_leaving: bool = False


class Registry:
    """Every process has one. A standby's holds only its own entries, ready for a takeover."""

    def __init__(
        self,
        project: Project,
        catalog: Catalog,
        tree: Tree,
        lock: trio.StrictFIFOLock,
        check_name: Callable[[str], Awaitable[None]],
    ) -> None:
        self.declarers: list[Declarer] = []
        self.pool: HostedRuns | None = None
        self._project = project
        self._catalog = catalog
        self._tree = tree
        self._lock = lock  # while it is held, no entry is stored
        self._check_name = check_name
        self._stamp = 0
        self._removed: dict[str, int] = {}  # with their stamps, oldest first

    @cached_property
    def marks(self) -> Marks:
        self._project.make_state_dir()
        return marks_in(self._project.state_dir)

    def is_running(self, run_id: int) -> bool:
        """Whether a function of this run is still going, in any process."""
        return self.marks.is_set("run", run_id)

    def host_of(self, schedule: str) -> Declarer | None:
        """One that is leaving still gets a run that was admitted before it said so."""
        hosts = [
            declarer
            for declarer in self.declarers
            if (found := declarer.entries.get(schedule))
            and type(found.entry.schedule.job.runner) is AppPython
        ]
        return max(hosts, key=lambda d: (not d.is_leaving, d.entries[schedule].stamp), default=None)

    def _new_stamp(self) -> int:
        self._stamp = max(time.time_ns(), self._stamp + 1)
        return self._stamp

    async def declare(self, declarer: Declarer, name: str, entry: CodeEntry) -> int:
        """Returns its stamp. Raises RequestError if another source has the name."""
        async with self._lock:
            await self._check_name(name)
            self._catalog.check_pipelines(name, entry.schedule)
            declared = declarer.entries[name] = Declared(self._new_stamp(), entry)
            with suppress(Unavailable):  # the engine is restarting, from the catalog
                await self._tree.declare(name, entry)
        return declared.stamp

    async def restore(self, declarer: Declarer, entries: dict[str, Declared]) -> None:
        """Take declarations that have their stamps from another owner."""
        async with self._lock:
            for name, declared in entries.items():
                self._stamp = max(self._stamp, declared.stamp)
                if declared.stamp < self._removed.get(name, 0):
                    declarer.send(Forget(name, self._removed[name]))
                else:
                    declarer.entries[name] = declared
            await self._settle([name for name in entries if name in declarer.entries])

    async def undeclare(self, name: str) -> None:
        async with self._lock:
            if self._catalog.get(name).origin != "code":
                raise RequestError(f"{name!r} was not declared in code", code="schedule_read_only")
            self._catalog.check_pipelines(name, None)
            stamp = self._new_stamp()
            self._removed.pop(name, None)
            self._removed[name] = stamp
            while self._removed[oldest := next(iter(self._removed))] < stamp - REMOVALS_KEPT_NS:
                del self._removed[oldest]
            for declarer in self.declarers:
                if declarer.entries.pop(name, None):
                    declarer.send(Forget(name, stamp))
            with suppress(Unavailable):
                await self._tree.declare(name, None)

    async def forget(self, declarer: Declarer, removal: Forget) -> None:
        """In a standby: follow a removal by the owner."""
        async with self._lock:
            if (found := declarer.entries.get(removal.name)) and found.stamp < removal.stamp:
                del declarer.entries[removal.name]
                await self._settle([removal.name])

    async def withdraw(self, declarer: Declarer) -> None:
        """Each of its entries falls to the newest declarer that is left, or waits for one."""
        declarer.is_leaving = True
        async with self._lock:
            await self._settle(list(declarer.entries))

    async def _settle(self, names: list[str]) -> None:
        staying = [declarer.entries for declarer in self.declarers if not declarer.is_leaving]
        catalog = self._catalog
        changes: dict[str, CodeEntry | None] = {}
        for name in names:
            found = (entries[name] for entries in staying if name in entries)
            newest = max(found, key=lambda declared: declared.stamp, default=None)
            entry = newest and recompile(newest.entry, catalog.config)
            if entry != catalog.declared.get(name):
                changes[name] = entry
        with suppress(Unavailable):
            await self._tree.apply(catalog.declare(changes, removes=False))
