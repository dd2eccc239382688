"""The timeline's queries: one session's records and stored entries, between two instants.

Each is answered from an index, and counts rows without reading them. Those on records see only
what the sweep has indexed; `unindexed` gives the rest.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple

from schedsup_actors.model.records import Record
from schedsup_actors.store.history import Decode, Dialect
from schedsup_actors.store.sql import Connection

FAILURES = ("failed", "indeterminate")
DROPS = ("skipped", "rejected")

_LOOK_BACK = 1000  # records, for a run that began before a range
_BETWEEN = "session = ? AND observed_ms >= lo AND observed_ms < hi"
_TROUBLED = f"FROM records WHERE {_BETWEEN} AND mark < 0 AND outcome IN"
_TALLY = f"""(SELECT count(*) FROM records WHERE {_BETWEEN}),
    (SELECT count(*) {_TROUBLED} {FAILURES}), (SELECT count(*) {_TROUBLED} {DROPS}), coalesce(
    (SELECT id {_TROUBLED} ('{FAILURES[0]}') ORDER BY observed_ms DESC LIMIT 1),
    (SELECT id {_TROUBLED} ('{FAILURES[1]}') ORDER BY observed_ms DESC LIMIT 1))"""
_DUE = "FROM definitions WHERE due_ms IS NOT NULL AND session"


class Tally(NamedTuple):
    """The records of one bucket."""

    records: int
    failed: int  # or their end was not seen
    dropped: int  # and not on purpose
    failure_id: int | None  # of one that failed


class TimeRanges:
    """A range holds its start, and not its end. `edges` are those of consecutive buckets."""

    def __init__(
        self,
        reading: Callable[[], AbstractContextManager[Connection]],
        dialect: Dialect,
        decode: Decode,
        *,
        is_format_1: bool,
    ) -> None:
        self._reading = reading
        self._dialect = dialect
        self._decode = decode
        self._is_format_1 = is_format_1  # it has no such indexes, and no stored entries

    def unindexed(self, from_ms: int, until_ms: int, limit: int) -> list[Record]:
        """The closed ones of every session, newest first."""
        source = f"{self._dialect.use_index.format('unindexed_records')} WHERE outcome IS NULL AND"
        sql = f"""SELECT body FROM records {"WHERE" if self._is_format_1 else source} mark <= 0
            AND observed_ms >= ? AND observed_ms < ? ORDER BY id DESC LIMIT ?"""
        with self._reading() as db:
            rows = db.execute(sql, (from_ms, until_ms, limit)).fetchall()
        return self._decode(rows)

    def tally(self, session: str, edges: Sequence[int]) -> list[Tally]:
        rows = self._by_bucket(_TALLY, session, edges)
        return [Tally(*row) for row in rows] or [Tally(0, 0, 0, None)] * (len(edges) - 1)

    def latest(self, session: str, from_ms: int, until_ms: int, limit: int) -> list[Record]:
        sql = """SELECT body FROM records WHERE session = ? AND observed_ms >= ? AND observed_ms < ?
            ORDER BY observed_ms DESC, id DESC LIMIT ?"""
        return self._decode(self._rows(sql, session, from_ms, until_ms, limit))

    def runs_before(self, session: str, until_ms: int, limit: int) -> list[Record]:
        sql = f"""SELECT body FROM records WHERE id IN (SELECT id FROM (
            SELECT id, outcome FROM records WHERE session = ? AND observed_ms < ?
            ORDER BY observed_ms DESC, id DESC LIMIT {_LOOK_BACK}) latest
            WHERE outcome NOT IN {DROPS} LIMIT ?)"""
        return self._decode(self._rows(sql, session, until_ms, limit))

    def failed_sessions(self, from_ms: int, until_ms: int, limit: int) -> set[str]:
        """Those of the latest `limit` failures of each kind."""
        sql = """SELECT DISTINCT session FROM (SELECT session FROM records WHERE outcome = ?
            AND observed_ms >= ? AND observed_ms < ? ORDER BY observed_ms DESC LIMIT ?) latest"""
        found = (self._rows(sql, outcome, from_ms, until_ms, limit) for outcome in FAILURES)
        return {session for rows in found for (session,) in rows}

    def first_after(self, name: str, seq: int) -> int | None:
        """When the oldest of a schedule's records that are past this place was decided."""
        sql = """SELECT observed_ms FROM records WHERE schedule = ? AND outcome IS NOT NULL
            AND seq > ? ORDER BY observed_ms LIMIT 1"""
        return next((int(ms) for (ms,) in self._rows(sql, name, seq)), None)

    def stored_sessions(self) -> list[str]:
        """The IDs of the sessions that have stored entries."""
        found = [""]
        while rows := self._rows(f"SELECT session {_DUE} > ? ORDER BY session LIMIT 1", found[-1]):
            found.append(rows[0][0])
        return found[1:]

    def count_due(self, session: str, edges: Sequence[int]) -> list[int]:
        """How many stored entries are next due in each bucket."""
        sql = f"(SELECT count(*) {_DUE} = ? AND due_ms >= lo AND due_ms < hi)"
        counts = [count for (count,) in self._by_bucket(sql, session, edges)]
        return counts or [0] * (len(edges) - 1)

    def due(self, session: str, from_ms: int, until_ms: int, limit: int) -> list[tuple[str, int]]:
        """The names of the stored entries that are due first, and when. Private ones have no ID."""
        sql = (
            f"SELECT name, due_ms {_DUE} = ? AND due_ms >= ? AND due_ms < ? ORDER BY due_ms LIMIT ?"
        )
        return self._rows(sql, session, from_ms, until_ms, limit)

    def _by_bucket(self, columns: str, session: str, edges: Sequence[int]) -> list[Any]:
        buckets = ",".join(["(CAST(? AS BIGINT), CAST(? AS BIGINT))"] * (len(edges) - 1))
        sql = f"WITH bucket (lo, hi) AS (VALUES {buckets}) SELECT {columns} FROM bucket ORDER BY lo"
        bounds = (edge for pair in pairwise(edges) for edge in pair)
        return self._rows(sql, *bounds, *[session] * columns.count("?"))

    def _rows(self, sql: str, *values: object) -> list[Any]:
        if self._is_format_1:
            return []
        with self._reading() as db:
            return db.execute(sql, values).fetchall()
