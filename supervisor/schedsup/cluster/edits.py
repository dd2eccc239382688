"""Edits of resources and self-schedules, numbered in one series that every replica follows."""

import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import trio
from msgspec import json, msgpack

from schedsup.cluster.database import Database
from schedsup.contract.resource import Resource
from schedsup.contract.schedules import since_ms, to_schedule
from schedsup.entries.self_schedules import SelfSchedule
from schedsup.service.self_schedules import STORED
from schedsup.state.catalog import Catalog
from schedsup.state.resource_editor import RESOURCE
from schedsup_actors.clock import system_clock
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.records import Item
from schedsup_actors.store.postgres import PostgresJournal, ring
from schedsup_actors.store.tables import write_items

T = TypeVar("T")

KEPT_EDITS = 100_000
MAX_TRIES = 200
BACKOFF_S = 0.01

Stored = dict[str, Resource | SelfSchedule | None]


class Overtaken(Unavailable):
    """Another replica's edit came first. Nothing is written, and this one is judged again."""


class Edits:
    """Replicas hold no lock: an edit is written only if none has come since it was judged."""

    def __init__(
        self, catalog: Catalog, database: Database, on_changed: Callable[[list[str]], None]
    ) -> None:
        self._catalog = catalog
        self._database = database
        self._on_changed = on_changed
        self._number: int | None = None  # the latest that the catalog reflects
        self._judged_at = 0
        self._edited: set[str] = set()  # in this turn
        self._in_doubt: set[str] = set()  # the catalog may have guessed at these
        self._turn = trio.StrictFIFOLock()
        self._reading = trio.StrictFIFOLock()

    async def catch_up(self) -> None:
        async with self._reading:
            database, doubted = self._database, set(self._in_doubt)
            number, stored, is_everything = await database.once(
                _read_since, database.journal, self._number, doubted
            )
            self._number, now_ms = number, int(system_clock())
            self._in_doubt -= doubted
            self._on_changed(_apply(self._catalog, stored, now_ms, is_everything=is_everything))

    async def in_turn(
        self, action: Callable[[], Awaitable[T]], names: Iterable[str]
    ) -> tuple[T, set[str]]:
        """Run it on a catalog that is up to date. Also returns the names that it edited."""
        async with self._turn:
            self._edited = set(names)
            for _ in range(MAX_TRIES):
                await self.catch_up()
                self._judged_at = self._number or 0
                try:
                    with suppress(Overtaken):
                        return await action(), self._edited
                finally:
                    self._in_doubt |= self._edited
                await trio.sleep(random.uniform(0, BACKOFF_S))
        raise Unavailable("other replicas' edits keep coming first")

    async def append(self, names: list[str], items: Sequence[Item]) -> None:
        self._edited.update(names)
        database = self._database
        await database.once(_append, database.journal, self._judged_at + 1, names, items)
        self._judged_at += 1


def _append(journal: PostgresJournal, number: int, names: list[str], items: Sequence[Item]) -> None:
    with journal.writing() as db:
        sql = "INSERT INTO edits VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        if not db.execute(sql, (number, json.encode(names).decode())).fetchall():
            raise Overtaken("another edit came first")
        write_items(db, items)
        db.execute("DELETE FROM edits WHERE number < ?", (number - KEPT_EDITS,))
        ring(db)


def _read_since(
    journal: PostgresJournal, number: int | None, also: Iterable[str]
) -> tuple[int, Stored, bool]:
    """The latest number, what has changed since this one, and whether that is everything."""
    with journal.reading() as db:
        sql = "SELECT number, names FROM edits WHERE number > ? ORDER BY number"
        rows = [] if number is None else db.execute(sql, (number,)).fetchall()
        if number is None or (rows and rows[0][0] != number + 1):
            [(latest,)] = db.execute("SELECT coalesce(max(number), 0) FROM edits").fetchall()
            return latest, _read(journal, None), True
    names = {*also, *(name for _, names in rows for name in json.decode(names))}
    found: Stored = dict.fromkeys(names)
    for name in names:
        found |= _read(journal, name)
    return rows[-1][0] if rows else number, found, False


def _read(journal: PostgresJournal, name: str | None) -> Stored:
    kinds: dict[str, type[Resource | SelfSchedule]] = {RESOURCE: Resource, STORED: SelfSchedule}
    return {
        item.key: msgpack.decode(item.body or b"", type=kind)
        for key, kind in kinds.items()
        for item in journal.items(key, 0, name)
    }


def _apply(catalog: Catalog, stored: Stored, now_ms: int, *, is_everything: bool) -> list[str]:
    """Returns the names that may have changed."""
    if is_everything:
        stored = {**dict.fromkeys([*catalog.book.resources, *catalog.wakes]), **stored}
    # Self-schedules last: each takes after the schedule that made it.
    for name, value in sorted(stored.items(), key=lambda pair: isinstance(pair[1], SelfSchedule)):
        other = catalog.schedules.get(name)
        if other is not None and other.origin not in ("resource", "self"):
            continue  # this replica's config has an entry of that name
        catalog.wakes.pop(name, None)
        catalog.book.apply(name, value if isinstance(value, Resource) else None)
        if isinstance(value, Resource):
            catalog.apply([to_schedule(value, catalog.sessions, since_ms(value, now_ms))], ())
        elif value is not None:
            catalog.wakes[name] = value
            catalog.apply([catalog.wake_schedule(value)], ())
        else:
            catalog.apply((), [name])
    return list(stored)
