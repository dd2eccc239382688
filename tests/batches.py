"""Made-up commits, for tests of the stores."""

from msgspec.structs import replace

from schedsup_actors.model.records import Batch, Cursor, Record


def batch(names):
    """A finished record for each name, whose ID is also its time."""
    records, cursors = [], {}
    for n, name in enumerate(names, 1):
        cursor = cursors.get(name) or Cursor(name, "config", "@daily", "UTC", "once", 0, 0)
        seq = cursor.seq + 1
        records.append(
            Record(n, cursor.last_id, seq, name, name, n, n, "timer", "admitted", "completed")
        )
        cursors[name] = replace(cursor, last_id=n, seq=seq)
    return Batch(records, list(cursors.values()))


def ids(records):
    return [record.id for record in records]
