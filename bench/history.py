"""A long history, written straight into a journal."""

import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from schedsup_actors.model.records import Batch, Record
from schedsup_actors.store.sqlite import SqliteJournal

RECORDS_EACH = 10


def write(folder: Path, names: list[str]) -> None:
    """Round by round, so that a schedule's records lie far apart, as they do in life."""
    now_ms = int(time.time() * 1000)
    with closing(SqliteJournal.open(folder / ".schedsup" / "journal.db")) as journal:
        snapshot = journal.claim("bench")
        cursors, next_id = [snapshot.cursors[name] for name in names], snapshot.next_id
        for round_ in range(RECORDS_EACH):
            at_ms = now_ms - (RECORDS_EACH - round_) * 3_600_000
            rest = (at_ms, at_ms, "timer", "admitted", "completed", "bench")
            records = [
                Record(next_id + n, c.last_id, c.seq + 1, c.name, c.name, *rest)
                for n, c in enumerate(cursors)
            ]
            pairs = zip(cursors, records, strict=True)
            cursors = [replace(cursor, last_id=r.id, seq=r.seq) for cursor, r in pairs]
            journal.commit(Batch(records, cursors), "bench")
            next_id += len(records)
