"""Searches of the history give the same answers before, while and after records are indexed."""

import random
from contextlib import closing
from fnmatch import fnmatchcase

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from batches import batch
from schedsup_actors.model.records import Mark, Record, RecordFilter, mark_of
from schedsup_actors.store import history
from schedsup_actors.store.schema import MIGRATIONS
from schedsup_actors.store.sqlite import SqliteJournal, _connect
from schedsup_actors.store.writes import write_batch
from schedsup_actors.timing import DAY_MS

NAMES = ["a", "A", "a_b", "a.b", "a:1", "a:12", "b:1"]
GLOBS = [*NAMES, "a*", "a_*", "a:?", "*:1", "*", "?", "%", "a%*", "a\\*", "' OR 1=1 --*"]
ENDS = [
    {},
    {"private": True},
    {"state": "running"},
    {"state": "running", "private": True},
    {"state": "failed", "error_code": "timeout"},
    {"state": None, "disposition": "queued", "reason": "overlap"},
    {"state": None, "disposition": "skipped", "reason": "overlap", "private": True},
]


def made_up(rng):
    written = batch(rng.choices(NAMES, k=150))
    written.records[:] = [
        replace(r, scheduled_ms=rng.randrange(20), cost_usd=rng.choice([None, 0.25, 2]))
        for r in written.records
    ]
    written.records[:] = [
        replace(r, session=rng.choice("xy"), observed_ms=rng.randrange(40), **rng.choice(ENDS))
        for r in written.records
    ]
    return written


def check_reports(journal, records):
    found = journal.by_occurrence(["a", "b:1"], 12, 3)
    assert {r.schedule for r in found} == {"a", "b:1"}
    own = [r for r in records if r.schedule == "a"]
    last_three = sorted({r.scheduled_ms for r in own if r.scheduled_ms < 12})[-3:]
    assert all(r in found for r in own if r.is_open or r.scheduled_ms in last_three)
    for name in (None, "a"):
        runs = [r for r in records if r.private and r.state and name in (None, r.schedule)]
        parts = journal.costs(5, 35, DAY_MS - 20, name)  # midnight is at 20 ms
        for day, span in enumerate((range(5, 20), range(20, 35))):
            costs = [r.cost_usd or 0 for r in runs if r.observed_ms in span]
            assert sum(p.runs for p in parts if p.day == day) == len(costs)
            assert sum(p.usd or 0 for p in parts if p.day == day) == sum(costs)


def check_time_ranges(journal, records):
    ranges, edges = journal.time_ranges(), [5, 20, 35]
    unindexed = ranges.unindexed(5, 35, 999)
    closed = [r for r in records if r.session == "x" and not r.is_open]
    indexed = [r for r in closed if 5 <= r.observed_ms < 35 and r not in unindexed]
    assert sorted(ranges.latest("x", 5, 35, 999), key=lambda r: r.id) == indexed
    for tally, span in zip(ranges.tally("x", edges), (range(5, 20), range(20, 35)), strict=True):
        within = [r for r in indexed if r.observed_ms in span]
        failed = [r.id for r in within if r.state == "failed"]
        assert tally[:3] == (len(within), len(failed), sum(r.state is None for r in within))
        assert tally.failure_id in (failed or [None])
    assert ("x" in ranges.failed_sessions(5, 35, 99)) == any(r.state == "failed" for r in indexed)
    assert all(r.state and r.observed_ms < 20 for r in ranges.runs_before("x", 20, 5))
    assert ranges.first_after("a", 999) is None
    assert (ranges.stored_sessions(), ranges.due("x", 0, 2**62 + 1, 9)) == ([], [])
    assert ranges.count_due("x", [-1, 20, 2**62 + 1]) == [0, 0]


def check(journal, records, rng):
    check_time_ranges(journal, records)
    check_reports(journal, records)
    matches = 0
    for _ in range(40):
        choices = (GLOBS, ["completed", "failed", "queued", "skipped", "running"])
        choices += (["overlap", "timeout"], "xy", range(30), range(10, 40))
        wanted = RecordFilter(*(rng.choice(c) if rng.random() < 0.35 else None for c in choices))
        expected = [
            r
            for r in sorted(records, key=lambda r: (r.observed_ms, r.id), reverse=True)
            if fnmatchcase(r.schedule, wanted.names or "*")
            and wanted.state in (None, r.state, r.disposition)
            and wanted.reason in (None, r.reason, r.error_code)
            and wanted.session in (None, r.session)
            and (wanted.since_ms or 0) <= r.observed_ms < (wanted.until_ms or 99)
        ]
        found = []
        while page := journal.search(wanted, 25, found[-1].id if found else None):
            found += page
        assert found == expected, wanted
        matches += len(found)
    assert matches


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    for name, rows in {"INDEX_ROWS": 50, "_SCAN_ROWS": 40, "_MAX_COUNTED": 50}.items():
        monkeypatch.setattr(history, name, rows)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_every_filter_pages_alike_however_much_is_indexed(backend, request):
    if backend == "sqlite":
        journal = SqliteJournal.in_memory()
    else:
        from schedsup_actors.store.postgres import PostgresJournal

        journal = PostgresJournal.open(request.getfixturevalue("database_url"))
    rng = random.Random(1)
    written = made_up(rng)
    with closing(journal):
        with journal.writing() as db:
            write_batch(db, written)
        for is_behind in (True, False):
            check(journal, written.records, rng)
            assert journal.sweep(0, 999, 0) is is_behind
        check(journal, written.records, rng)
        with journal.reading() as db:
            left = db.execute("SELECT id FROM records WHERE outcome IS NULL ORDER BY id").fetchall()
        assert left == [(r.id,) for r in written.records if r.is_open]


def test_format_1_is_searched_before_and_after_its_migration(tmp_path):
    rng, path = random.Random(2), tmp_path / "journal.db"
    records = made_up(rng).records
    with closing(_connect(path.as_uri())) as db:
        for statement in ("BEGIN", *MIGRATIONS[0], "PRAGMA user_version = 1"):
            db.execute(statement)
        for r in records:
            row = (r.id, r.prev, r.seq, r.schedule, r.observed_ms, mark_of(r), msgpack.encode(r))
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        db.execute("COMMIT")
    with closing(SqliteJournal.open_to_read(path)) as reader:
        check(reader, records, rng)
    with closing(SqliteJournal.open(path)) as journal:
        journal.sweep(0, 999, 0)
        check(journal, records, rng)


@pytest.mark.parametrize(
    ("outcome", "mark"),
    [
        ({"disposition": "skipped", "reason": "precheck"}, Mark.FINE),
        ({"disposition": "admitted", "state": "failed", "error_code": "precheck"}, Mark.FAILED),
    ],
)
def test_a_precheck_that_crashes_is_a_failure_and_one_that_skips_is_not(outcome, mark):
    assert mark_of(Record(1, 0, 1, "a", "a", 0, 0, "timer", **outcome)) == mark
