"""The tables that only PostgreSQL has, and the steps from each format to the next."""

import re
from zlib import crc32

from psycopg.sql import SQL, Identifier

from schedsup_actors.model.errors import StoreError
from schedsup_actors.store.postgres_connections import PooledConnection
from schedsup_actors.store.schema import MIGRATIONS

LEASE_MS = 5000
MIGRATION_TIMEOUT_S = 3600.0  # to index a large table takes long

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
# A table that is in a publication cannot be updated without one, so these come first.
_PRIMARY_KEYS = (
    "ALTER TABLE format ADD PRIMARY KEY (version)",
    "ALTER TABLE meta ADD PRIMARY KEY (fence)",
    "ALTER TABLE cursors DROP CONSTRAINT cursors_name_key, ADD PRIMARY KEY (name)",
)
_OUTPUT_IN_PIECES = (
    "ALTER TABLE outputs DROP CONSTRAINT outputs_pkey, ADD PRIMARY KEY (ticket, total)"
)
# A replica of format 1 checks the format only as it starts. Its sessions are those that set
# `plan_cache_mode` and state no format, so psql and pg_restore can still write.
_REFUSE_FORMAT_1 = (
    """CREATE FUNCTION refuse_old_replica() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN RAISE 'a newer schedsup has migrated it: upgrade this replica'; END$$""",
    *(
        f"""CREATE TRIGGER refuse_old_replica BEFORE INSERT OR UPDATE OR DELETE ON {table}
            WHEN (coalesce(current_setting('schedsup.format', true), '') = ''
                AND current_setting('plan_cache_mode') = 'force_custom_plan')
            EXECUTE FUNCTION refuse_old_replica()"""
        for table in (
            *("meta", "records", "cursors", "items", "outputs"),
            *("seats", "configs", "leases", "heirs", "edits", "mail"),
        )
    ),
)
_MIGRATIONS = (
    (*MIGRATIONS[0], *_SHARED_SCHEMA),
    (*_PRIMARY_KEYS, *MIGRATIONS[1], _OUTPUT_IN_PIECES, *_REFUSE_FORMAT_1),
    *MIGRATIONS[2:],
)


def stored_format(db: PooledConnection, schema: str) -> int:
    """0 if there are no tables yet."""
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'format'"
    if not db.execute(sql, (schema,)).fetchall():
        return 0
    [(version,)] = db.execute("SELECT version FROM format").fetchall()
    return int(version)


def migrate(db: PooledConnection, schema: str) -> int:
    """Within the caller's one transaction. Returns the format that it found."""
    db.timeout_s = MIGRATION_TIMEOUT_S
    db.run("SET LOCAL statement_timeout = 0")
    db.run(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK}, {crc32(schema.encode()) >> 1})")
    if (version := stored_format(db, schema)) >= len(_MIGRATIONS):
        return version
    if version:
        _refuse_if_in_use(db, version)
    else:
        # IF NOT EXISTS would take the right to create a schema, even where this one exists.
        if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (schema,)).fetchall():
            db.run(SQL("CREATE SCHEMA {}").format(Identifier(schema)))
        db.run("CREATE TABLE format AS SELECT 0 AS version")
    for statements in _MIGRATIONS[version:]:
        for statement in statements:
            db.run(re.sub("|".join(_DIALECT), lambda match: _DIALECT[match[0]], statement))
    db.execute("UPDATE format SET version = ?", (len(_MIGRATIONS),))
    return version


def lock_out_replicas(db: PooledConnection) -> list[str]:
    """None joins or renews until this transaction ends. Returns the hosts of the live ones."""
    db.run("LOCK TABLE seats IN EXCLUSIVE MODE")
    # From when the transaction began, since none could renew while this waited for the lock.
    sql = """SELECT DISTINCT host FROM seats WHERE engine IS NOT NULL
        AND seen_ms >= extract(epoch FROM now()) * 1000 - ? ORDER BY host"""
    return [host for (host,) in db.execute(sql, (LEASE_MS,)).fetchall()]


def _refuse_if_in_use(db: PooledConnection, version: int) -> None:
    if hosts := lock_out_replicas(db):
        message = (
            f"the database has format {version}, and an older schedsup is at work on it"
            f" (on {', '.join(hosts)}): stop every such replica, and then start this one"
        )
        raise StoreError(message, code="format_in_use")
