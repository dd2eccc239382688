"""Reads of the history by occurrence, and sums of its costs.

Like a search, each asks an index for the records that the sweep has indexed, and decodes the rest.
"""

from collections.abc import Collection
from dataclasses import dataclass

from schedsup_actors.model.costs import DayCost
from schedsup_actors.model.records import Record
from schedsup_actors.store.history import Decode, Dialect
from schedsup_actors.store.sql import Connection, among
from schedsup_actors.timing import DAY_MS

_STRETCHES = 16  # of one schedule. Only those of backfills can overlap


@dataclass(frozen=True)
class Reports:
    db: Connection
    dialect: Dialect
    decode: Decode
    has_indexes: bool

    def _using(self, index: str) -> str:
        return "records " + self.dialect.use_index.format(index)

    @property
    def _unindexed(self) -> str:
        if not self.has_indexes:
            return "records WHERE 1 = 1"
        return f"{self._using('unindexed_records')} WHERE outcome IS NULL"

    def by_occurrence(self, names: Collection[str], before_ms: int, limit: int) -> list[Record]:
        # In this order, a record that is indexed meanwhile is found twice, and not never.
        rows = among(self.db, f"SELECT body FROM {self._unindexed} AND schedule IN {{}}", names)
        source = self._using("records_by_occurrence")
        latest = f"""SELECT body FROM {source} WHERE schedule = ? AND scheduled_ms < ?
            AND scheduled_ms >= (SELECT min(scheduled_ms) FROM (
                SELECT DISTINCT scheduled_ms FROM {source} WHERE schedule = ? AND scheduled_ms < ?
                ORDER BY scheduled_ms DESC LIMIT ?) latest)"""
        stretches = f"""SELECT body FROM {self._using("stretches")} WHERE stretch = 1
            AND schedule = ? AND scheduled_ms < ? ORDER BY scheduled_ms DESC LIMIT {_STRETCHES}"""
        for name in names if self.has_indexes else ():
            rows += self.db.execute(latest, (name, before_ms, name, before_ms, limit)).fetchall()
            rows += self.db.execute(stretches, (name, before_ms)).fetchall()
        return list({record.id: record for record in self.decode(rows)}.values())

    def costs(
        self, since_ms: int, until_ms: int, offset_ms: int, name: str | None
    ) -> list[DayCost]:
        wanted = "observed_ms >= ? AND observed_ms < ?" + (" AND schedule = ?" if name else "")
        values: tuple[object, ...] = (since_ms, until_ms, name) if name else (since_ms, until_ms)
        sql = f"SELECT body{', NULL' * 7} FROM {self._unindexed} AND {wanted}"
        if self.has_indexes:  # one statement, or a record that is indexed meanwhile counts twice
            source = f"{self._using('costs')} WHERE"
            if name:
                source = f"{self._using('records_by_name')} WHERE outcome IS NOT NULL AND"
            sql += f""" UNION ALL SELECT NULL, schedule, (observed_ms + ?) / {DAY_MS},
                min(observed_ms), count(*), CAST(sum(tokens) AS BIGINT), sum(cost_usd),
                max(cost_usd) FROM {source} prompted = 1 AND {wanted} GROUP BY 2, 3"""
            values = (*values, offset_ms, *values)
        rows = self.db.execute(sql, values).fetchall()
        records = self.decode([row[:1] for row in rows if row[0] is not None])
        return [
            *(DayCost(*row[1:]) for row in rows if row[0] is None),
            *(_cost_of(record, offset_ms) for record in records if record.is_prompted_run),
        ]


def _cost_of(run: Record, offset_ms: int) -> DayCost:
    day = (run.observed_ms + offset_ms) // DAY_MS
    return DayCost(run.schedule, day, run.observed_ms, 1, run.tokens, run.cost_usd, run.cost_usd)
