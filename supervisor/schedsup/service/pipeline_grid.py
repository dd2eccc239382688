"""A pipeline's records as a grid of occurrences by steps, and how far its backfills have got."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.records import Record, RecordView, view
from schedsup_actors.policy.backfills import instants_of
from schedsup_actors.policy.planning import TOLERANCE_MS
from schedsup_actors.timing import Series, format_instant


class GridCell(Struct, frozen=True):
    record: RecordView  # what runs or waits, or else the latest run, or else why there was none
    runs: int


class GridOccurrence(Struct, frozen=True):
    scheduled_for: str
    on_schedule: bool  # it is one of the root's instants as they are now, so a backfill can run it
    cells: dict[str, GridCell]  # by step


class BackfillProgress(Struct, frozen=True):
    id: str
    total: int
    left: int  # occurrences of which a step runs or waits
    next_for: str  # the oldest of those


def grid(
    records: Iterable[Record], instants: Series, before_ms: int, limit: int
) -> list[GridOccurrence]:
    """The last `limit` instants before then that have a record, newest first."""

    @cache  # each step has its own record of a stretch that the root has dropped
    def of_series(first_ms: int, count: int, until_ms: int) -> list[int]:
        return [*_last_of_stretch(instants, first_ms, count, until_ms, limit)]

    found: defaultdict[int, defaultdict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if _lists_its_instants(record):
            own = [ms for ms in instants_of(record) if ms < before_ms][-limit:]
        else:
            # After a change of its timing, the count could reach past when it was recorded.
            until_ms = min(before_ms - 1, record.observed_ms + TOLERANCE_MS)
            own = of_series(record.scheduled_ms, record.count or 1, until_ms)
        for instant_ms in own:
            found[instant_ms][record.schedule].append(record)
    return [
        GridOccurrence(
            format_instant(instant_ms),
            instants.before(instant_ms) == instant_ms,
            {step: _cell(own) for step, own in found[instant_ms].items()},
        )
        for instant_ms in sorted(found, reverse=True)[:limit]
    ]


def _lists_its_instants(record: Record) -> bool:
    return (record.count or 1) == 1 or bool(record.backfill and record.backfill.gaps)


def _last_of_stretch(
    instants: Series, first_ms: int, count: int, until_ms: int, limit: int
) -> Iterator[int]:
    """Newest first. A stretch may have millions, so its end is found by doubling and halving."""
    if first_ms > until_ms:
        return

    def size(last_ms: int) -> int:
        return 1 + instants.count(first_ms, last_ms)

    span_ms = 1000
    while first_ms + span_ms < until_ms and size(first_ms + span_ms) < count:
        span_ms *= 2
    reach = range(first_ms, min(first_ms + span_ms, until_ms))
    instant_ms = instants.before(first_ms + bisect_left(reach, count, key=size))
    for _ in range(limit):
        if instant_ms is None or instant_ms <= first_ms:
            yield first_ms
            return
        yield instant_ms
        instant_ms = instants.before(instant_ms - 1)


def _cell(records: list[Record]) -> GridCell:
    """As for a backfill's `failed`, a later skip does not undo a run."""
    shown = max(records, key=lambda r: (r.is_open, r.state is not None, r.seq))
    one = replace(shown, count=None)  # of a stretch
    return GridCell(view(one), sum(record.state is not None for record in records))


def backfills(records: Iterable[Record]) -> list[BackfillProgress]:
    """Those that are not over, in the order in which they were asked for."""
    left: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    for record in records:
        if record.is_open and record.backfill is not None:
            left[record.backfill.id, record.backfill.total].update(instants_of(record))
    return [
        BackfillProgress(str(number), total, len(instants), format_instant(min(instants)))
        for (number, total), instants in sorted(left.items())
    ]
