"""One session's records in a window: all of them, or counts by bucket and some of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from schedsup.service.timeline_coming import Window
from schedsup.service.timeline_views import Bucket
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.records import Cursor, Record, mark_of
from schedsup_actors.store import Reader
from schedsup_actors.store.time_ranges import FAILURES

MAX_UNINDEXED = 20_000  # records that one request decodes
SAMPLE = 12  # of a session that has too many to list, this many are given beside the buckets

_MAX_LOOKED_AT = 2000  # failures, for sessions that no schedule has any longer
_MAX_CUT = 20  # schedules of a session whose oldest record is looked up
_EARLIER_RUNS = 5


class Past(NamedTuple):
    records: list[Record]  # oldest first
    buckets: list[Bucket]


def by_session(records: Iterable[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for record in records:
        found[record.session].append(record)
    return found


class History:
    """For the sessions of one request. A record is in the bucket in which it was decided."""

    def __init__(self, reader: Reader, window: Window, limits: Limits, now_ms: int) -> None:
        self._reader, self._ranges = reader, reader.time_ranges()
        self._window, self._limits = window, limits
        self._kept_from_ms = now_ms - limits.history_age_ms
        # Read first, so that one that is indexed meanwhile is found twice, and not never.
        unindexed = self._ranges.unindexed(window.from_ms, window.until_ms + 1, MAX_UNINDEXED)
        if len(unindexed) == MAX_UNINDEXED:
            self._kept_from_ms = max(self._kept_from_ms, unindexed[-1].observed_ms)
        self._unindexed = by_session(unindexed)

    def failed_sessions(self) -> set[str]:
        from_ms, until_ms, _ = self._window
        found = self._ranges.failed_sessions(from_ms, until_ms + 1, _MAX_LOOKED_AT)
        return found | {s for s, rest in self._unindexed.items() if any(map(_failed, rest))}

    def whole_from_ms(self, cursors: Iterable[Cursor]) -> int:
        """Before this, records of these schedules may have been deleted."""
        keep, found_ms = self._limits.history_records, [self._window.from_ms, self._kept_from_ms]
        cut = sorted((c for c in cursors if c.seq > keep), key=lambda cursor: -cursor.seq)
        for cursor in cut[:_MAX_CUT]:  # those with the most records lose them soonest
            if (first_ms := self._ranges.first_after(cursor.name, cursor.seq - keep)) is None:
                kept = self._reader.history(cursor.name, min(keep, MAX_UNINDEXED))
                first_ms = kept[-1].observed_ms if kept else 0
            found_ms.append(first_ms)
        return max(found_ms)

    def of(
        self, session: str, cursors: Sequence[Cursor], open_records: list[Record], most: int
    ) -> Past:
        window, ranges = self._window, self._ranges
        unindexed = self._unindexed.get(session, [])
        tallies = ranges.tally(session, window.edges)
        is_dense = sum(tally.records for tally in tallies) + len(unindexed) > most
        limit = SAMPLE if is_dense else most
        records = [
            *unindexed[:limit],
            *ranges.latest(session, window.from_ms, window.until_ms + 1, limit),
        ]
        records += self._reaching_in(session, cursors)
        waiting_last = sorted(open_records, key=lambda record: record.state is None)
        records += [r for r in waiting_last if r.observed_ms <= window.until_ms][:most]
        if not is_dense:
            return Past(_in_order(records), [])
        counts = Counter(window.bucket_of(r.observed_ms) for r in unindexed)
        troubled = [record for record in unindexed if mark_of(record) < 0]
        failed = Counter(window.bucket_of(r.observed_ms) for r in troubled if _failed(r))
        dropped = Counter(window.bucket_of(r.observed_ms) for r in troubled if not _failed(r))
        buckets = [
            Bucket(n, t.records + counts[n], t.failed + failed[n], t.dropped + dropped[n])
            for n, t in enumerate(tallies)
            if t.records or counts[n]
        ]
        failures = {window.bucket_of(r.observed_ms): r for r in reversed(troubled) if _failed(r)}
        ids = [t.failure_id for n, t in enumerate(tallies) if t.failure_id and n not in failures]
        return Past(_in_order([*records, *failures.values(), *self._reader.records(ids)]), buckets)

    def _reaching_in(self, session: str, cursors: Sequence[Cursor]) -> list[Record]:
        """Runs that were decided before the window, and ended in it or after it."""
        from_ms = self._window.from_ms
        runs = self._ranges.runs_before(session, from_ms, _EARLIER_RUNS)
        runs += self._reader.records([cursor.run_id for cursor in cursors[:_MAX_CUT]])
        return [run for run in runs if run.observed_ms < from_ms <= run.ended_ms]


def _failed(record: Record) -> bool:
    return record.state in FAILURES and mark_of(record) < 0


def _in_order(records: list[Record]) -> list[Record]:
    return sorted({record.id: record for record in records}.values(), key=lambda r: r.id)
