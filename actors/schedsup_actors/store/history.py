"""Searches of the history, and the indexes that answer them.

A commit leaves a record's searchable columns null, and so adds it only to the end of one index,
`unindexed_records`. The sweep fills them in once the record is closed, after which it never
changes. A search decodes the records that are still unindexed, and asks an index for the rest.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from schedsup_actors.model.records import Record, RecordFilter
from schedsup_actors.store.sql import Connection, with_rows
from schedsup_actors.store.writes import RECORD_COLUMNS

INDEX_ROWS = 500  # in one sweep
MAX_ID = 2**63 - 1

_SCAN_ROWS = 2000
# An index is judged by counting its matches, up to this many.
_MAX_COUNTED = 50_000
# The columns that the sweep fills in.
_SEARCHABLE: dict[str, Callable[[Record], object]] = {
    "outcome": lambda record: _outcome(record),
    "reason": lambda record: _reason(record),
    "session": lambda record: record.session,
    "scheduled_ms": lambda record: record.scheduled_ms,
    "stretch": lambda record: 1 if (record.count or 1) > 1 else None,
    "prompted": lambda record: 1 if record.is_prompted_run else None,
    "tokens": lambda record: record.tokens,
    "cost_usd": lambda record: record.cost_usd,
}
# An upsert, because UPDATE ... FROM is too new for some SQLites. The rows always exist.
_INDEX = f"""INSERT INTO records ({RECORD_COLUMNS}, {", ".join(_SEARCHABLE)}) VALUES {{}}
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{c} = excluded.{c}" for c in _SEARCHABLE)}"""

Decode = Callable[[list[Any]], list[Record]]  # from rows that hold only a body
_Place = tuple[int, int]  # a record's `observed_ms` and ID, by which a search is ordered


class Dialect(NamedTuple):
    """What SQLite and PostgreSQL say differently."""

    matches: str  # the operator for a pattern
    wildcards: dict[int, str]  # translates a glob into such a pattern
    use_index: str
    skip_locked: str


SQLITE = Dialect("GLOB", str.maketrans({"[": "[[]"}), "INDEXED BY {}", "")
POSTGRES = Dialect(
    "LIKE",
    str.maketrans({"*": "%", "?": "_", "%": r"\%", "_": r"\_", "\\": r"\\"}),
    "",
    "FOR UPDATE SKIP LOCKED",  # every replica sweeps
)


class Condition(NamedTuple):
    """Part of a WHERE clause. What users wrote is only ever in its values."""

    sql: str
    values: tuple[object, ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"{self.sql} AND {other.sql}", self.values + other.values)


def index_records(db: Connection, dialect: Dialect, decode: Decode) -> bool:
    """Index the oldest closed records that are not yet. True if there may be more."""
    sql = f"""SELECT {RECORD_COLUMNS} FROM records {dialect.use_index.format("unindexed_records")}
        WHERE outcome IS NULL AND mark <= 0 ORDER BY id LIMIT ? {dialect.skip_locked}"""
    rows = db.execute(sql, (INDEX_ROWS,)).fetchall()
    values: list[Any] = []
    for row, record in zip(rows, decode([row[-1:] for row in rows]), strict=True):
        values += (*row, *(value_of(record) for value_of in _SEARCHABLE.values()))
    with_rows(db, _INDEX, 7 + len(_SEARCHABLE), values)
    return len(rows) == INDEX_ROWS


class Search:
    """One page of the records that pass a filter, newest first."""

    def __init__(
        self, db: Connection, dialect: Dialect, decode: Decode, wanted: RecordFilter, limit: int
    ) -> None:
        self._db = db
        self._dialect = dialect
        self._decode = decode
        self._wanted = wanted
        self._is_glob = wanted.is_glob
        self._limit = limit

    def page(self, before: int | None, *, has_indexes: bool) -> list[Record]:
        if (bounds := self._bounds(before)) is None:
            return []
        # In this order, a record that is indexed meanwhile is found twice, and not never.
        found = self._scan(bounds, has_indexes)
        return self._newest(found + self._look_up(bounds)) if has_indexes else found

    def _bounds(self, before: int | None) -> Condition | None:
        """None if nothing is left before that record."""
        since_ms, until_ms = self._wanted.since_ms, self._wanted.until_ms
        end: _Place = (MAX_ID if until_ms is None else until_ms, 0)
        if before is not None:  # it may have been swept since the last page
            sql = "SELECT observed_ms, id FROM records WHERE id <= ? ORDER BY id DESC LIMIT 1"
            if not (rows := self._db.execute(sql, (before,)).fetchall()):
                return None
            end = min(end, (rows[0][0], before))
        sql = "observed_ms >= ? AND (observed_ms, id) < (?, ?)"
        return Condition(sql, (-MAX_ID if since_ms is None else since_ms, *end))

    def _scan(self, bounds: Condition, has_indexes: bool) -> list[Record]:
        where, source = bounds & self._name_matches(), "records"
        if has_indexes:
            where &= Condition("outcome IS NULL")
            source += " " + self._dialect.use_index.format("unindexed_records")
        sql = f"""SELECT body FROM {source} WHERE {where.sql} AND id < ? AND observed_ms > ?
            ORDER BY id DESC LIMIT {_SCAN_ROWS}"""
        found: list[Record] = []
        below, after_ms = MAX_ID, -MAX_ID
        while rows := self._db.execute(sql, (*where.values, below, after_ms)).fetchall():
            records = self._decode(rows)
            found = self._newest(found + [r for r in records if _passes(r, self._wanted)])
            below = records[-1].id
            if len(found) == self._limit:  # the rest have lower IDs, so must be later to count
                after_ms = found[-1].observed_ms
        return found

    def _look_up(self, bounds: Condition) -> list[Record]:
        where = bounds = bounds & Condition("outcome IS NOT NULL")
        choices = dict(self._indexes())
        for condition in choices.values():
            where &= condition
        where &= self._name_matches()
        index = self._narrowest(choices, bounds)
        # A sum keeps PostgreSQL from walking the index by time for the sake of its order.
        time = "observed_ms + 0" if index == "records_by_name" and self._is_glob else "observed_ms"
        sql = f"""SELECT body FROM records WHERE id IN (
            SELECT id FROM records {self._dialect.use_index.format(index)} WHERE {where.sql}
            ORDER BY {time} DESC, id DESC LIMIT ?)"""
        return self._decode(self._db.execute(sql, (*where.values, self._limit)).fetchall())

    def _indexes(self) -> Iterator[tuple[str, Condition]]:
        """Those that could answer, each with its part of the filter."""
        wanted = self._wanted
        equal = {"outcome": wanted.state, "reason": wanted.reason, "session": wanted.session}
        for column, value in equal.items():
            if value is not None:
                yield f"records_by_{column}", Condition(f"{column} = ?", (value,))
        if wanted.names is not None and not self._is_glob:
            yield "records_by_name", Condition("schedule = ?", (wanted.names,))
        elif prefix := wanted.prefix:
            span = (prefix, prefix + "~")  # which sorts after all that a name may hold
            yield "records_by_name", Condition("schedule >= ? AND schedule < ?", span)

    def _narrowest(self, choices: dict[str, Condition], bounds: Condition) -> str:
        if len(choices) == 1 and not self._is_glob:
            return next(iter(choices))
        counts = {}
        for index, condition in choices.items():
            where = bounds & condition
            sql = f"""SELECT count(*) FROM (SELECT 1 FROM records
                {self._dialect.use_index.format(index)} WHERE {where.sql} LIMIT ?) counted"""
            [(counts[index],)] = self._db.execute(sql, (*where.values, _MAX_COUNTED)).fetchall()
        # All that a prefix matches must be sorted. The other indexes are in order already.
        is_broad = self._is_glob and counts.get("records_by_name") == _MAX_COUNTED
        if is_broad and (len(counts) > 1 or self._is_common_lately(bounds)):
            del counts["records_by_name"]
        return min(counts, key=counts.__getitem__, default="records_by_time")

    def _is_common_lately(self, bounds: Condition) -> bool:
        """Whether a short walk back in time fills the page with names that match."""
        index, matches = self._dialect.use_index.format("records_by_time"), self._name_matches()
        sql = f"""SELECT 1 FROM (SELECT schedule FROM records {index} WHERE {bounds.sql}
            ORDER BY observed_ms DESC, id DESC LIMIT ?) latest WHERE {matches.sql} LIMIT ?"""
        values = (*bounds.values, _MAX_COUNTED, *matches.values, self._limit)
        return len(self._db.execute(sql, values).fetchall()) == self._limit

    def _name_matches(self) -> Condition:
        if (glob := self._wanted.names) is None:
            return Condition("1 = 1")
        pattern = glob.translate(self._dialect.wildcards)
        return Condition(f"schedule {self._dialect.matches} ?", (pattern,))

    def _newest(self, records: list[Record]) -> list[Record]:
        by_place = {(record.observed_ms, record.id): record for record in records}
        return [by_place[place] for place in sorted(by_place, reverse=True)[: self._limit]]


def _outcome(record: Record) -> str:
    return record.state or record.disposition


def _reason(record: Record) -> str | None:
    return record.reason or record.error_code


def _passes(record: Record, wanted: RecordFilter) -> bool:
    """As to the fields that only an unindexed record's body has."""
    return (
        wanted.state in (None, _outcome(record))
        and wanted.reason in (None, _reason(record))
        and wanted.session in (None, record.session)
    )
