"""Membership of a replica: heartbeats that renew its leases, and tracking of the others."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import trio

from schedsup.cluster.assignment import Assignment, config_digest
from schedsup.cluster.config_in_force import Outline, put_in_force
from schedsup.cluster.database import Database, retry_through_outages
from schedsup.cluster.edits import Edits
from schedsup.cluster.lease_watchdog import LeaseWatchdog
from schedsup.cluster.rebalance import Rebalancer
from schedsup.state.catalog import Catalog
from schedsup.state.members import has_entries, working
from schedsup_actors.engine import Engine
from schedsup_actors.model.errors import Outage, Unavailable
from schedsup_actors.model.messages import Keep
from schedsup_actors.model.records import Item, Member, Role
from schedsup_actors.policy.alert_rules import OUTBOX, engine_of
from schedsup_actors.store import leases
from schedsup_actors.store.leases import Heartbeat, LeasedStore
from schedsup_actors.system.threads import in_thread

HEARTBEAT_S = 1.0
MIN_GAP_S = 0.02
# After an outage every lease looks old, so the others get this long to renew theirs.
GRACE_S = 3.0
UPLOAD_S = 1.0
SWEEP_S = 60.0

_ANY_COMMIT = Keep((Item("probe", "lease", None),))


class Membership:
    def __init__(
        self,
        engine: Engine,
        store: LeasedStore,
        rebalancer: Rebalancer,
        watchdog: LeaseWatchdog,
        database: Database,
        catalog: Catalog,
        stopping: trio.Event,
        post: Callable[[Sequence[Item]], None],
    ) -> None:
        self.rebalancer = rebalancer
        self._engine = engine
        self._store = store
        self._watchdog = watchdog
        self._database = database
        self._catalog = catalog
        self._stopping = stopping
        self._post = post
        self._digest: str | None = None
        self._registered: set[str] = set()
        self._configs: dict[str, str] = {}  # of the live engines, as last seen
        self._has_had_entries = False
        self._has_met_entries = False  # in any live replica's config
        self._alerts_taken_from: set[str] = set()
        self._may_have_lost = False
        self._pause = trio.CancelScope()

    def note_new_config(self) -> None:
        self._digest = None
        self._pause.cancel()

    async def run(
        self,
        edits: Edits,
        on_working: Callable[[], Awaitable[None]],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        await retry_through_outages(self._send_heartbeat)
        async with trio.open_nursery() as nursery:
            for task in (
                self._keep_sending_heartbeats,
                self._watchdog.watch,
                self._database.listen,
            ):
                nursery.start_soon(task)
            nursery.start_soon(self._keep_outputs)
            nursery.start_soon(self._announce_stop)
            await retry_through_outages(lambda: self._follow(edits, on_working))
            self.rebalancer.boot = False
            task_status.started()
            while True:
                notified = self._database.notified
                with suppress(Unavailable):
                    await self._follow(edits, on_working)
                await self._database.wait_for_notification(notified, HEARTBEAT_S)
                await trio.sleep(MIN_GAP_S)

    async def _announce_stop(self) -> None:
        await self._stopping.wait()
        self._pause.cancel()

    def _heartbeat(self) -> Heartbeat:
        catalog, engine = self._catalog, self._engine
        if self._digest is None:
            in_code = (s for s in catalog.schedules.values() if s.origin == "code")
            self._digest = config_digest(catalog.config, in_code)
        role: Role = "draining" if self._stopping.is_set() else "active"
        return Heartbeat(self._digest, role if engine.has_timers else "guest", engine.next_wake_ms)

    async def _send_heartbeat(self) -> None:
        database, asked_s = self._database, time.monotonic()
        self._may_have_lost |= not await database.once(
            self._store.send_heartbeat, self._heartbeat()
        )
        self._watchdog.renew(self._engine.id, asked_s)
        if database.up_since_s and trio.current_time() > database.up_since_s + GRACE_S:
            await database.once(leases.fence_silent_replicas, database.journal)

    async def _keep_sending_heartbeats(self) -> None:
        while True:
            with self._pause:
                await trio.sleep(HEARTBEAT_S)
            self._pause = trio.CancelScope()
            with suppress(Outage):
                await self._send_heartbeat()
            await trio.sleep(MIN_GAP_S)

    async def _follow(self, edits: Edits, on_working: Callable[[], Awaitable[None]]) -> None:
        database, rebalancer = self._database, self.rebalancer
        if self._may_have_lost:
            self._may_have_lost = False
            await self._engine.ask(_ANY_COMMIT)  # which finds what is lost
        members = await database.once(database.journal.members)
        await edits.catch_up()
        filled = {m.engine for m in members if m.is_live and m.role == "active" and has_entries(m)}
        self._has_had_entries |= self._engine.id in filled
        self._has_met_entries |= bool(filled)
        engines, registered = working(members), {member.engine for member in members}
        if engines != rebalancer.assignment.engines or registered != self._registered:
            assignment = Assignment(engines, self._engine.id)
            if assignment.is_working:
                # Some may have no definition any more. An empty config that only covers for
                # another does not record that, or the other would not catch up when it is back.
                if self._has_had_entries or not self._has_met_entries:
                    present = await database.once(leases.present_names, database.journal)
                    rebalancer.unsettled.update(present)
                await self._take_over_alerts(registered)
                if not rebalancer.assignment.is_working:
                    await on_working()
            rebalancer.assignment, self._registered = assignment, registered
            rebalancer.unsettled.update(self._catalog.schedules, self._store.held.copy())
        await rebalancer.settle_all()
        await self._note_configs(members)

    async def _note_configs(self, members: Sequence[Member]) -> None:
        catalog, database = self._catalog, self._database
        configs = {m.engine: m.config for m in members if m.is_live and m.role == "active"}
        if configs != self._configs and self.rebalancer.assignment.is_working:
            outline = Outline.of(catalog.config, catalog.schedules.values())
            await database.once(put_in_force, database.journal, outline)
        self._configs = configs

    async def _take_over_alerts(self, registered: set[str]) -> None:
        """An alert has one sender: the engine that made it, and then the one that took it over."""
        database = self._database
        pending = partial(database.once, database.journal.items, OUTBOX, 0)
        if gone := set(map(engine_of, await pending())) - registered - self._alerts_taken_from:
            gained = (
                await database.once(self._store.take_over_alerts, gone) - self._alerts_taken_from
            )
            # Read again, since an earlier sender may have delivered some meanwhile.
            self._post([alert for alert in await pending() if engine_of(alert) in gained])
            self._alerts_taken_from |= gained

    async def _keep_outputs(self) -> None:
        database, limits = self._database, self._catalog.config.limits
        swept_s = trio.current_time()
        while True:
            await trio.sleep(UPLOAD_S)
            with suppress(Outage):
                # Not through `once`: with nothing to upload, it would end an outage in the log.
                await in_thread(self._store.upload_outputs, abandon_on_cancel=True)
                if trio.current_time() > swept_s + SWEEP_S:
                    sweep, swept_s = database.journal.sweep_shared, trio.current_time()
                    await database.once(sweep, self._engine.expired_ms(), limits.output_total_bytes)
