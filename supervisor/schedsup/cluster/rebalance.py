"""Keeps the schedules in force on this replica in line with its assignment, lane by lane."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator

import trio

from schedsup.cluster.assignment import Assignment
from schedsup.cluster.database import Database, retry_through_outages
from schedsup.cluster.lease_groups import LeaseGroups
from schedsup.state.catalog import Catalog
from schedsup_actors.engine import Engine
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Adopt, Define, Release, Unload
from schedsup_actors.store.leases import LeasedStore

SLICE = 1000  # schedules in one step


class Rebalancer:
    def __init__(
        self,
        engine: Engine,
        store: LeasedStore,
        database: Database,
        catalog: Catalog,
        catch_up: Callable[[], Awaitable[object]],
    ) -> None:
        self.assignment = Assignment((), engine.id)
        self.engine_id = engine.id
        self.unsettled: set[str] = set()
        self._borrowed: set[str] = set()  # held for a command, where no replica is at work
        self.boot = False
        self._engine = engine
        self._store = store
        self._database = database
        self._catalog = catalog
        self._catch_up = catch_up  # with the other replicas' edits
        self._given: dict[str, Schedule | None] = {}  # to the engine; None while it is let go
        self._lock = trio.StrictFIFOLock()
        self._known_groups = (-1, LeaseGroups((), {}))  # with the catalog's version

    @property
    def _groups(self) -> LeaseGroups:
        """An edit of one step may change the key of entries that were not edited."""
        catalog, (version, groups) = self._catalog, self._known_groups
        if version != catalog.declared_version:
            before, groups = groups.keys, LeaseGroups(catalog.graph.steps, catalog.schedules)
            self._known_groups = catalog.declared_version, groups
            if moved := {key for key, _ in before.items() ^ groups.keys.items()}:
                schedules = catalog.schedules.values()
                self.unsettled.update(s.name for s in schedules if s.lease_key in moved)
        return groups

    def key_for(self, lease_key: str) -> str:
        return self._groups.keys.get(lease_key, lease_key)

    def has(self, name: str) -> bool:
        return name in self._given and name in self._store.held

    async def settle_all(self) -> None:
        """One try at all that is unsettled. What is busy, or another's, stays unsettled."""
        async with self._lock:
            await self._forget_losses()
        for names in self._slices(self._groups.with_their_groups(self.unsettled)):
            await self.settle(names)

    def _slices(self, names: list[str]) -> Iterator[list[str]]:
        """A lane is never split, or a part of it could be left with no holder."""
        part: list[str] = []
        for lane in self._by_lane(names).values():
            part += lane
            if len(part) >= SLICE:
                yield part
                part = []
        if part:
            yield part

    def _by_lane(self, names: Iterable[str]) -> dict[str, list[str]]:
        lanes = defaultdict(list)
        for name in sorted(names):
            lanes[self._lane(name)].append(name)
        return lanes

    def _lane(self, name: str) -> str:
        schedule = self._catalog.schedules.get(name)
        if schedule is None:
            return self._store.held.get(name, "/" + name)
        return self.key_for(schedule.lease_key)

    async def _forget_losses(self) -> None:
        """One lost during its adoption is in the engine, and would fire from a stale cursor."""
        while lost := tuple(self._store.lost.popleft() for _ in range(len(self._store.lost))):
            for name in lost:
                self._given.pop(name, None)
            self.unsettled.update(lost)
            await self._engine.ask(Release(lost, only_idle=False))

    async def borrow(self, names: Collection[str]) -> None:
        names = self._groups.with_their_groups(names)
        self._borrowed.update(names)
        await self.settle(list(names))

    async def unload(self, request: Unload) -> int:
        """Stored entries that are idle, and those that have become another replica's."""
        async with self._lock:
            idle: list[str] = await self._engine.ask(request)
            for name in idle:
                self._given.pop(name, None)
            unheld = (name for name in self._catalog.loaded_entries if not self.has(name))
            names = {*idle, *(name for name in unheld if not self._wants(name, ()))}
            self.unsettled.update(idle)  # one may have been edited meanwhile, and have to stay
            gone = self._catalog.unload(names)
            self.unsettled.difference_update(gone)
            self._borrowed.difference_update(gone)
            if idle:
                await self._database.persist(self._store.release, idle)
        return len(idle)

    async def apply_edits(self, names: Iterable[str]) -> None:
        """Once this returns, the old definitions never fire here."""
        async with self._lock:
            names = self._groups.with_their_groups(names)
            await self._define([name for name in names if self.has(name)])

    async def settle(self, names: list[str]) -> None:
        async with self._lock:
            names = self._groups.with_their_groups(names)
            self.unsettled.difference_update(names)
            await self._define([name for name in names if self.has(name)])
            await self._hand_over([name for name in names if self.has(name)])
            await self._forget_losses()
            await self._take_over(names)

    def _may_keep(self, name: str) -> bool:
        in_place = name in self._catalog.schedules and self._lane(name) == self._store.held.get(
            name
        )
        return in_place and (self.assignment.is_working or name in self._borrowed)

    async def _define(self, names: list[str]) -> None:
        schedules = self._catalog.schedules
        removed = [name for name in names if name not in schedules and self._given[name]]
        kept = [schedules[name] for name in names if self._may_keep(name)]
        changed = tuple(s for s in kept if s is not self._given[s.name])
        going = [name for name in names if not self._may_keep(name)]
        if changed or removed:
            absent = frozenset(self._catalog.absent.intersection(removed))
            await self._engine.ask(Define(changed, tuple(removed), absent=absent))
            self._given.update((schedule.name, schedule) for schedule in changed)
        self._given.update(dict.fromkeys(going))
        await self._release(going, only_idle=False)

    async def _hand_over(self, names: list[str]) -> None:
        """For balance: a lane goes only while nothing runs in it."""
        foreign = (name for name in names if self._lane(name) not in self.assignment)
        await self._release(
            [name for name in foreign if name not in self._borrowed], only_idle=True
        )

    async def _release(self, names: list[str], *, only_idle: bool) -> None:
        self.unsettled.update(names)
        if names and (released := await self._engine.ask(Release(tuple(names), only_idle))):
            for name in released:
                self._given.pop(name, None)
            await self._database.persist(self._store.release, released)
            # One that has moved to another lane is taken over anew.
            self.unsettled.difference_update(n for n in released if not self._wants(n, ()))

    def _wants(self, name: str, kept_lanes: Iterable[str]) -> bool:
        lane = self._lane(name)
        is_ours = lane in self.assignment or lane in kept_lanes or name in self._borrowed
        return is_ours and name in self._catalog.schedules

    async def _take_over(self, names: list[str]) -> None:
        kept = {self._lane(name) for name in names if self.has(name) and self._may_keep(name)}
        wanted = {
            name: self._lane(name)
            for name in names
            if not self.has(name) and (self._wants(name, kept) or self._is_stray(name))
        }
        if not wanted:
            return
        got = await self._database.persist(self._store.acquire, wanted)
        self.unsettled.update(wanted.keys() - got)
        self.unsettled.difference_update(name for name in got if wanted[name] in self.assignment)
        self.unsettled.update(name for name in got if wanted[name] not in self.assignment)
        if got:
            await self._adopt(sorted(got))

    def _is_stray(self, name: str) -> bool:
        """It has no definition, and somebody has to record that."""
        is_ours = "/" + name in self.assignment or name in self._borrowed
        return is_ours and name not in self._catalog.schedules

    async def _adopt(self, names: list[str]) -> None:
        # An edit that was made before the lease was taken has not been passed on to anybody.
        await retry_through_outages(self._catch_up)
        snapshot = await self._database.persist(self._database.journal.snapshot, names)
        unknown = [name for name in names if name not in self._catalog.schedules]
        rows = (
            await self._database.persist(self._database.journal.definitions, unknown)
            if unknown
            else []
        )
        present = {row.name for row in rows}  # stored entries that are only not loaded
        absent = tuple(n for n in unknown if n not in present and n not in self._catalog.schedules)
        known = (self._catalog.schedules.get(name) for name in names if self._may_keep(name))
        schedules = tuple(filter(None, known))
        held_lanes = self._held_lanes() if any(s.job.continues for s in schedules) else frozenset()
        self._given.update(dict.fromkeys(names))
        self._given.update((schedule.name, schedule) for schedule in schedules)
        await self._engine.ask(Adopt(schedules, absent, snapshot, self.boot, held_lanes))
        await self._release([name for name in names if not self._given.get(name)], only_idle=False)

    def _held_lanes(self) -> frozenset[str]:
        """A run in one of these may end, with a new conversation, after a snapshot is read."""
        return frozenset(s.lane for name, s in self._given.items() if s and self.has(name))
