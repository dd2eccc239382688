"""The tree of a replica: its engine starts empty, and is given the schedules that it leases."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import trio
from msgspec import Raw, msgpack
from msgspec.structs import replace

from schedsup.cluster.config_in_force import Outline, admit
from schedsup.cluster.database import RETRY_S, Database
from schedsup.cluster.edits import Edits
from schedsup.cluster.forwarding import ForwardedCall, Forwarder, Moved
from schedsup.cluster.lease_watchdog import LeaseWatchdog
from schedsup.cluster.membership import Membership
from schedsup.cluster.rebalance import Rebalancer
from schedsup.config import Config
from schedsup.config.code import CodeEntry
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import Check, Definitions
from schedsup.state.members import working
from schedsup.state.project import Project
from schedsup.state.tree import EDIT_SLICE, Tree
from schedsup_actors.engine import Dependencies, Engine, Workers
from schedsup_actors.log import Log
from schedsup_actors.model.errors import CutOff, Outage, StoreError, Unavailable
from schedsup_actors.model.messages import Unload
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.pools.actor import ProcessWorkers
from schedsup_actors.store import leases
from schedsup_actors.store.leases import LeasedStore
from schedsup_actors.supervision import ChildSpec, children
from schedsup_actors.system.files import private_opener

T = TypeVar("T")

FIND_HOLDER_S = 15.0
LOOK_AGAIN_S = 0.05
RETIRE_S = 3.0
REFRESH = "refresh"  # a forwarded call whose arguments are the names that were edited


class Replica(Tree):
    edits_exclude_loads = False  # `Edits.load` sees to that, and an edit may wait for a holder
    leaves_survivors = False  # another replica could not tell that they still run

    def __init__(
        self, project: Project, catalog: Catalog, run_mode: RunMode, log: Log, database: Database
    ) -> None:
        complete = frozenset({"config", "resource", "self", "stored"})
        super().__init__(catalog, replace(run_mode, complete=complete), log)
        self.edits = Edits(catalog, database, self._note_edits)
        self.carry_out: Callable[[ForwardedCall], Awaitable[object]] = self.refresh
        self.on_working: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
        self._project = project
        self._database = database
        self._forwarder = Forwarder(database)
        self._member: Membership | None = None
        self._was_small: bool | None = None  # when it was last admitted; a command never is

    async def admit_at_start(self) -> None:
        if self._run_mode.timers:
            await self._admit(Outline.of(self._catalog.config, self._catalog.schedules.values()))

    async def admit_reload(self, config: Config) -> None:
        if self._was_small is not None:
            await self._admit(Outline.of(config, self._catalog.schedules.values()))

    async def declare(self, name: str, entry: CodeEntry | None) -> None:
        """Any such edit makes this config the newest. One that is in force needs no new look."""
        is_working = self._member is not None and self._member.rebalancer.assignment.is_working
        if self._was_small is not None and (self._was_small or not is_working):
            schedules = [s for s in self._catalog.schedules.values() if s.name != name]
            schedules += [entry.schedule] if entry else []
            await self._admit(Outline.of(self._catalog.config, schedules))
        await super().declare(name, entry)

    async def _admit(self, outline: Outline) -> None:
        database = self._database
        while not (outline.is_small or self.stopping.is_set()):
            with suppress(Outage):
                await database.once(admit, database.journal, outline, self._run_mode.replaces)
                break
            await trio.sleep(RETRY_S)
        self._was_small = outline.is_small

    async def run(
        self,
        dependencies: Dependencies,
        on_ready: Callable[[], object],
        on_drained: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint,
    ) -> None:
        while True:
            try:
                return await super().run(dependencies, on_ready, on_drained)
            except CutOff as error:
                self._log.error("lease.lost", error=str(error))
                if self.stopping.is_set():
                    raise
                self._run_mode = self._run_mode.restarted()

    @asynccontextmanager
    async def _started(
        self, dependencies: Dependencies, run_mode: RunMode
    ) -> AsyncIterator[Engine]:
        config, database = self._catalog.config, self._database
        await self._retire_predecessor(dependencies)
        if run_mode.boot and working(await database.persist(database.journal.members)):
            # Another config has been in force until now, however old this one's file is.
            run_mode = replace(run_mode, edited_ms=lambda name, origin: None)
        store = LeasedStore(database.journal, self._project.output_dir, config.server.run_lease_ms)
        store.output_run_bytes = config.limits.output_run_bytes
        tickets_file = self._project.state_dir / "running"
        watchdog = LeaseWatchdog(
            config.server.run_lease_ms, config.shutdown.kill_after_ms, tickets_file
        )
        store.on_running = watchdog.note_running

        async def offload(function: Callable[..., T], /, *args: Any) -> T:
            result = await database.persist(function, *args)
            watchdog.check()  # it may have been frozen since the commit
            return result

        def workers(owner: str) -> Workers:
            made = cast(ProcessWorkers, dependencies.workers(owner))
            # After a freeze, new workers would start what waited for those the watchdog ended.
            made.before_spawn = watchdog.check
            return made

        leased = replace(dependencies, store=store, offload=offload, workers=workers)
        engine = self._new_engine(leased, run_mode)
        with open(self._engine_file, "w", opener=private_opener) as file:
            file.write(f"{engine.id} {self._place}")
        rebalancer = Rebalancer(engine, store, database, self._catalog, self.edits.catch_up)
        rebalancer.boot = run_mode.boot
        member = Membership(
            engine,
            store,
            rebalancer,
            watchdog,
            database,
            self._catalog,
            self.stopping,
            dependencies.on_kept,
        )
        has_drained = False
        try:
            async with self._running(engine, ()):
                self._member = member
                async with children(
                    [
                        ChildSpec("membership", partial(member.run, self.edits, self.on_working)),
                        ChildSpec(
                            "forwarding", partial(self._forwarder.serve, engine.id, self.carry_out)
                        ),
                    ]
                ):
                    yield engine
            has_drained = True
        finally:
            self._member = None
            with trio.CancelScope(shield=True):
                await watchdog.stop(runs_are_left=not has_drained)
                with trio.move_on_after(RETIRE_S):  # or else its leases run out
                    await database.persist(leases.retire, database.journal, engine.id)

    @property
    def _engine_file(self) -> Path:
        return self._project.state_dir / "engine"

    @property
    def _place(self) -> str:
        """A copy of the folder, or one mounted elsewhere, names an engine that may still live."""
        return f"{socket.gethostname()} {self._project.state_dir.stat().st_ino}"

    async def _retire_predecessor(self, dependencies: Dependencies) -> None:
        """What last ran from this folder ran on this machine, so it need not be waited out."""
        text = self._engine_file.read_text() if self._engine_file.exists() else ""
        engine, _, place = text.partition(" ")
        before = engine if place == self._place else ""
        while True:
            with suppress(Outage):
                records = await self._database.once(self._database.journal.open_records)
                left = [r for r in records if r.in_attempt and r.engine == before]
                await dependencies.workers(before).reap(left)
                return await self._database.once(leases.retire, self._database.journal, before)
            if self.stopping.is_set():
                raise StoreError("stopped while the database could not be reached")
            await trio.sleep(RETRY_S)

    @property
    def _rebalancer(self) -> Rebalancer:
        if self._member is None:
            raise Unavailable("the scheduler is not running")
        return self._member.rebalancer

    def _note_edits(self, names: Sequence[str]) -> None:
        if self._member is not None:
            self._member.rebalancer.unsettled.update(names)

    async def apply(self, names: Sequence[str]) -> None:
        """Of this replica's config or code, which may make it the one with the newest config."""
        self._note_edits(names)
        for start in range(0, len(names), EDIT_SLICE):
            if self._member is not None:
                await self._rebalancer.apply_edits(names[start : start + EDIT_SLICE])
        if self._member is not None:
            self._member.note_new_config()

    async def write(self, check: Check[T], *names: str) -> T:
        held_here = set() if self._run_mode.timers else set(self._catalog.in_state)
        change = await self.edits.write(check)
        edited = {*names, *change.definitions}
        if not (self._run_mode.timers or self._rebalancer.assignment.engines):
            # Or their cursors would miss the edit.
            await self._rebalancer.borrow(edited & {*held_here, *self._catalog.in_state})
        await self._refresh_holders(edited)
        return change.answer

    async def _refresh_holders(self, names: set[str]) -> None:
        """Whoever holds one of these must have its edit before anybody is told that it is done."""
        deadline_s, database = trio.current_time() + FIND_HOLDER_S, self._database
        while names and (
            holders := await database.for_request(leases.holders_of, database.journal, names)
        ):
            if trio.current_time() > deadline_s:
                raise Unavailable(f"no replica answers for {min(holders)!r} just now")
            names = set(holders)
            for holder in set(holders.values()):
                held = [name for name in holders if holders[name] == holder]
                with suppress(Moved):
                    call = ForwardedCall(held[0], REFRESH, Raw(msgpack.encode(held)))
                    is_here = holder == self._rebalancer.engine_id
                    await (self.refresh(call) if is_here else self._forwarder.send(holder, call))
                    names.difference_update(held)
            await trio.sleep(LOOK_AGAIN_S if names else 0)

    async def refresh(self, call: ForwardedCall) -> None:
        await self.edits.catch_up()
        names = msgpack.decode(call.arguments) if call.method == REFRESH else [call.name]
        await self._rebalancer.apply_edits(names)

    def would_hold(self, name: str, session_id: str) -> bool:
        """A command takes what it needs where no replica is at work."""
        assignment = self._rebalancer.assignment
        session = self._catalog.sessions.by_id.get(session_id)
        is_split = session is not None and session.per_schedule and not session.concurrency
        lane = "/" + name if not session_id or is_split else session_id
        lane = self._rebalancer.key_for(lane)
        return lane in assignment if self._run_mode.timers else not assignment.engines

    async def not_held(self, names: Collection[str]) -> list[str]:
        await self._refresh_holders(set(names))  # a dead replica's leases outlive it
        holders = await self._database.for_request(leases.holders_of, self._database.journal, names)
        return [name for name in names if name not in holders]

    async def load(self, read: Callable[[], Awaitable[Definitions]]) -> None:
        rebalancer, names = self._rebalancer, await self.edits.load(read)
        rebalancer.unsettled.update(names)  # if this is cut short, the next round sees to them
        await (rebalancer.settle(names) if self._run_mode.timers else rebalancer.borrow(names))

    async def unload(self, request: Unload) -> int:
        return await self._rebalancer.unload(request)

    def holds(self, name: str) -> bool:
        return self._rebalancer.has(name)

    async def at_holder(
        self,
        name: str,
        method: str,
        arguments: tuple[object, ...],
        here: Callable[[], Awaitable[T]],
        locate: Callable[[], Awaitable[object]],
    ) -> T | Raw:
        """Call `here` if this replica holds the schedule; otherwise, get its holder's answer."""
        deadline_s, database = trio.current_time() + FIND_HOLDER_S, self._database
        while trio.current_time() < deadline_s:
            holder = (await database.for_request(leases.holders_of, database.journal, [name])).get(
                name
            )
            if holder is None:
                await locate()  # a stored entry may have been unloaded since, or be gone
            with suppress(Moved):
                if holder is None and not self._rebalancer.assignment.engines:
                    await self._rebalancer.borrow([name])
                elif holder == self._rebalancer.engine_id:
                    return await here()
                elif holder is not None:
                    call = ForwardedCall(name, method, Raw(msgpack.encode(arguments)))
                    return await self._forwarder.send(holder, call)
            await trio.sleep(LOOK_AGAIN_S)
        raise Unavailable(f"no replica answers for {name!r} just now")
