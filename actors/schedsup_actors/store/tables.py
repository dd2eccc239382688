"""The SQL that reads the journal, and sweeps out old history."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from msgspec import DecodeError, msgpack

from schedsup_actors.model.costs import DayCost
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.records import (
    CLOCK,
    CONVERSATION,
    DELIVERY,
    PASS,
    SPEND,
    STAGE_LOG,
    STORED_FLOOR,
    TIMED_DISABLE,
    Cursor,
    DefinitionRow,
    Delivery,
    Item,
    Mark,
    Record,
    RecordFilter,
    Snapshot,
)
from schedsup_actors.model.stage_log import StageLog, is_unsettled, logged_runs
from schedsup_actors.model.stored_filter import StoredFilter
from schedsup_actors.store import SWEEP_ROWS
from schedsup_actors.store.history import MAX_ID, Dialect, Search, index_records
from schedsup_actors.store.reports import Reports
from schedsup_actors.store.schema import FORMAT_1_DEFINITIONS, MIGRATIONS
from schedsup_actors.store.sql import Connection, among
from schedsup_actors.store.stored_lists import StoredList
from schedsup_actors.store.time_ranges import TimeRanges

T = TypeVar("T")

_SWEEP_ITEMS = """DELETE FROM items WHERE (kind, key) IN
    (SELECT kind, key FROM items WHERE expires_ms <= ? LIMIT ?)"""
_SWEEP_CURSORS = """DELETE FROM cursors
    WHERE name IN (SELECT name FROM cursors WHERE absent_ms < ? ORDER BY absent_ms LIMIT ?)
    AND NOT EXISTS (SELECT 1 FROM records WHERE id = cursors.last_id)"""
_DEFINITION = "name, origin, body, revision, session, enabled = 1, due_ms"
_CHAIN = """WITH RECURSIVE chain (prev, body, place) AS (
        SELECT prev, body, 1 FROM records WHERE id = ({})
        UNION ALL
        SELECT r.prev, r.body, place + 1 FROM chain JOIN records r ON r.id = chain.prev
        WHERE place < ?)
    SELECT body FROM chain ORDER BY place"""
# The latest record is for a cursor of format 1, which notes nothing.
_TROUBLED = """SELECT name FROM cursors
    WHERE {} AND ({} OR (SELECT mark FROM records WHERE id = last_id) < 0)"""
_FIRST_OPEN = """SELECT body FROM records WHERE id IN (
    SELECT min(id) FROM records WHERE mark > 0 AND schedule IN {} GROUP BY schedule, mark)
    ORDER BY mark DESC"""
_RECORDS_AMONG = "SELECT body FROM records WHERE id IN {}"
_CURSORS_AMONG = "SELECT body FROM cursors WHERE name IN {}"
_PAST_A_LIMIT = """id > ? AND id <= ? AND mark <= 0 AND (
    observed_ms < ? OR seq <= (SELECT seq FROM cursors WHERE name = records.schedule) - ?)"""

_RECORD = msgpack.Decoder(Record)
_CURSOR = msgpack.Decoder(Cursor)
_STAGE_LOG = msgpack.Decoder(StageLog[Record])
_DELIVERY = msgpack.Decoder(Delivery)


class Tables(ABC):
    """The journal's queries, which are the same on SQLite and on PostgreSQL."""

    _dialect: Dialect
    _is_format_1 = False  # a command that only reads leaves an older state as it is

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable when it ends."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    def check_format(self, version: int) -> None:
        if version > len(MIGRATIONS):
            message = f"{self} has format {version}, from a newer schedsup: upgrade to open it"
            raise StoreError(message, code="format_too_new")
        self._is_format_1 = version == 1

    @property
    def _definitions(self) -> str:
        return f"({FORMAT_1_DEFINITIONS}) old" if self._is_format_1 else "definitions"

    @property
    def _is_resident(self) -> str:
        return "1 = 1" if self._is_format_1 else "resident = 1"

    def snapshot(self, names: Collection[str] | None = None) -> Snapshot:
        with self.reading() as db:
            [(next_id,)] = db.execute("SELECT next_id FROM meta").fetchall()
        kinds = (SPEND, CONVERSATION, CLOCK, PASS, STAGE_LOG)
        items = [item for kind in kinds for item in self.items(kind, 0)]
        logged = self._logged_runs(items)
        if names is None:
            records, cursors = self.open_records(), self.cursors()
            cursors |= self.cursors({r.schedule for r in (*records, *logged)} - cursors.keys())
        else:
            sql = "SELECT body FROM records WHERE mark > 0 AND schedule IN {}"
            records = sorted(self._select_among(_RECORD, sql, names), key=lambda record: record.id)
            cursors = self.cursors(names)
        staged = [run for run in logged if is_unsettled(run, cursors.get(run.schedule))]
        next_id = max(next_id, logged[-1].id + 1) if logged else next_id
        return Snapshot(cursors, records, next_id, items, staged=staged)

    def staged(self) -> list[Record]:
        logged = self._logged_runs(self.items(STAGE_LOG, 0))
        cursors = self.cursors({run.schedule for run in logged})
        return [run for run in logged if is_unsettled(run, cursors.get(run.schedule))]

    def _logged_runs(self, items: list[Item]) -> list[Record]:
        rows = [(item.body,) for item in items if item.kind == STAGE_LOG]
        return logged_runs(self._decode(_STAGE_LOG, rows))

    def sweep(self, before_ms: int, keep: int, now_ms: int) -> bool:
        with self.writing() as db:
            db.execute(_SWEEP_ITEMS, (now_ms, SWEEP_ROWS))
            [(after_id,)] = db.execute("SELECT swept_id FROM meta").fetchall()
            found = db.execute(
                "SELECT id FROM records WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?",
                (after_id, SWEEP_ROWS - 1),
            ).fetchall()
            until_id = found[0][0] if found else 0  # after the last slice, start again
            sql = f"SELECT id, schedule FROM records WHERE {_PAST_A_LIMIT}"
            past = dict(db.execute(sql, (after_id, until_id or MAX_ID, before_ms, keep)).fetchall())
            swept = past.keys() - self._outliving(db, past, before_ms)
            among(db, "DELETE FROM records WHERE id IN {}", swept)
            db.execute(_SWEEP_CURSORS, (before_ms, SWEEP_ROWS))
            if until_id != after_id:
                db.execute("UPDATE meta SET swept_id = ?", (until_id,))
        with self.writing() as db:  # apart, so that replicas do not wait for `meta` meanwhile
            return index_records(db, self._dialect, partial(self._decode, _RECORD))

    def _outliving(self, db: Connection, past: dict[int, str], before_ms: int) -> list[int]:
        """Of these records, the latest runs and failures. They age from their end."""
        found = among(db, _CURSORS_AMONG, set(past.values()))
        latest = {n for c in self._decode(_CURSOR, found) for n in (c.run_id, c.failure_id)}
        records = self._decode(_RECORD, among(db, _RECORDS_AMONG, latest & past.keys()))
        return [record.id for record in records if record.ended_ms >= before_ms]

    def records(self, ids: Collection[int]) -> list[Record]:
        return self._select_among(_RECORD, _RECORDS_AMONG, ids)

    def history(self, name: str | None, limit: int, before: int | None = None) -> list[Record]:
        if name is None:
            sql = "SELECT body FROM records WHERE id < ? ORDER BY id DESC LIMIT ?"
            return self._select(_RECORD, sql, before or MAX_ID, limit)
        if before is None:
            sql = _CHAIN.format("SELECT last_id FROM cursors WHERE name = ?")
            chain = self._select(_RECORD, sql, name, limit)
        else:
            sql = _CHAIN.format("SELECT prev FROM records WHERE id = ? AND schedule = ?")
            chain = self._select(_RECORD, sql, before, name, limit)
        if len(chain) == limit or (chain and not chain[-1].prev):
            return chain
        # The sweep has cut the chain, and may have left these behind the gap.
        below = chain[-1].id if chain else before or MAX_ID
        ids = {n for c in self.cursors([name]).values() for n in (c.run_id, c.failure_id)}
        kept = sorted(self.records([n for n in ids if n < below]), key=lambda record: -record.id)
        return [*chain, *kept][:limit]

    def search(self, wanted: RecordFilter, limit: int, before: int | None = None) -> list[Record]:
        with self.reading() as db:
            search = Search(db, self._dialect, partial(self._decode, _RECORD), wanted, limit)
            return search.page(before, has_indexes=not self._is_format_1)

    def by_occurrence(self, names: Collection[str], before_ms: int, limit: int) -> list[Record]:
        with self.reading() as db:
            return self._reports(db).by_occurrence(names, before_ms, limit)

    def costs(
        self, since_ms: int, until_ms: int, offset_ms: int, name: str | None
    ) -> list[DayCost]:
        with self.reading() as db:
            return self._reports(db).costs(since_ms, until_ms, offset_ms, name)

    def _reports(self, db: Connection) -> Reports:
        return Reports(db, self._dialect, partial(self._decode, _RECORD), not self._is_format_1)

    def open_records(self, name: str | None = None, limit: int | None = None) -> list[Record]:
        sql = """SELECT body FROM records WHERE mark > 0 AND schedule = coalesce(?, schedule)
            ORDER BY id LIMIT ?"""
        return self._select(_RECORD, sql, name, limit or MAX_ID)

    def time_ranges(self) -> TimeRanges:
        decode = partial(self._decode, _RECORD)
        return TimeRanges(self.reading, self._dialect, decode, is_format_1=self._is_format_1)

    def count_open(self) -> tuple[int, int]:
        with self.reading() as db:
            sql = "SELECT mark, count(*) FROM records WHERE mark > 0 GROUP BY mark"
            counts = dict(db.execute(sql).fetchall())
        return counts.get(Mark.RUNNING, 0), counts.get(Mark.QUEUED, 0)

    def cursors(self, names: Collection[str] | None = None) -> dict[str, Cursor]:
        if names is None:
            found = self._select(_CURSOR, f"SELECT body FROM cursors WHERE {self._is_resident}")
        else:
            found = self._select_among(_CURSOR, _CURSORS_AMONG, names)
        return {cursor.name: cursor for cursor in found}

    def ahead(self, of_ms: int, limit: int) -> list[Cursor]:
        # Stored entries are too many to look through, unless one is known to have got ahead.
        which = "1 = 1" if self.items(STORED_FLOOR, of_ms) else self._is_resident
        sql = f"""SELECT body FROM cursors
            WHERE {which} AND floor_ms > ? AND absent_ms IS NULL LIMIT ?"""
        return self._select(_CURSOR, sql, of_ms, limit)

    def troubled(self) -> list[str]:
        is_noted = "1 = 0" if self._is_format_1 else "troubled_ms IS NOT NULL"
        with self.reading() as db:
            rows = db.execute(_TROUBLED.format(self._is_resident, is_noted)).fetchall()
        return [name for (name,) in rows]

    def first_open(self, names: Collection[str]) -> dict[str, Record]:
        return {r.schedule: r for r in self._select_among(_RECORD, _FIRST_OPEN, names)}

    def count_listed(self, wanted: StoredFilter, now_ms: int) -> int:
        with self.reading() as db:
            return 0 if self._is_format_1 else StoredList(db, self._dialect, wanted, now_ms).count()

    def list_stored(self, wanted: StoredFilter, now_ms: int, offset: int, limit: int) -> list[str]:
        if self._is_format_1:
            return []
        with self.reading() as db:
            return StoredList(db, self._dialect, wanted, now_ms).names(offset, limit)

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

    def definitions(self, names: Collection[str] | None = None) -> list[DefinitionRow]:
        sql = f"SELECT {_DEFINITION} FROM {self._definitions} WHERE "
        with self.reading() as db:
            if names is None:
                rows = db.execute(sql + "due_ms IS NULL").fetchall()
            else:
                rows = among(db, sql + "name IN {}", names)
        return [DefinitionRow(*row) for row in rows]

    def stored_entries(
        self, prefix: str, session: str | None, limit: int, after: str
    ) -> list[DefinitionRow]:
        # One lower bound, so that a later page starts at its place in the index.
        start, sign = (after, ">") if after >= prefix else (prefix, ">=")
        sql = f"""SELECT {_DEFINITION} FROM {self._definitions} WHERE name {sign} ? AND name < ?
            AND origin = 'stored' AND session = coalesce(?, session) ORDER BY name LIMIT ?"""
        with self.reading() as db:
            rows = db.execute(sql, (start, prefix + "~", session, limit)).fetchall()
        return [DefinitionRow(*row) for row in rows]

    def count_stored(self) -> int:
        if self._is_format_1:
            return 0
        with self.reading() as db:
            return int(db.execute("SELECT stored_entries FROM meta").fetchall()[0][0])

    def count_disabled(self, now_ms: int) -> int:
        sql = f"""SELECT (SELECT count(*) FROM {self._definitions} WHERE enabled = 0)
            + (SELECT count(*) FROM items WHERE kind = ? AND expires_ms > ?)"""
        with self.reading() as db:
            return int(db.execute(sql, (TIMED_DISABLE, now_ms)).fetchall()[0][0])

    def due_entries(self, after_ms: int, until_ms: int, limit: int) -> list[tuple[str, str, int]]:
        due = f"FROM {self._definitions} WHERE due_ms IS NOT NULL AND session"
        found: list[tuple[str, str, int]] = []
        with self.reading() as db:
            [(session,)] = db.execute(f"SELECT min(session) {due} >= ''").fetchall()
            while session is not None:
                found += db.execute(
                    f"""SELECT name, session, due_ms {due} = ? AND due_ms > ? AND due_ms <= ?
                    ORDER BY due_ms LIMIT ?""",
                    (session, after_ms, until_ms, limit),
                ).fetchall()
                [(session,)] = db.execute(f"SELECT min(session) {due} > ?", (session,)).fetchall()
        return found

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
            rows = among(db, sql, keys)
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
