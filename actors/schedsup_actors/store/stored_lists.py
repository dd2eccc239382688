"""The SQL that counts and lists stored entries for the board, each part from an index."""

from schedsup_actors.model.records import TIMED_DISABLE
from schedsup_actors.model.stored_filter import StoredFilter
from schedsup_actors.policy.attention import GONE_ONE_SHOT_MS
from schedsup_actors.store.history import Condition, Dialect
from schedsup_actors.store.sql import Connection

_ANY = Condition("1 = 1")
_IS_TROUBLED = "troubled_ms IS NOT NULL AND resident = 0"
_ROW = "SELECT 1 FROM definitions d WHERE d.name = listed.name AND d.origin = 'stored'"
# A cursor stays absent until an entry that is put under its name again has been loaded.
_EXISTS = f"(absent_ms IS NULL OR EXISTS ({_ROW}))"


class StoredList:
    """The names that pass a filter."""

    def __init__(self, db: Connection, dialect: Dialect, wanted: StoredFilter, now_ms: int) -> None:
        self._db = db
        self._use = dialect.use_index.format
        self._wanted = wanted
        self._now_ms = now_ms
        self._troubled = f"cursors listed {self._use('troubled_cursors')}"

    def count(self) -> int:
        if self._wanted.part != "untroubled":
            return self._count(self._source())
        # To subtract keeps it to the indexes, where a join would look at every row.
        troubled = self._select(self._troubled, Condition(f"{_IS_TROUBLED} AND {_EXISTS}"))
        return self._count_all() - self._count(troubled)

    def names(self, offset: int, limit: int) -> list[str]:
        source = self._source()
        order = "due_ms" if self._is_by_due else "name"
        sql = f"{source.sql} ORDER BY {order} LIMIT ? OFFSET ?"
        return [row[0] for row in self._db.execute(sql, (*source.values, limit, offset)).fetchall()]

    @property
    def _is_by_due(self) -> bool:
        """A session's entries are indexed by when they are due, and not by name."""
        wanted = self._wanted
        is_whole = wanted.part == "untroubled" and not wanted.prefix and wanted.after is None
        return is_whole and wanted.session is not None

    def _source(self) -> Condition:
        since = (self._now_ms - GONE_ONE_SHOT_MS,)
        match self._wanted.part:
            case "attention":
                where = f"{_IS_TROUBLED} AND (troubled_ms > ? OR {_EXISTS})"
                return self._select(self._troubled, Condition(where, since))
            case "gone":
                where = f"{_IS_TROUBLED} AND troubled_ms <= ? AND NOT {_EXISTS}"
                return self._select(self._troubled, Condition(where, since))
            case "disabled":
                return self._disabled()
        untroubled = f"""NOT EXISTS (SELECT 1 FROM cursors c {self._use("troubled_cursors")}
            WHERE c.name = listed.name AND {_IS_TROUBLED})"""
        if self._is_by_due:
            return self._of_session("name, due_ms", Condition(untroubled))
        if self._is_session_narrower():
            return self._of_session("name", Condition(untroubled) & self._names())
        return self._select("definitions listed", Condition(f"origin = 'stored' AND {untroubled}"))

    def _is_session_narrower(self) -> bool:
        """No index has both a session and a name, so the rows of one or the other must be read."""
        if self._wanted.session is None:
            return False
        size, names = self._count(self._of_session("1", _ANY)), self._names()
        sql = f"SELECT 1 FROM definitions WHERE {names.sql} LIMIT ?"
        return self._count(Condition(sql, (*names.values, size + 1))) > size

    def _disabled(self) -> Condition:
        timed = "(SELECT key AS name, kind, expires_ms FROM items) listed"
        parts = (
            self._select(
                f"definitions listed {self._use('disabled_definitions')}", Condition("enabled = 0")
            ),
            self._select(
                timed, Condition("kind = ? AND expires_ms > ?", (TIMED_DISABLE, self._now_ms))
            ),
            self._select(
                f"cursors listed {self._use('paused_cursors')}",
                Condition("paused = 1 AND resident = 0 AND absent_ms IS NULL"),
            ),
        )
        values = tuple(value for part in parts for value in part.values)
        return Condition(" UNION ".join(part.sql for part in parts), values)

    def _of_session(self, columns: str, where: Condition) -> Condition:
        where &= Condition("session = ?", (self._wanted.session,))
        rows = f"SELECT {columns} FROM definitions listed"
        sql = f"""{rows} {self._use("due_definitions")} WHERE {where.sql} AND due_ms IS NOT NULL
            UNION ALL {rows} {self._use("resident_definitions")} WHERE {where.sql}
            AND due_ms IS NULL AND origin = 'stored'"""
        return Condition(sql, where.values * 2)

    def _count_all(self) -> int:
        wanted = self._wanted
        if self._is_by_due:
            return self._count(self._of_session("1", _ANY))
        if self._is_session_narrower():
            return self._count(self._of_session("1", self._names()))
        if wanted.session is None and wanted.after is None and not wanted.prefix:
            return int(self._db.execute("SELECT stored_entries FROM meta").fetchall()[0][0])
        every = self._select("definitions listed", _ANY)
        others = self._select(
            f"definitions listed {self._use('resident_definitions')}",
            Condition("due_ms IS NULL AND origin <> 'stored'"),
        )
        return self._count(every) - self._count(others)

    def _names(self) -> Condition:
        prefix, after = self._wanted.prefix, self._wanted.after
        # One lower bound, so that a later page starts at its place in the index.
        start, sign = (after, ">") if after and after >= prefix else (prefix, ">=")
        return Condition(f"name {sign} ? AND name < ?", (start, prefix + "~"))

    def _select(self, table: str, where: Condition) -> Condition:
        where, session = where & self._names(), self._wanted.session
        if session is not None:
            is_row = table.startswith("definitions")
            sql = "session = ?" if is_row else f"EXISTS ({_ROW} AND d.session = ?)"
            where &= Condition(sql, (session,))
        return Condition(f"SELECT name FROM {table} WHERE {where.sql}", where.values)

    def _count(self, source: Condition) -> int:
        sql = f"SELECT count(*) FROM ({source.sql}) found"
        [(count,)] = self._db.execute(sql, source.values).fetchall()
        return int(count)
