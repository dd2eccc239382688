"""A long history, written straight into a journal."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from schedsup_actors.model.records import Batch, Record
from schedsup_actors.store.sqlite import SqliteJournal

RECORDS_EACH = 10


def write(
    folder: Path,
    names: list[str],
    each: int = RECORDS_EACH,
    vary: Callable[[Record], Record] = lambda record: record,
) -> None:
    """Round by round, so that a schedule's records lie far apart, as they do in life."""
    now_ms = int(time.time() * 1000)
    with closing(SqliteJournal.open(folder / ".schedsup" / "journal.db")) as journal:
        snapshot = journal.claim("bench")
        cursors, next_id = [snapshot.cursors[name] for name in names], snapshot.next_id
        for round_ in range(each):
            at_ms = now_ms - (each - round_) * 3_600_000
            rest = (at_ms, at_ms, "timer", "admitted", "completed", "bench")
            records = [
                vary(Record(next_id + n, c.last_id, c.seq + 1, c.name, c.name, *rest))
                for n, c in enumerate(cursors)
            ]
            pairs = zip(cursors, records, strict=True)
            cursors = [replace(cursor, last_id=r.id, seq=r.seq) for cursor, r in pairs]
            journal.commit(Batch(records, cursors), "bench")
            next_id += len(records)


def index(folder: Path) -> None:
    """As the sweep has done long since, in a history that grew in its own time."""
    with closing(SqliteJournal.open(folder / ".schedsup" / "journal.db")) as journal:
        while journal.sweep(0, RECORDS_EACH, 0):
            pass
