"""A million stored entries and a million records, written straight into a journal.

`python bench/million.py FOLDER` leaves such a project there. Nothing in it is due for three hours.
"""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

import harness
from schedsup.config import load_config
from schedsup.config.stored import Draft, Drafter, revise
from schedsup.state.definitions import to_rows
from schedsup_actors.model.records import Batch, Cursor, Record
from schedsup_actors.policy import attention
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.store.history import SQLITE, index_records
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.store.writes import write_batch
from schedsup_actors.timing import format_instant

MILLION = 1_000_000
DAYS = 10  # of history, for each of the daily entries
FAILING = 0.02  # of the runs
PREFIXES = ("remind", "report", "trial-end")
SESSIONS = [f"team-{number:02}" for number in range(40)]
HEAD = "".join(f'[sessions.{name}]\ncommand = "true"\nper_schedule = true\n' for name in SESSIONS)

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
_MODELS = 2000  # of each kind. The entries are copies of these, under names of their own
_BATCH = 10_000


def write(folder: Path, size: int = MILLION) -> None:
    """Beside a config that has `HEAD`. A tenth of the entries are daily, and the rest one-shots."""
    chance, now_ms = random.Random(0), int(time.time() * 1000)
    drafter = Drafter(load_config(folder / "schedules.toml"), now_ms, by_bearer=False)

    def model(when: str) -> Draft:
        keys = {"name": "model", "when": when, "session": chance.choice(SESSIONS)}
        return revise(drafter.draft(keys | {"timezone": "UTC"}), None, "0" * 16, now_ms, False)

    def ahead_ms(most_ms: int) -> int:
        return (now_ms + chance.randrange(3 * HOUR_MS, most_ms)) // 60_000 * 60_000

    def named(models: list[Draft], count: int) -> Iterator[tuple[str, Draft]]:
        for _ in range(count):
            yield f"{chance.choice(PREFIXES)}:{chance.getrandbits(56):014x}", chance.choice(models)

    minutes = [ahead_ms(23 * HOUR_MS) % DAY_MS // 60_000 for _ in range(_MODELS)]
    daily = list(named([model(f"{m % 60} {m // 60} * * *") for m in minutes], size // DAYS))
    once = [model(f"at {format_instant(ahead_ms(30 * DAY_MS))}") for _ in range(_MODELS)]

    (folder / ".schedsup").mkdir(0o700, exist_ok=True)
    with closing(SqliteJournal.open(folder / ".schedsup" / "journal.db")) as journal:
        with journal.reading() as db:
            for setting in ("synchronous = OFF", "journal_mode = OFF", "cache_size = -700000"):
                db.execute(f"PRAGMA {setting}")
        with journal.writing() as db:
            for entries in (iter(daily), named(once, size - len(daily))):
                while some := list(islice(entries, _BATCH)):
                    rows = to_rows({name: replace(draft.entry, name=name) for name, draft in some})
                    write_batch(db, Batch([], [], definitions=rows))
            for batch in _history(daily, chance, now_ms):
                write_batch(db, batch)
            db.execute("UPDATE meta SET next_id = ?", (len(daily) * DAYS + 1,))
            while index_records(db, SQLITE, partial(_decode, msgpack.Decoder(Record))):
                pass


def _decode(decoder: msgpack.Decoder[Record], rows: list[tuple[bytes]]) -> list[Record]:
    return [decoder.decode(body) for (body,) in rows]


def _history(daily: list[tuple[str, Draft]], chance: random.Random, now_ms: int) -> Iterator[Batch]:
    """In the order of time, so that a schedule's records lie far apart, as they do in life."""
    daily = sorted(daily, key=lambda pair: pair[1].entry.due_ms or 0)
    cursors: list[Cursor] = [
        replace(first_cursor(draft.schedule, now_ms), name=name) for name, draft in daily
    ]
    for day in range(DAYS):
        records = []
        for place, (name, (entry, _)) in enumerate(daily):
            c, number = cursors[place], day * len(daily) + place + 1
            at_ms = (entry.due_ms or 0) - (DAYS - day) * DAY_MS
            when = (at_ms, at_ms, "timer", "admitted", "completed", "bench")
            run = Record(number, c.last_id, c.seq + 1, name, entry.session or name, *when)
            run = replace(run, exit_code=0, late_ms=1, duration_ms=chance.randrange(50, 9000))
            if chance.random() < FAILING:
                run = replace(run, state="failed", error_code="exit", exit_code=1)
            c = replace(c, last_id=number, run_id=number, seq=run.seq)
            cursors[place] = attention.after(c, run)
            records.append(run)
        yield Batch(records, [])
    yield Batch([], cursors)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    target.mkdir(exist_ok=True)
    harness.write_config(target, [], HEAD)
    write(target)
