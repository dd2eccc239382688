"""History in rows: records in a row that did not run, for one reason, are folded into one."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from schedsup_actors.model.records import Record

MAX_SCANNED = 10_000  # records, for one page. A longer streak goes on in the next
_BATCH = 2000


class Streak(NamedTuple):
    """A single record is a streak of one."""

    newest: Record
    oldest: Record
    occurrences: int


def fold(records: Iterable[Record]) -> Iterator[Streak]:
    """Both are newest first."""
    for _, group in groupby(records, _streak_key):
        alike = list(group)
        yield Streak(alike[0], alike[-1], sum(record.count or 1 for record in alike))


def _streak_key(record: Record) -> object:
    if record.state is not None or record.is_open:
        return record.id
    return record.schedule, record.disposition, record.reason


def read_streaks(
    read: Callable[[int, int | None], list[Record]], limit: int, before: int | None, *, folds: bool
) -> tuple[list[Streak], bool]:
    """A page, and whether more follows. `read` gives a number of records from before an ID."""
    is_cut = False

    def records() -> Iterator[Record]:
        nonlocal is_cut
        size, below, scanned = limit + 2, before, 0
        while True:
            yield from (batch := read(size, below))
            if len(batch) < size:
                return
            size, below, scanned = _BATCH, batch[-1].id, scanned + size
            if scanned >= MAX_SCANNED:
                is_cut = bool(read(1, below))
                return

    streaks = fold(records()) if folds else (Streak(r, r, r.count or 1) for r in records())
    page = list(islice(streaks, limit + 1))
    return page[:limit], is_cut or len(page) > limit
