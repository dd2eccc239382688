"""The journal in PostgreSQL: connections, the dialect, and kept output."""

import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from schedsup_actors.errors import Outage, RequestError, StoreError
from schedsup_actors.records import Item, Member
from schedsup_actors.store.tables import MIGRATIONS, Connection, Rows, Tables, write_items

# A call that takes longer is broken off, since a lost network gives no error of its own.
PATIENCE_S = 10.0
# The server ends a transaction that a frozen or cut-off replica has left open, with its locks.
# That timer stops once a statement's first message is in, so each is prepared apart, and its
# values come first. Nor does it run while an answer goes unread: TCP's own timeout covers that.
ABANDONED_MS = 3000
LEASE_MS = 5000
CHANNEL = "schedsup"

_SCHEMA_LOCK = 0x5C4ED50
_DIALECT = {"id INTEGER": "id BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
_SHARED_SCHEMA = (
    """CREATE TABLE seats (
        slot INTEGER PRIMARY KEY, engine TEXT UNIQUE, epoch BIGINT NOT NULL,
        fenced BOOLEAN NOT NULL, batch BIGINT NOT NULL,
        last_id BIGINT NOT NULL, seen_ms BIGINT NOT NULL, run_lease_ms BIGINT NOT NULL,
        host TEXT NOT NULL, config TEXT NOT NULL, role TEXT NOT NULL, schedules BIGINT NOT NULL,
        next_ms BIGINT)""",
    "CREATE TABLE configs (digest TEXT PRIMARY KEY, rank BIGINT GENERATED ALWAYS AS IDENTITY)",
    "CREATE TABLE leases (name TEXT PRIMARY KEY, lane TEXT NOT NULL, holder TEXT NOT NULL)",
    "CREATE INDEX leases_by_lane ON leases (lane)",
    "CREATE INDEX leases_by_holder ON leases (holder)",
    "CREATE TABLE heirs (engine TEXT PRIMARY KEY, heir TEXT NOT NULL)",
    "CREATE TABLE edits (number BIGINT PRIMARY KEY, names TEXT NOT NULL)",
    """CREATE TABLE mail (
        id TEXT PRIMARY KEY, addressee TEXT, body BLOB NOT NULL, answer BLOB,
        sent_ms BIGINT NOT NULL)""",
    """CREATE TABLE outputs (
        ticket TEXT PRIMARY KEY, total BIGINT NOT NULL, size BIGINT NOT NULL, body BLOB NOT NULL,
        written_ms BIGINT NOT NULL)""",
    """CREATE FUNCTION now_ms() RETURNS BIGINT LANGUAGE sql
        AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT'""",
)
_MIGRATIONS = ((*MIGRATIONS[0], *_SHARED_SCHEMA), *MIGRATIONS[1:])
_MEMBERS = """SELECT engine, slot, host, config, coalesce(rank, 0), role,
        now_ms() - seen_ms <= ?, now_ms() - seen_ms, schedules, next_ms
    FROM seats LEFT JOIN configs ON digest = config WHERE engine IS NOT NULL ORDER BY slot"""
_SWEEP_OUTPUTS = """DELETE FROM outputs WHERE written_ms < ? OR ticket IN (
    SELECT ticket FROM (
        SELECT ticket, sum(size + 256) OVER (ORDER BY written_ms DESC) AS kept FROM outputs) newer
    WHERE kept > ?)"""


class _Line:
    """A connection that takes the SQL which the two stores share."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self.deadline_s: float | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        self.deadline_s = time.monotonic() + PATIENCE_S
        return psycopg.RawCursor(self.connection).execute(_numbered(sql), parameters, binary=True)

    def break_off(self) -> None:
        with suppress(OSError, psycopg.Error):
            number = self.connection.fileno()
            with socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM) as twin:
                twin.shutdown(socket.SHUT_RDWR)


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class PostgresJournal(Tables):
    """For any number of threads. It raises Outage for what another try may mend."""

    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = {"connect_timeout": 3, **conninfo_to_dict(url)}
        except psycopg.Error:  # its message would quote the password
            raise StoreError("database_url is not a PostgreSQL URL", code="invalid_url") from None
        self._idle: list[_Line] = []
        self._busy: set[_Line] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_deadlines, name="database", daemon=True).start()

    def __str__(self) -> str:
        return "the database"

    @classmethod
    def open(cls, url: str) -> "PostgresJournal":
        """Creates or migrates the schema `schedsup`, as needed."""
        journal = cls(url)
        try:
            journal._migrate()
        except BaseException:
            journal.close()
            raise
        return journal

    def _migrate(self) -> None:
        with self.writing() as db:
            db.execute("SELECT pg_advisory_xact_lock(?)", (_SCHEMA_LOCK,))
            if db.execute("SELECT to_regnamespace('schedsup') IS NULL").fetchall()[0][0]:
                db.execute("CREATE SCHEMA schedsup")
            if db.execute("SELECT to_regclass('format') IS NULL").fetchall()[0][0]:
                db.execute("CREATE TABLE format AS SELECT 0 AS version")
            [(version,)] = db.execute("SELECT version FROM format").fetchall()
            self.check_format(version)
            for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
                for statement in statements:
                    db.execute(re.sub("|".join(_DIALECT), lambda m: _DIALECT[m[0]], statement))
                db.execute("UPDATE format SET version = ?", (number,))

    def close(self) -> None:
        self._closed.set()
        for line in list(self._busy):
            line.break_off()
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().connection.close()

    def _connect(self) -> _Line:
        return _Line(psycopg.connect(autocommit=True, prepare_threshold=0, **self._settings))

    def _set_up(self, line: _Line) -> None:
        """No plan is kept: one that was made for a small table would scan it once it is large."""
        line.execute(
            """SELECT set_config('search_path', 'schedsup', false),
                set_config('idle_in_transaction_session_timeout', ?, false),
                set_config('tcp_keepalives_idle', '2', false),
                set_config('tcp_keepalives_interval', '1', false),
                set_config('tcp_keepalives_count', '3', false),
                set_config('tcp_user_timeout', '5000', false),
                set_config('plan_cache_mode', 'force_custom_plan', false),
                set_config('default_transaction_isolation', 'read committed', false),
                set_config('synchronous_commit',
                    replace(current_setting('synchronous_commit'), 'off', 'on'), false)""",
            (str(ABANDONED_MS),),
        )

    def _keep_deadlines(self) -> None:
        while not self._closed.wait(1):
            for line in list(self._busy):
                if line.deadline_s is not None and time.monotonic() > line.deadline_s:
                    line.break_off()

    @contextmanager
    def _line(self) -> Iterator[_Line]:
        try:
            try:
                line, is_new = self._idle.pop(), False
            except IndexError:
                line, is_new = self._connect(), True
            self._busy.add(line)
            try:
                if is_new:
                    self._set_up(line)
                yield line
            except psycopg.Error:
                line.connection.close()  # it may lead to a server that is no longer the primary
                raise
            finally:
                self._put_back(line)
        except psycopg.Error as error:
            raise _translate(error) from None

    def _put_back(self, line: _Line) -> None:
        self._busy.discard(line)
        line.deadline_s = None
        if line.connection.closed or self._closed.is_set():
            line.connection.close()
            self._close_idle()  # they will have gone the same way
        else:
            self._idle.append(line)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._line() as line:
            yield line

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._line() as line:
            line.execute("BEGIN")
            try:
                yield line
            except BaseException:
                with suppress(psycopg.Error):
                    line.execute("ROLLBACK")
                raise
            line.execute("COMMIT")

    def listen(self) -> Iterator[bool]:
        """Yields True when a replica has rung, and False after a second in which none has."""
        with self._line() as line:
            line.execute(f"LISTEN {CHANNEL}")
            try:
                while not self._closed.is_set():
                    line.deadline_s = None
                    yield any(True for _ in [*line.connection.notifies(timeout=1, stop_after=1)])
                    line.execute("SELECT 1")  # or a lost network would go unnoticed
            finally:
                line.connection.close()

    def keep(self, items: Sequence[Item]) -> None:
        """Write items that belong to no schedule, and so need no lease."""
        with self.writing() as db:
            write_items(db, items)

    def members(self) -> list[Member]:
        with self.reading() as db:
            rows = db.execute(_MEMBERS, (LEASE_MS,)).fetchall()
        return [Member(*row) for row in rows]

    def output(self, ticket: str, offset: int) -> tuple[bytes, int]:
        sql = """SELECT substring(body FROM greatest(0, ? - (total - size))::INTEGER + 1), total
            FROM outputs WHERE ticket = ? AND total > ?"""
        with self.reading() as db:
            found = db.execute(sql, (offset, ticket, offset)).fetchall()
        return (found[0][0], found[0][1]) if found else (b"", offset)

    def sweep_shared(self, before_ms: int, output_bytes: int) -> None:
        with self.writing() as db:
            db.execute(_SWEEP_OUTPUTS, (before_ms, output_bytes))
            db.execute("DELETE FROM mail WHERE sent_ms < now_ms() - 60000")


def write_output(db: Connection, ticket: str, body: bytes, total: int) -> None:
    db.execute(
        """INSERT INTO outputs VALUES (?, ?, ?, ?, now_ms()) ON CONFLICT (ticket) DO UPDATE SET
            total = excluded.total, size = excluded.size, body = excluded.body,
            written_ms = excluded.written_ms
        WHERE excluded.total > outputs.total""",
        (ticket, total, len(body), body),
    )


def ring(db: Connection) -> None:
    """Have every replica look, once this transaction is committed."""
    db.execute(f"NOTIFY {CHANNEL}")


def _translate(error: psycopg.Error) -> Exception:
    # Only the first line: the server's detail may quote a row.
    reason = (error.diag.message_primary or str(error)).partition("\n")[0]
    passing = psycopg.OperationalError | psycopg.InterfaceError
    failed_over = psycopg.errors.ReadOnlySqlTransaction
    if isinstance(error, passing | failed_over | psycopg.errors.IdleInTransactionSessionTimeout):
        return Outage(f"the database cannot be reached: {reason}")
    if isinstance(error, psycopg.DataError):
        return RequestError("that is not text which the database can hold", code="invalid_query")
    return StoreError(f"the database cannot be used: {reason}")
