"""Creates, lists and removes the schedules that runs make with `schedule_self`."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import trio

from schedsup.entries import self_schedules
from schedsup.entries.requests import SelfScheduleRequest
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import Change, Check
from schedsup.state.reading import Reading
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError, Unavailable, unknown_schedule
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.messages import Identify
from schedsup_actors.model.records import Item
from schedsup_actors.policy.planning import series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import DAY_MS

T = TypeVar("T")

CLEAR_PERIOD_S = 10.0

_CREATED = "created in "  # and the lane: one item for each creation, which expires in a day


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

    async def create(self, token: str, request: SelfScheduleRequest) -> tuple[str, list[str]]:
        """Returns its full name, and how it was narrowed."""

        async def check() -> Change[tuple[str, list[str]]]:
            caller, now_ms = await self._caller(token), int(self._wall())
            new, narrowed = self_schedules.grant(request, caller, now_ms)
            if self._catalog.self_schedules.get(new.name, new).lane != new.lane:
                raise RequestError("another session has that name", code="schedule_exists")
            kind = _CREATED + caller.lane
            created = await self._reading.read(lambda reader: reader.items(kind, now_ms))
            self_schedules.check_caps(new.name, await self._pending(caller), len(created))
            creation = Item(kind, secrets.token_hex(8), b"", now_ms + DAY_MS)
            return Change((new.name, narrowed), {new.name: new}, (creation,))

        return await self._write(check)

    async def _write(self, check: Check[T]) -> T:
        async with self._lock:
            return await self._tree.write(check)

    async def pending(self, token: str) -> list[str]:
        return await self._pending(await self._caller(token))

    async def _pending(self, caller: Schedule) -> list[str]:
        names = sorted(
            w.name for w in self._catalog.self_schedules.values() if w.lane == caller.lane
        )
        schedules = [self._catalog.schedules[name] for name in names]
        return await self._reading.read(lambda reader: _unfinished(reader, schedules))

    async def cancel(self, token: str, name: str) -> None:
        caller = await self._caller(token)
        name = self_schedules.full_name(caller, name)
        if (
            name not in self._catalog.self_schedules
            or self._catalog.self_schedules[name].lane != caller.lane
        ):
            raise unknown_schedule(name)
        await self.remove(name)

    async def remove(self, name: str) -> None:
        async def check() -> Change[None]:
            return Change(None, {name: None})

        await self._write(check)

    async def clear_finished(self) -> None:
        async def check() -> Change[None]:
            schedules = [self._catalog.schedules[name] for name in self._catalog.self_schedules]
            keep = set(await self._reading.read(lambda reader: _unfinished(reader, schedules)))
            return Change(None, {s.name: None for s in schedules if s.name not in keep})

        if self._catalog.self_schedules:
            await self._write(check)

    async def keep_clearing(self) -> None:
        while True:
            await trio.sleep(CLEAR_PERIOD_S)
            with suppress(Unavailable):
                await self.clear_finished()


def _unfinished(reader: Reader, schedules: Iterable[Schedule]) -> list[str]:
    """Those with an occurrence that is undecided, has not started, or may be retried."""
    by_name = {schedule.name: schedule for schedule in schedules}
    cursors = reader.cursors(by_name)

    def is_unfinished(name: str) -> bool:
        cursor = cursors.get(name)
        if cursor is None or series_of(by_name[name], cursor).after(cursor.floor_ms) is not None:
            return True
        may_retry = by_name[name].rules.retries > 0
        return any(may_retry or r.late_ms is None for r in reader.open_records(name))

    return list(filter(is_unfinished, by_name))
