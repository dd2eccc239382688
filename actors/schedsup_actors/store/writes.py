"""The SQL that writes a batch."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import msgpack

from schedsup_actors.model.records import (
    Batch,
    Cursor,
    DefinitionRow,
    DueUpdate,
    Item,
    Record,
    mark_of,
)
from schedsup_actors.policy.attention import troubled_ms
from schedsup_actors.store.sql import Connection, among, with_rows

RECORD_COLUMNS = "id, prev, seq, schedule, observed_ms, mark, body"  # the sweep fills in the rest
_WRITE_RECORDS = f"""INSERT INTO records ({RECORD_COLUMNS}) VALUES {{}}
    ON CONFLICT (id) DO UPDATE SET mark = excluded.mark, body = excluded.body"""
_WRITE_CURSORS = """INSERT INTO cursors VALUES {} ON CONFLICT (name) DO UPDATE SET
    last_id = excluded.last_id, seq = excluded.seq, floor_ms = excluded.floor_ms,
    absent_ms = excluded.absent_ms, paused = excluded.paused, body = excluded.body,
    resident = excluded.resident, troubled_ms = excluded.troubled_ms"""
_WRITE_ITEMS = """INSERT INTO items VALUES {}
    ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body, expires_ms = excluded.expires_ms"""
_WRITE_DEFINITIONS = """INSERT INTO definitions VALUES {} ON CONFLICT (name) DO UPDATE SET
    origin = excluded.origin, revision = excluded.revision, session = excluded.session,
    enabled = excluded.enabled, due_ms = excluded.due_ms, body = excluded.body"""
WRITES = {
    "records": _WRITE_RECORDS,
    "cursors": _WRITE_CURSORS,
    "items": _WRITE_ITEMS,
    "definitions": _WRITE_DEFINITIONS,
}
_WRITE_DUES = """WITH new (name, due_ms) AS (VALUES {}) UPDATE definitions
    SET due_ms = (SELECT due_ms FROM new WHERE new.name = definitions.name)
    WHERE name IN (SELECT name FROM new)"""
_COUNT_STORED = "SELECT count(*) FROM definitions WHERE name IN {} AND origin = 'stored'"
# The sweep then takes the cursor with its last record. No engine may have it in memory to do so.
_MARK_ABSENT = """UPDATE cursors SET absent_ms = floor_ms
    WHERE name IN {} AND resident = 0 AND absent_ms IS NULL"""

_encode = msgpack.Encoder().encode


def write_batch(db: Connection, batch: Batch) -> None:
    if edits_definitions := bool(batch.definitions or batch.dues):
        # Among replicas, this row's lock keeps revisions and the count as they are read below.
        db.execute("UPDATE meta SET stored_entries = stored_entries")
    with_rows(db, _WRITE_RECORDS, 7, _record_values(batch.records))
    with_rows(db, _WRITE_CURSORS, 9, _cursor_values(batch.cursors))
    write_items(db, batch.items)
    if edits_definitions:
        _write_definitions(db, batch.definitions)
        _write_dues(db, batch.dues)


def _write_definitions(db: Connection, rows: Sequence[DefinitionRow]) -> None:
    _delete_definitions(db, [row.name for row in rows if row.origin is None])
    put = [row for row in rows if row.origin is not None]
    before = _count_stored(db, [row.name for row in put])
    values: list[Any] = []
    for r in put:
        values += (r.name, r.origin, r.revision, r.session, int(r.enabled), r.due_ms, r.body)
    with_rows(db, _WRITE_DEFINITIONS, 7, values)
    _add_to_count(db, sum(row.origin == "stored" for row in put) - before)


def _write_dues(db: Connection, dues: Sequence[DueUpdate]) -> None:
    sql = "SELECT name, revision FROM definitions WHERE name IN {}"
    revisions = dict(among(db, sql, [due.name for due in dues]))
    current = {due.name: due.due_ms for due in dues if revisions.get(due.name) == due.revision}
    _delete_definitions(db, [name for name, due_ms in current.items() if due_ms is None])
    moved = [value for pair in current.items() if pair[1] is not None for value in pair]
    with_rows(db, _WRITE_DUES, 2, moved)


def _delete_definitions(db: Connection, names: Collection[str]) -> None:
    _add_to_count(db, -_count_stored(db, names))
    among(db, "DELETE FROM definitions WHERE name IN {}", names)
    among(db, _MARK_ABSENT, names)


def _count_stored(db: Connection, names: Collection[str]) -> int:
    return sum(count for (count,) in among(db, _COUNT_STORED, names))


def _add_to_count(db: Connection, added: int) -> None:
    if added:
        db.execute("UPDATE meta SET stored_entries = stored_entries + ?", (added,))


def _record_values(records: list[Record]) -> list[Any]:
    values: list[Any] = []
    for r in records:
        values += (r.id, r.prev, r.seq, r.schedule, r.observed_ms, mark_of(r), _encode(r))
    return values


def _cursor_values(cursors: list[Cursor]) -> list[Any]:
    values: list[Any] = []
    for c in cursors:
        # A stored entry's cursor still has its disable after the end, until it is next loaded.
        paused = c.paused and not (c.origin == "stored" and c.disable and c.disable.until_ms)
        values += (c.name, c.last_id, c.seq, c.floor_ms, c.absent_ms, int(paused), _encode(c))
        values += (int(c.origin != "stored"), troubled_ms(c))
    return values


def write_items(db: Connection, items: Sequence[Item]) -> None:
    values: list[Any] = []
    for item in items:
        if item.body is None:
            db.execute("DELETE FROM items WHERE kind = ? AND key = ?", (item.kind, item.key))
        else:
            values += (item.kind, item.key, item.body, item.expires_ms)
    with_rows(db, _WRITE_ITEMS, 4, values)


def write_rows(db: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    with_rows(db, WRITES[table], len(rows[0]), [value for row in rows for value in row])
