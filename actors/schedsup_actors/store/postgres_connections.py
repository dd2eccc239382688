"""Connections to PostgreSQL: the pool, their settings and their deadlines.

A connection that leads straight to the server gets its settings once, and keeps its prepared
statements. Behind a pooler such as PgBouncer, each transaction may get another of the server's
sessions, and that session then goes to another client. There, every statement is in a transaction,
the settings are that transaction's, and no statement has a name.
"""

import logging
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, Self

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Composable, Identifier
from psycopg_pool import ConnectionPool, PoolTimeout

from schedsup_actors.model.errors import Outage, RequestError, StoreError
from schedsup_actors.store.schema import MIGRATIONS
from schedsup_actors.store.sql import Rows

# A call that takes longer is broken off, since a lost network gives no error of its own.
CALL_TIMEOUT_S = 10.0
# The server ends a transaction that a frozen or cut-off replica has left open, with its locks.
# That timer stops once a statement's first message is in, so each is prepared apart, and its
# values come first. Nor does it run while an answer goes unread: TCP's own timeout covers that.
ABANDONED_MS = 3000
MAX_CONNECTIONS = 20
_POLL_S = 0.05

_DEFAULTS = {"connect_timeout": 3, "target_session_attrs": "read-write"}
# No plan is kept: one that was made for a small table would scan it once it is large.
_SETTINGS = SQL("""SELECT set_config('search_path', {path}, {local}),
    set_config('schedsup.format', {format}, {local}),
    set_config('idle_in_transaction_session_timeout', {abandoned_ms}, {local}),
    set_config('tcp_keepalives_idle', '2', {local}),
    set_config('tcp_keepalives_interval', '1', {local}),
    set_config('tcp_keepalives_count', '3', {local}),
    set_config('tcp_user_timeout', '5000', {local}),
    set_config('plan_cache_mode', 'force_custom_plan', {local}),
    set_config('default_transaction_isolation', 'read committed', {local}),
    set_config('synchronous_commit',
        replace(current_setting('synchronous_commit'), 'off', 'on'), {local})""")

# The pool's warnings would go to stderr, and each of them reaches a caller as an Outage.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class _Connection(psycopg.Connection[Any]):
    has_pooler: bool | None = None  # found out on its first use

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """The pool connects on its own threads, and tells nobody why it could not."""
        on_failure: Callable[[psycopg.Error], None] = options.pop("on_failure")
        try:
            return super().connect(conninfo, **options)
        except psycopg.Error as error:
            on_failure(error)
            raise


class _Fetched(NamedTuple):
    rows: list[Any]

    def fetchall(self) -> list[Any]:
        return self.rows


class PooledConnection:
    """A connection borrowed from the pool. It takes the SQL that the two stores share."""

    def __init__(self, connection: _Connection, schema: str) -> None:
        self.connection = connection
        self.timeout_s = CALL_TIMEOUT_S
        self.deadline_s: float | None = None
        self._schema = schema

    def set_up(self) -> None:
        """A pooler makes up the process ID that it gives a new client."""
        [(pid,)] = self.run("SELECT pg_backend_pid()").fetchall()
        has_pooler = pid != self.connection.info.backend_pid
        if not has_pooler:
            self.run(_settings(self._schema, local=False))
        self.connection.has_pooler = has_pooler

    def run(self, sql: str | Composable) -> Rows:
        """SQL with no placeholders, sent as one message."""
        self.deadline_s = time.monotonic() + self.timeout_s
        text = sql if isinstance(sql, str) else sql.as_string(self.connection)
        return self.connection.execute(text.encode(), prepare=False)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        self.deadline_s = time.monotonic() + self.timeout_s
        connection, numbered = self.connection, _numbered(sql)
        if not connection.has_pooler:
            return psycopg.RawCursor(connection).execute(numbered, parameters, binary=True)
        if connection.info.transaction_status != pq.TransactionStatus.IDLE:
            return _execute_unnamed(connection, numbered, parameters)
        with self.transaction():
            return _execute_unnamed(connection, numbered, parameters)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
        if self.connection.has_pooler:
            begin += f"; {_settings(self._schema, local=True)}"
        try:
            self.run(begin)
            yield
        except BaseException:
            with suppress(psycopg.Error):
                self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def abort(self) -> None:
        with suppress(OSError, psycopg.Error):
            number = self.connection.fileno()
            with socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM) as twin:
                twin.shutdown(socket.SHUT_RDWR)


@lru_cache(maxsize=8)
def _settings(schema: str, *, local: bool) -> str:
    return _SETTINGS.format(
        path=f"{Identifier(schema).as_string()}, pg_temp",
        format=str(len(MIGRATIONS)),
        abandoned_ms=str(ABANDONED_MS),
        local=local,
    ).as_string()


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def _execute_unnamed(connection: _Connection, sql: bytes, parameters: Sequence[Any]) -> Rows:
    """Through libpq, since a cursor prepares a statement apart only under a name."""

    def checked(result: pq.abc.PGresult) -> pq.abc.PGresult:
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return result
        if connection.closed:
            raise psycopg.OperationalError(result.get_error_message())
        raise psycopg.errors.error_from_result(result)

    adapter, server = Transformer(connection), connection.pgconn
    values: Any = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
    checked(server.prepare(b"", sql, adapter.types))
    result = checked(server.exec_prepared(b"", values, adapter.formats, pq.Format.BINARY))
    adapter.set_pgresult(result)
    return _Fetched(adapter.load_rows(0, result.ntuples, tuple))


class Connections:
    """The connection pool, for any number of threads. Raises Outage if a retry may succeed."""

    def __init__(self, url: str, schema: str) -> None:
        try:
            options = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "UTF8"}
        except psycopg.Error:  # its message would quote the password
            raise StoreError("database_url is not a PostgreSQL URL", code="invalid_url") from None
        self.closed = threading.Event()
        self._schema = schema
        self._busy: set[PooledConnection] = set()
        self._failure: psycopg.Error | None = None  # of the latest attempt to connect that failed
        options |= {"autocommit": True, "prepare_threshold": 0, "on_failure": self._note_failure}
        self._pool = ConnectionPool(
            connection_class=_Connection,
            kwargs=options,
            min_size=0,
            max_size=MAX_CONNECTIONS,
            reconnect_timeout=0,  # callers try again, sooner than the pool's backoff would
            open=True,
        )
        threading.Thread(target=self._keep_deadlines, name="database", daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        for pooled in list(self._busy):
            pooled.abort()
        self._pool.close(_POLL_S)

    def _note_failure(self, error: psycopg.Error) -> None:
        self._failure = error

    def _keep_deadlines(self) -> None:
        while not self.closed.wait(1):
            for pooled in list(self._busy):
                if pooled.deadline_s is not None and time.monotonic() > pooled.deadline_s:
                    pooled.abort()

    def _take(self) -> _Connection:
        earlier = self._failure
        while True:
            try:
                return self._pool.getconn(_POLL_S)
            except PoolTimeout:
                if (failure := self._failure) is not None and failure is not earlier:
                    raise _translate(failure) from None
            except psycopg.Error as error:
                raise _translate(error) from None

    @contextmanager
    def borrow(self) -> Iterator[PooledConnection]:
        pooled = PooledConnection(connection := self._take(), self._schema)
        self._busy.add(pooled)
        try:
            if connection.has_pooler is None:
                pooled.set_up()
            yield pooled
        except psycopg.Error as error:
            problem = _translate(error)
            if isinstance(problem, Outage) and not self.closed.is_set():
                # The others will have gone the same way, or lead to what is no longer the primary.
                self._pool.drain()
            raise problem from None
        finally:
            self._busy.discard(pooled)
            pooled.deadline_s = None
            self._pool.putconn(connection)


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
