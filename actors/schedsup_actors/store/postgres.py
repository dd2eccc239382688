"""The journal in PostgreSQL: transactions, notifications, and kept output."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from schedsup_actors.model.records import Item, Member
from schedsup_actors.store.history import POSTGRES
from schedsup_actors.store.postgres_connections import Connections, PooledConnection
from schedsup_actors.store.postgres_schema import LEASE_MS, migrate, stored_format
from schedsup_actors.store.schema import MIGRATIONS
from schedsup_actors.store.sql import Connection
from schedsup_actors.store.tables import Tables
from schedsup_actors.store.writes import write_items

DEFAULT_SCHEMA = "schedsup"

# Channels and advisory locks are the whole database's, so ours carry a number of this schema's.
_SCHEMA_ID = "'format'::regclass::oid::INTEGER"
_CHANNEL = f"'schedsup ' || {_SCHEMA_ID}"
_LOCKS = {"seats": 0x5C4ED51, "leases": 0x5C4ED52, "config": 0x5C4ED53}
_MEMBERS = """SELECT engine, slot, host, config, coalesce(rank, 0), role,
        now_ms() - seen_ms <= ?, now_ms() - seen_ms, schedules, next_ms
    FROM seats LEFT JOIN configs ON digest = config WHERE engine IS NOT NULL ORDER BY slot"""
_WRITE_WHOLE_OUTPUTS = """INSERT INTO outputs
    SELECT ticket, length(body), length(body), body, now_ms()
    FROM unnest(?::TEXT[], ?::BYTEA[]) whole (ticket, body) ON CONFLICT DO NOTHING"""
_SWEEP_OUTPUTS = """DELETE FROM outputs WHERE ticket IN (
    SELECT ticket FROM (
        SELECT ticket, max(written_ms) AS last_ms,
            sum(sum(length(body) + 256)) OVER (ORDER BY max(written_ms) DESC) AS kept
        FROM outputs GROUP BY ticket) newer
    WHERE last_ms < ? OR kept > ?)"""


class PostgresJournal(Tables):
    """For any number of threads. It raises Outage for what another try may mend."""

    _dialect = POSTGRES

    def __init__(self, url: str, schema: str = DEFAULT_SCHEMA) -> None:
        self._connections = Connections(url, schema)

    def __str__(self) -> str:
        return "the database"

    @classmethod
    def open(
        cls, url: str, schema: str = DEFAULT_SCHEMA, *, to_read: bool = False
    ) -> "PostgresJournal":
        """Creates or migrates the schema. A reader leaves an older format to its replicas."""
        journal = cls(url, schema)
        try:
            with journal.reading() as db:
                version = stored_format(db, schema)
            if version < (1 if to_read else len(MIGRATIONS)):
                with journal.writing() as db:
                    version = max(migrate(db, schema), len(MIGRATIONS))
            journal.check_format(version)
        except BaseException:
            journal.close()
            raise
        return journal

    def close(self) -> None:
        self._connections.close()

    def reading(self) -> AbstractContextManager[PooledConnection]:
        return self._connections.borrow()

    @contextmanager
    def writing(self) -> Iterator[PooledConnection]:
        with self._connections.borrow() as line, line.transaction():
            yield line

    def listen(self) -> Iterator[bool]:
        """Yields True when a replica has notified, and False after a second in which none has.

        Behind a pooler it yields nothing, since the session that listened would go to others.
        """
        with self._connections.borrow() as line:
            if line.connection.has_pooler:
                return
            [(channel,)] = line.execute(f"SELECT quote_ident({_CHANNEL})").fetchall()
            try:
                line.run(f"LISTEN {channel}")
                while not self._connections.closed.is_set():
                    line.deadline_s = None
                    yield any(True for _ in [*line.connection.notifies(timeout=1, stop_after=1)])
                    line.run("SELECT 1")  # or a lost network would go unnoticed
            finally:
                line.connection.close()

    def keep(self, items: Sequence[Item]) -> None:
        """Write items that belong to no schedule, and so need no lease."""
        with self.writing() as db:
            write_items(db, items)

    def members(self) -> list[Member]:
        with self.reading() as db:
            return read_members(db)

    def output(self, ticket: str, offset: int) -> tuple[bytes, int]:
        sql = "SELECT total, size, body FROM outputs WHERE ticket = ? AND total > ? ORDER BY total"
        with self.reading() as db:
            pieces = db.execute(sql, (ticket, offset)).fetchall()
        kept, end, start = bytearray(), offset, offset
        for total, size, body in pieces:
            # Pieces overlap after a lost answer, and after a gap all before it is too old.
            kept += body[max(0, len(body) - (total - end)) :]
            end, start = total, max(offset, total - size)
        return bytes(kept[max(0, len(kept) - (end - start)) :]), end

    def sweep_shared(self, before_ms: int, output_bytes: int) -> None:
        with self.writing() as db:
            db.execute(_SWEEP_OUTPUTS, (before_ms, output_bytes))
            db.execute("DELETE FROM mail WHERE sent_ms < now_ms() - 60000")


def read_members(db: Connection) -> list[Member]:
    return [Member(*row) for row in db.execute(_MEMBERS, (LEASE_MS,)).fetchall()]


def write_output(db: Connection, ticket: str, kept: bytes, total: int, stored: int = 0) -> None:
    """Add the part of `kept` that is past the offset `stored`, and drop what is no longer kept.

    A row is a piece that ends at the offset `total`, when the run's last `size` bytes were kept.
    """
    if total <= stored:
        return
    sql = "INSERT INTO outputs VALUES (?, ?, ?, ?, now_ms()) ON CONFLICT DO NOTHING"
    db.execute(sql, (ticket, total, len(kept), kept[stored - total :]))
    if start := total - len(kept):
        db.execute("DELETE FROM outputs WHERE ticket = ? AND total <= ?", (ticket, start))


def write_whole_outputs(db: Connection, outputs: Mapping[str, bytes]) -> None:
    """By ticket, in one statement, so they must be short."""
    if outputs:
        db.execute(_WRITE_WHOLE_OUTPUTS, (list(outputs), list(outputs.values())))


def lock(db: Connection, name: Literal["seats", "leases", "config"]) -> None:
    """Until this transaction ends."""
    db.execute(f"SELECT pg_advisory_xact_lock({_LOCKS[name]}, {_SCHEMA_ID})")


def notify(db: Connection) -> None:
    """Have every replica look, once this transaction is committed."""
    db.execute(f"SELECT pg_notify({_CHANNEL}, '')")
