"""Edits of the definitions in the database, numbered in one series that every replica follows."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from msgspec import json

from schedsup.cluster.database import Database
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import Change, Check, Definitions, from_rows, to_rows
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.records import Batch
from schedsup_actors.store.postgres import PostgresJournal, notify
from schedsup_actors.store.writes import write_batch

T = TypeVar("T")

KEPT_EDITS = 100_000
# Further behind than this, it is cheaper to read again what is in memory than all that was edited.
MAX_EDITS_BEHIND = 1000
MAX_NAMES_BEHIND = 2000  # beyond the number in memory
MAX_TRIES = 200
BACKOFF_S = 0.01


class Edits:
    """Replicas hold no lock: an edit is written only if none has come since it was checked."""

    def __init__(
        self, catalog: Catalog, database: Database, on_changed: Callable[[list[str]], None]
    ) -> None:
        self._catalog = catalog
        self._database = database
        self._on_changed = on_changed
        self._number: int | None = None  # of the latest edit that the catalog reflects
        self._writing = trio.StrictFIFOLock()
        self._reading = trio.StrictFIFOLock()

    async def catch_up(self) -> int:
        """Bring the catalog up to date. Returns the number of the latest edit."""
        async with self._reading:
            database, catalog = self._database, self._catalog
            most = len(catalog.in_state) + MAX_NAMES_BEHIND
            number, names = await database.once(_edited_since, database.journal, self._number, most)
            if names is None or names:
                rows = await database.once(database.journal.definitions, names)
                if names is None:
                    rows += await database.once(
                        database.journal.definitions, [*catalog.loaded_entries]
                    )
                found = from_rows(rows, names or catalog.in_state)
                hosts = catalog.lacking_hosts(catalog.in_memory(found))
                rows = await database.once(database.journal.definitions, hosts) if hosts else []
                self._on_changed(catalog.store({**catalog.in_memory(found), **from_rows(rows)}))
            self._number = number
        return number

    async def load(self, read: Callable[[], Awaitable[Definitions]]) -> list[str]:
        """Between two catch-ups, so that the next one brings any edit that `read` has not seen."""
        async with self._reading:
            return self._catalog.store(await read())

    async def write(self, check: Check[T]) -> Change[T]:
        database = self._database
        async with self._writing:
            for _ in range(MAX_TRIES):
                number = await self.catch_up() + 1
                change = await check()
                if not (change.definitions or change.items):
                    return change
                if await database.once(_append, database.journal, number, change):
                    await self.catch_up()
                    return change
                await trio.sleep(random.uniform(0, BACKOFF_S))
        raise Unavailable("other replicas' edits keep coming first")


def _append(journal: PostgresJournal, number: int, change: Change[T]) -> bool:
    """False, with nothing written, if another replica's edit has taken this number."""
    names = json.encode([*change.definitions]).decode()
    with journal.writing() as db:
        sql = "INSERT INTO edits VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        if not db.execute(sql, (number, names)).fetchall():
            return False
        write_batch(db, Batch([], [], change.items, to_rows(change.definitions)))
        db.execute("DELETE FROM edits WHERE number < ?", (number - KEPT_EDITS,))
        notify(db)
    return True


def _edited_since(
    journal: PostgresJournal, number: int | None, most_names: int
) -> tuple[int, set[str] | None]:
    """The latest number, and the names edited since this one; None if that may be any."""
    with journal.reading() as db:
        if number is not None:
            sql = "SELECT number, names FROM edits WHERE number > ? ORDER BY number LIMIT ?"
            rows = db.execute(sql, (number, MAX_EDITS_BEHIND)).fetchall()
            count = sum(names.count(",") + 1 for _, names in rows)
            is_whole = len(rows) < MAX_EDITS_BEHIND and (not rows or rows[0][0] == number + 1)
            if is_whole and count <= most_names:
                return number + len(rows), {n for _, names in rows for n in json.decode(names)}
        [(latest,)] = db.execute("SELECT coalesce(max(number), 0) FROM edits").fetchall()
        return latest, None
