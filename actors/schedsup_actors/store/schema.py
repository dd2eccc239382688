"""The journal's tables, as the steps from each stored format to the next.

A commit only appends records at the end of their table, and enters them in no index by schedule:
in a burst, that would dirty one page for each run. A schedule's records form a chain instead, from
its cursor's `last_id` through each record's `prev`. The indexes for searches take a record only
once the sweep has given it an `outcome`: see `history`.
"""

_FORMAT_1 = (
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
# Format 1 kept definitions as items.
_FORMAT_1_ITEMS = "items WHERE kind IN ('resource', 'self')"
FORMAT_1_DEFINITIONS = f"""SELECT key AS name, kind AS origin, body, '' AS revision, '' AS session,
    1 AS enabled, CAST(NULL AS BIGINT) AS due_ms FROM {_FORMAT_1_ITEMS}"""
_FORMAT_2 = (
    # The body comes last, since SQLite reads a row from its start.
    """CREATE TABLE definitions (
        name TEXT PRIMARY KEY, origin TEXT NOT NULL, revision TEXT NOT NULL, session TEXT NOT NULL,
        enabled SMALLINT NOT NULL, due_ms BIGINT, body BLOB NOT NULL)""",
    f"""INSERT INTO definitions SELECT name, origin, revision, session, enabled, due_ms, body
        FROM ({FORMAT_1_DEFINITIONS}) old""",
    f"DELETE FROM {_FORMAT_1_ITEMS}",
    "CREATE INDEX due_definitions ON definitions (session, due_ms) WHERE due_ms IS NOT NULL",
    "CREATE INDEX resident_definitions ON definitions (origin) WHERE due_ms IS NULL",
    "CREATE INDEX disabled_definitions ON definitions (name) WHERE enabled = 0",
    "ALTER TABLE meta ADD stored_entries BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE cursors ADD resident SMALLINT NOT NULL DEFAULT 1",  # 0 for a stored entry's
    "CREATE INDEX resident_cursors ON cursors (resident) WHERE resident = 1",
    "CREATE INDEX paused_cursors ON cursors (name) WHERE paused = 1",
    "ALTER TABLE cursors ADD troubled_ms BIGINT",  # see `policy.attention`
    """CREATE INDEX troubled_cursors ON cursors (name, absent_ms, troubled_ms, resident)
        WHERE troubled_ms IS NOT NULL""",
    *(f"ALTER TABLE records ADD {column} TEXT" for column in ("outcome", "reason", "session")),
    *(f"ALTER TABLE records ADD {column} BIGINT" for column in ("scheduled_ms", "tokens")),
    *(f"ALTER TABLE records ADD {flag} SMALLINT" for flag in ("stretch", "prompted")),  # 1 or null
    "ALTER TABLE records ADD cost_usd DOUBLE PRECISION",
    "CREATE INDEX unindexed_records ON records (id) WHERE outcome IS NULL",
    "CREATE INDEX records_by_time ON records (observed_ms, id, schedule) WHERE outcome IS NOT NULL",
    "CREATE INDEX records_by_name ON records (schedule, observed_ms, id) WHERE outcome IS NOT NULL",
    *(
        f"""CREATE INDEX records_by_{column} ON records ({column}, observed_ms, id)
            WHERE {column} IS NOT NULL"""
        for column in ("outcome", "reason", "session")
    ),
    """CREATE INDEX records_by_occurrence ON records (schedule, scheduled_ms)
        WHERE scheduled_ms IS NOT NULL""",
    "CREATE INDEX stretches ON records (schedule, scheduled_ms) WHERE stretch = 1",
    "CREATE INDEX costs ON records (observed_ms, schedule, tokens, cost_usd) WHERE prompted = 1",
    """CREATE INDEX troubled_records ON records (session, outcome, observed_ms, id)
        WHERE session IS NOT NULL AND mark < 0""",
)
MIGRATIONS: tuple[tuple[str, ...], ...] = (_FORMAT_1, _FORMAT_2)
