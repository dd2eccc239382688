"""The journal's tables, and the SQL that reads and writes them.

Records are only ever appended at the end of their table, with no index by schedule: in a burst,
such an index would dirty one page for each run. A schedule's records form a chain instead, from
its cursor's `last_id` through each record's `prev`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from sqlite3 import sqlite_version_info
from typing import Any, Protocol, TypeVar

from msgspec import DecodeError, msgpack

from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.records import (
    CLOCK,
    CONVERSATION,
    DELIVERY,
    SPEND,
    Batch,
    Cursor,
    Delivery,
    Item,
    Mark,
    Record,
    Snapshot,
    mark_of,
)
from schedsup_actors.store import SWEEP_ROWS

T = TypeVar("T")

SCHEMA = (
    """CREATE TABLE meta (
        fence TEXT NOT NULL, next_id BIGINT NOT NULL, swept_id BIGINT NOT NULL)""",
    "INSERT INTO meta VALUES ('', 1, 0)",
    """CREATE TABLE records (
        id INTEGER PRIMARY KEY, prev BIGINT NOT NULL, seq BIGINT NOT NULL, schedule TEXT NOT NULL,
        observed_ms BIGINT NOT NULL, mark SMALLINT NOT NULL, body BLOB NOT NULL)""",
    "CREATE INDEX open_records ON records (id, mark) WHERE mark > 0",
    """CREATE TABLE cursors (
        name TEXT NOT NULL UNIQUE, last_id BIGINT NOT NULL, seq BIGINT NOT NULL,
        floor_ms BIGINT NOT NULL, absent_ms BIGINT, paused SMALLINT NOT NULL,
        body BLOB NOT NULL)""",
    "CREATE INDEX absent_cursors ON cursors (absent_ms) WHERE absent_ms IS NOT NULL",
    """CREATE TABLE items (
        kind TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, expires_ms BIGINT,
        PRIMARY KEY (kind, key))""",
    "CREATE INDEX expiring_items ON items (expires_ms) WHERE expires_ms IS NOT NULL",
)
# Each step takes the format one version forward.
MIGRATIONS: tuple[tuple[str, ...], ...] = (SCHEMA, ())

_WRITE_RECORDS = """INSERT INTO records VALUES {}
    ON CONFLICT (id) DO UPDATE SET mark = excluded.mark, body = excluded.body"""
_WRITE_CURSORS = """INSERT INTO cursors VALUES {} ON CONFLICT (name) DO UPDATE SET
    last_id = excluded.last_id, seq = excluded.seq, floor_ms = excluded.floor_ms,
    absent_ms = excluded.absent_ms, paused = excluded.paused, body = excluded.body"""
_WRITE_ITEMS = """INSERT INTO items VALUES {}
    ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body, expires_ms = excluded.expires_ms"""
WRITES = {"records": _WRITE_RECORDS, "cursors": _WRITE_CURSORS, "items": _WRITE_ITEMS}
_SWEEP_ITEMS = """DELETE FROM items WHERE (kind, key) IN
    (SELECT kind, key FROM items WHERE expires_ms <= ? LIMIT ?)"""
_CHAIN = """WITH RECURSIVE chain (prev, body, place) AS (
        SELECT prev, body, 1 FROM records WHERE id = ({})
        UNION ALL
        SELECT r.prev, r.body, place + 1 FROM chain JOIN records r ON r.id = chain.prev
        WHERE place < ?)
    SELECT body FROM chain ORDER BY place"""
_TROUBLED = """SELECT name, coalesce(earlier.mark, latest.mark) FROM cursors
    JOIN records latest ON latest.id = last_id
    LEFT JOIN records earlier ON latest.mark > 0 AND earlier.id = latest.prev
    WHERE coalesce(earlier.mark, latest.mark) < 0"""
_RECORDS_AMONG = "SELECT body FROM records WHERE id IN {}"
_CURSORS_AMONG = "SELECT body FROM cursors WHERE name IN {}"
_PAST_A_LIMIT = """id > ? AND id <= ? AND mark <= 0 AND (
    observed_ms < ? OR seq <= (SELECT seq FROM cursors WHERE name = records.schedule) - ?)"""

_encode = msgpack.Encoder().encode
_RECORD = msgpack.Decoder(Record)
_CURSOR = msgpack.Decoder(Cursor)
_DELIVERY = msgpack.Decoder(Delivery)
MAX_VALUES = 2000 if sqlite_version_info >= (3, 32) else 999  # in one statement
_MAX_ID = 2**63 - 1


class Rows(Protocol):
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


class Tables(ABC):
    """What the journal does alike on any SQL database."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable when it ends."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    def check_format(self, version: int) -> None:
        if version > len(MIGRATIONS):
            message = f"{self} has format {version}, from a newer schedsup: upgrade to open it"
            raise StoreError(message, code="format_too_new")

    def snapshot(self, names: Collection[str] | None = None) -> Snapshot:
        with self.reading() as db:
            [(next_id,)] = db.execute("SELECT next_id FROM meta").fetchall()
        items = [item for kind in (SPEND, CONVERSATION, CLOCK) for item in self.items(kind, 0)]
        if names is None:
            return Snapshot(self.cursors(), self.open_records(), next_id, items)
        sql = "SELECT body FROM records WHERE mark > 0 AND schedule IN {}"
        records = sorted(self._select_among(_RECORD, sql, names), key=lambda record: record.id)
        return Snapshot(self.cursors(names), records, next_id, items)

    def sweep(self, before_ms: int, keep: int, now_ms: int) -> None:
        with self.writing() as db:
            db.execute(_SWEEP_ITEMS, (now_ms, SWEEP_ROWS))
            [(after_id,)] = db.execute("SELECT swept_id FROM meta").fetchall()
            found = db.execute(
                "SELECT id FROM records WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?",
                (after_id, SWEEP_ROWS - 1),
            ).fetchall()
            until_id = found[0][0] if found else 0  # after the last slice, start again
            sql = f"SELECT id, schedule FROM records WHERE {_PAST_A_LIMIT}"
            past = dict(
                db.execute(sql, (after_id, until_id or _MAX_ID, before_ms, keep)).fetchall()
            )
            swept = past.keys() - self._outliving(db, past, before_ms)
            for some in _slices(swept):
                db.execute(f"DELETE FROM records WHERE id IN {_placeholders(len(some), 1)}", some)
            db.execute(
                "DELETE FROM cursors WHERE absent_ms < ? AND NOT EXISTS"
                " (SELECT 1 FROM records WHERE id = cursors.last_id)",
                (before_ms,),
            )
            if until_id != after_id:
                db.execute("UPDATE meta SET swept_id = ?", (until_id,))

    def _outliving(self, db: Connection, past: dict[int, str], before_ms: int) -> list[int]:
        """Of these records, the latest runs and failures. They age from their end."""
        found = _among(db, _CURSORS_AMONG, set(past.values()))
        latest = {n for c in self._decode(_CURSOR, found) for n in (c.run_id, c.failure_id)}
        records = self._decode(_RECORD, _among(db, _RECORDS_AMONG, latest & past.keys()))
        return [record.id for record in records if record.ended_ms >= before_ms]

    def records(self, ids: Collection[int]) -> list[Record]:
        return self._select_among(_RECORD, _RECORDS_AMONG, ids)

    def history(self, name: str | None, limit: int, before: int | None = None) -> list[Record]:
        if name is None:
            sql = "SELECT body FROM records WHERE id < ? ORDER BY id DESC LIMIT ?"
            return self._select(_RECORD, sql, before or _MAX_ID, limit)
        if before is None:
            sql = _CHAIN.format("SELECT last_id FROM cursors WHERE name = ?")
            chain = self._select(_RECORD, sql, name, limit)
        else:
            sql = _CHAIN.format("SELECT prev FROM records WHERE id = ? AND schedule = ?")
            chain = self._select(_RECORD, sql, before, name, limit)
        if len(chain) == limit or (chain and not chain[-1].prev):
            return chain
        # The sweep has cut the chain, and may have left these behind the gap.
        below = chain[-1].id if chain else before or _MAX_ID
        ids = {n for c in self.cursors([name]).values() for n in (c.run_id, c.failure_id)}
        kept = sorted(self.records([n for n in ids if n < below]), key=lambda record: -record.id)
        return [*chain, *kept][:limit]

    def open_records(self, name: str | None = None, limit: int | None = None) -> list[Record]:
        sql = """SELECT body FROM records WHERE mark > 0 AND schedule = coalesce(?, schedule)
            ORDER BY id LIMIT ?"""
        return self._select(_RECORD, sql, name, limit or _MAX_ID)

    def count_open(self) -> tuple[int, int]:
        with self.reading() as db:
            sql = "SELECT mark, count(*) FROM records WHERE mark > 0 GROUP BY mark"
            counts = dict(db.execute(sql).fetchall())
        return counts.get(Mark.RUNNING, 0), counts.get(Mark.QUEUED, 0)

    def cursors(self, names: Collection[str] | None = None) -> dict[str, Cursor]:
        if names is None:
            found = self._select(_CURSOR, "SELECT body FROM cursors")
        else:
            found = self._select_among(_CURSOR, _CURSORS_AMONG, names)
        return {cursor.name: cursor for cursor in found}

    def ahead(self, of_ms: int, limit: int) -> list[Cursor]:
        sql = "SELECT body FROM cursors WHERE floor_ms > ? AND absent_ms IS NULL LIMIT ?"
        return self._select(_CURSOR, sql, of_ms, limit)

    def troubled(self) -> dict[str, int]:
        with self.reading() as db:
            return dict(db.execute(_TROUBLED).fetchall())

    def active(self) -> dict[str, int]:
        with self.reading() as db:
            sql = "SELECT schedule, min(mark) FROM records WHERE mark > 0 GROUP BY schedule"
            return dict(db.execute(sql).fetchall())

    def paused(self) -> list[str]:
        with self.reading() as db:
            sql = "SELECT name FROM cursors WHERE paused = 1 AND absent_ms IS NULL"
            return [name for (name,) in db.execute(sql).fetchall()]

    def items(self, kind: str, now_ms: int, key: str | None = None) -> list[Item]:
        sql = "SELECT * FROM items WHERE kind = ? AND (expires_ms IS NULL OR expires_ms > ?)"
        with self.reading() as db:
            if key is None:
                rows = db.execute(f"{sql} ORDER BY key", (kind, now_ms))
            else:
                rows = db.execute(f"{sql} AND key = ?", (kind, now_ms, key))
            return [Item(*row) for row in rows.fetchall()]

    def deliveries(self, ids: Collection[int]) -> dict[int, list[Delivery]]:
        with self.reading() as db:
            any_kept = "SELECT 1 FROM items WHERE kind = ? LIMIT 1"
            ids = ids if db.execute(any_kept, (DELIVERY,)).fetchall() else ()
        sql = "SELECT body FROM items WHERE kind = ? AND key > ? AND key < ? ORDER BY key"
        found = {n: self._select(_DELIVERY, sql, DELIVERY, f"{n} ", f"{n}!") for n in ids}
        return {number: deliveries for number, deliveries in found.items() if deliveries}

    def _select_among(
        self, decoder: msgpack.Decoder[T], sql: str, keys: Collection[Any]
    ) -> list[T]:
        with self.reading() as db:
            rows = _among(db, sql, keys)
        return self._decode(decoder, rows)

    def _select(self, decoder: msgpack.Decoder[T], sql: str, *parameters: object) -> list[T]:
        with self.reading() as db:
            rows = db.execute(sql, parameters).fetchall()
        return self._decode(decoder, rows)

    def _decode(self, decoder: msgpack.Decoder[T], rows: list[Any]) -> list[T]:
        try:
            return [decoder.decode(body) for (body,) in rows]
        except (DecodeError, TypeError, UnicodeError):
            raise StoreError(f"{self} is damaged: a row cannot be decoded") from None


def _among(db: Connection, sql: str, keys: Collection[Any]) -> list[Any]:
    """The rows of a query that has an `IN {}`."""
    found = (db.execute(sql.format(_placeholders(len(some), 1)), some) for some in _slices(keys))
    return [row for rows in found for row in rows.fetchall()]


def _slices(keys: Collection[T]) -> Iterator[list[T]]:
    every = list(keys)
    return (every[start : start + MAX_VALUES] for start in range(0, len(every), MAX_VALUES))


def write_batch(db: Connection, batch: Batch) -> None:
    _write(db, _WRITE_RECORDS, 7, _record_values(batch.records))
    _write(db, _WRITE_CURSORS, 7, _cursor_values(batch.cursors))
    write_items(db, batch.items)


def _record_values(records: list[Record]) -> list[Any]:
    values: list[Any] = []
    for r in records:
        values += (r.id, r.prev, r.seq, r.schedule, r.observed_ms, mark_of(r), _encode(r))
    return values


def _cursor_values(cursors: list[Cursor]) -> list[Any]:
    values: list[Any] = []
    for c in cursors:
        values += (c.name, c.last_id, c.seq, c.floor_ms, c.absent_ms, int(c.paused), _encode(c))
    return values


def write_items(db: Connection, items: Sequence[Item]) -> None:
    values: list[Any] = []
    for item in items:
        if item.body is None:
            db.execute("DELETE FROM items WHERE kind = ? AND key = ?", (item.kind, item.key))
        else:
            values += (item.kind, item.key, item.body, item.expires_ms)
    _write(db, _WRITE_ITEMS, 4, values)


def write_rows(db: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    _write(db, WRITES[table], len(rows[0]), [value for row in rows for value in row])


def _write(db: Connection, sql: str, width: int, values: list[Any]) -> None:
    """Many rows to a statement: `executemany` would wait for the interpreter lock after each."""
    start = 0
    for rows in _chunks(len(values) // width, MAX_VALUES // width):
        end = start + rows * width
        db.execute(_statement(sql, width, rows), values[start:end])
        start = end


def _chunks(rows: int, most: int) -> Iterator[int]:
    """Only a few sizes, so that their prepared statements stay cached."""
    for size in (min(250, most), 50, 10, 1):
        times, rows = divmod(rows, size)
        yield from [size] * times


@lru_cache(maxsize=64)
def _statement(sql: str, width: int, rows: int) -> str:
    return sql.format(_placeholders(width, rows))


def _placeholders(width: int, rows: int) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)
