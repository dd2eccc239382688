"""Keeps the self-schedules, under a running engine."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import trio
from msgspec import msgpack

from schedsup.entries import self_schedules
from schedsup.entries.self_schedules import SelfSchedule
from schedsup.service.views import SelfScheduleRequest
from schedsup.state.catalog import Catalog
from schedsup.state.reading import Reading
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError, Unavailable, unknown_schedule
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.messages import Define, Identify
from schedsup_actors.model.records import Item
from schedsup_actors.policy.budgets import DAY_MS
from schedsup_actors.policy.missed import series_of
from schedsup_actors.store import Reader

CLEAR_PERIOD_S = 10.0

STORED = "self"
_CREATED = "created in "  # and the lane: one item for each creation, which expires in a day


def load_wakes(catalog: Catalog, reader: Reader) -> None:
    items = reader.items(STORED, 0)
    stored = {item.key: msgpack.decode(item.body or b"", type=SelfSchedule) for item in items}
    gone, catalog.wakes = catalog.wakes.keys() - stored, stored
    catalog.apply([catalog.wake_schedule(wake) for wake in stored.values()], gone)


class SelfSchedules:
    def __init__(self, catalog: Catalog, tree: Tree, reading: Reading, wall: WallClock) -> None:
        self._catalog = catalog
        self._tree = tree
        self._reading = reading
        self._wall = wall
        self._lock = trio.Lock()  # so that racing calls cannot pass a cap together

    async def _caller(self, token: str) -> Schedule:
        caller: Schedule = await self._tree.ask(Identify(Secret(token)))
        return caller

    async def create(self, token: str, wish: SelfScheduleRequest) -> tuple[str, list[str]]:
        """Returns its full name, and how it was narrowed."""
        return await self._tree.exclusively(partial(self._create, token, wish))

    async def _create(self, token: str, wish: SelfScheduleRequest) -> tuple[str, list[str]]:
        async with self._lock:
            caller, now_ms = await self._caller(token), int(self._wall())
            stored, narrowed = self_schedules.grant(wish, caller, now_ms)
            if self._catalog.wakes.get(stored.name, stored).lane != stored.lane:
                raise RequestError("another session has that name", code="schedule_exists")
            kind = _CREATED + caller.lane
            created = await self._reading.read(lambda reader: reader.items(kind, now_ms))
            self_schedules.check_caps(stored.name, await self._pending(caller), len(created))
            tally = Item(kind, secrets.token_hex(8), b"", now_ms + DAY_MS)
            await self._apply([stored], [], tally)
        return stored.name, narrowed

    async def pending(self, token: str) -> list[str]:
        return await self._pending(await self._caller(token))

    async def _pending(self, caller: Schedule) -> list[str]:
        names = sorted(w.name for w in self._catalog.wakes.values() if w.lane == caller.lane)
        schedules = [self._catalog.schedules[name] for name in names]
        return await self._reading.read(lambda reader: _unfinished(reader, schedules))

    async def cancel(self, token: str, name: str) -> None:
        caller = await self._caller(token)
        name = self_schedules.full_name(caller, name)
        if name not in self._catalog.wakes or self._catalog.wakes[name].lane != caller.lane:
            raise unknown_schedule(name)
        await self.remove(name)

    async def remove(self, name: str) -> None:
        await self._tree.exclusively(partial(self._remove, name))

    async def _remove(self, name: str) -> None:
        async with self._lock:
            await self._apply([], [name])

    async def clear_finished(self) -> None:
        if self._catalog.wakes:
            await self._tree.exclusively(self._clear_finished)

    async def _clear_finished(self) -> None:
        async with self._lock:
            schedules = [self._catalog.schedules[name] for name in self._catalog.wakes]
            keep = set(await self._reading.read(lambda reader: _unfinished(reader, schedules)))
            if finished := [s.name for s in schedules if s.name not in keep]:
                await self._apply([], finished)

    async def keep_clearing(self) -> None:
        while True:
            await trio.sleep(CLEAR_PERIOD_S)
            with suppress(Unavailable):
                await self.clear_finished()

    async def resume(self) -> None:
        """After a restart of the engine, the journal may hold an edit that was never answered."""
        async with self._lock:
            before = set(self._catalog.wakes)
            self._reading.read_now(lambda reader: load_wakes(self._catalog, reader))
            schedules = [self._catalog.schedules[name] for name in self._catalog.wakes]
            await self._tree.edit(schedules, list(before - self._catalog.wakes.keys()))

    async def _apply(self, stored: list[SelfSchedule], removed: list[str], *more: Item) -> None:
        catalog = self._catalog
        schedules = tuple(map(catalog.wake_schedule, stored))
        items = [Item(STORED, wake.name, msgpack.encode(wake)) for wake in stored]
        items += [Item(STORED, name, None) for name in removed]
        with trio.CancelScope(shield=True):
            await self._tree.ask(Define(schedules, tuple(removed), None, (*items, *more)))
        catalog.apply(schedules, removed)
        catalog.wakes |= {wake.name: wake for wake in stored}
        for name in removed:
            catalog.wakes.pop(name, None)


def _unfinished(reader: Reader, schedules: Iterable[Schedule]) -> list[str]:
    """Those with an occurrence still to be decided, or one that waits."""
    by_name = {schedule.name: schedule for schedule in schedules}
    cursors = reader.cursors(by_name)

    def is_unfinished(name: str) -> bool:
        cursor = cursors.get(name)
        if cursor is None or series_of(by_name[name], cursor).after(cursor.floor_ms) is not None:
            return True
        return any(record.disposition == "queued" for record in reader.open_records(name))

    return list(filter(is_unfinished, by_name))
