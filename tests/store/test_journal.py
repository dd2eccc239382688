"""The journal behaves alike in SQLite and in PostgreSQL."""

from contextlib import closing

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from batches import batch, ids
from schedsup_actors.model.errors import SchedsupError, StoreError
from schedsup_actors.model.records import (
    DELIVERY,
    SPEND,
    TIMED_DISABLE,
    Batch,
    Cursor,
    DefinitionRow,
    Delivery,
    Item,
    Mark,
)
from schedsup_actors.model.stored_filter import StoredFilter
from schedsup_actors.policy.attention import GONE_ONE_SHOT_MS
from schedsup_actors.store import SWEEP_ROWS
from schedsup_actors.store.output import OutputWriter
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.store.writes import write_batch


class InFile:
    newer_format = "PRAGMA user_version = 999"
    format = "PRAGMA user_version"

    def __init__(self, folder):
        self.folder = folder
        self.journal = self.writer = self.open()

    def open(self):
        return SqliteJournal.open(self.folder / "journal.db")

    def start(self, engine):
        return self.writer.claim(engine)


class InDatabase:
    newer_format = "UPDATE format SET version = 999"
    format = "SELECT version FROM format"

    def __init__(self, folder, url):
        self.folder, self._url = folder, url
        self.journal, self.writer = self.open(), None

    def open(self):
        from schedsup_actors.store.postgres import PostgresJournal

        return PostgresJournal.open(self._url)

    def start(self, engine):
        from schedsup_actors.store.leases import LeasedStore, retire

        if self.writer:
            retire(self.journal, self.writer.engine)
        self.writer = LeasedStore(self.journal, self.folder / "output", 60_000)
        next_id = self.writer.claim(engine).next_id
        names = self.writer.acquire({name: name for name in "abc"})
        return replace(self.journal.snapshot(names), next_id=next_id)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    (tmp_path / "output").mkdir()
    if request.param == "sqlite":
        store = InFile(tmp_path)
    else:
        store = InDatabase(tmp_path, request.getfixturevalue("database_url"))
    with closing(store.journal):
        store.start("me")
        yield store


@pytest.fixture
def journal(store):
    return store.journal


@pytest.fixture
def commit(store):
    writer = store.writer

    def commit(written):
        assert not writer.commit(written, "me")

    return commit


def test_a_new_owner_gets_what_is_open_and_the_old_one_is_fenced_out(store, journal, commit):
    written = batch("aab")
    written.records[1] = replace(written.records[1], state="running")
    written.records[2] = replace(written.records[2], state=None, disposition="queued")
    commit(written)
    snapshot = store.start("other")
    with pytest.raises(SchedsupError, match=r"taken over|lease has run out"):
        commit(batch("aabb"))
    assert (snapshot.open_records, snapshot.next_id) == (written.records[1:], 4)
    assert snapshot.cursors == {cursor.name: cursor for cursor in written.cursors}
    assert (ids(journal.history(None, 9)), journal.count_open()) == ([3, 2, 1], (1, 1))
    assert (ids(journal.open_records("b")), ids(journal.open_records(limit=1))) == ([3], [2])
    assert journal.active() == {"a": Mark.RUNNING, "b": Mark.QUEUED}


def test_history_pages_along_a_schedules_chain(journal, commit):
    commit(batch("abaabab"))
    assert ids(journal.history("a", 3)) == [6, 4, 3]
    assert ids(journal.history("a", 3, before=3)) == [1]
    assert ids(journal.history(None, 2, before=6)) == [5, 4]
    assert journal.history("a", 3, before=1) == journal.history("unknown", 3) == []


def test_sweeps_go_round_in_slices_and_spare_what_is_open(store, journal, commit):
    written = batch("b" + "a" * (2 * SWEEP_ROWS))
    written.records[1] = replace(written.records[1], state="running")
    commit(written)
    journal.sweep(0, 2, now_ms=0)
    assert len(journal.history(None, 9999)) == SWEEP_ROWS + 3
    for _ in range(2):
        journal.sweep(0, 2, now_ms=0)
    assert ids(journal.history(None, 9)) == [2 * SWEEP_ROWS + 1, 2 * SWEEP_ROWS, 2, 1]
    journal.sweep(9999, 2, now_ms=0)
    assert ids(journal.history(None, 9)) == [2]
    assert store.start("next").next_id == 2 * SWEEP_ROWS + 2


def test_only_an_absent_cursor_goes_with_its_history(journal, commit):
    written = batch("abc")
    written.cursors[1:] = [replace(cursor, absent_ms=1) for cursor in written.cursors[1:]]
    commit(written)
    journal.sweep(3, 9, now_ms=0)
    assert set(journal.cursors()) == {"a", "c"}


def test_it_tells_what_is_troubled_paused_or_ahead(journal, commit):
    written = batch("aabc")
    written.records[0] = replace(written.records[0], state="failed")
    written.records[1] = replace(written.records[1], state="running")
    written.cursors[0] = replace(written.cursors[0], failing=True, troubled_ms=1)
    written.cursors[1] = replace(written.cursors[1], paused=True)
    written.cursors[2] = replace(written.cursors[2], floor_ms=2**50)
    commit(written)
    assert (journal.troubled(), journal.paused()) == (["a"], ["b"])
    assert journal.ahead(2**49, 9) == written.cursors[2:]
    assert (ids(journal.records([3, 2**60])), list(journal.cursors(["b", "x"]))) == ([3], ["b"])


def test_items_sort_by_their_bytes_and_are_replaced_deleted_and_expire(journal, commit):
    def kept(now_ms=0):
        return [(item.key, item.body) for item in journal.items(SPEND, now_ms)]

    commit(Batch([], [], [Item(SPEND, key, b"\0\xff") for key in "éaB?"]))
    commit(Batch([], [], [Item(SPEND, "a", b"", 5), Item(SPEND, "?", None)]))
    assert kept() == [("B", b"\0\xff"), ("a", b""), ("é", b"\0\xff")]
    assert (len(kept(5)), len(journal.snapshot().items)) == (2, 3)
    journal.sweep(0, 9, now_ms=5)
    assert (len(kept()), journal.items(SPEND, 0, "a")) == (2, [])


def test_a_record_has_only_its_own_deliveries(journal, commit):
    told = {n: Delivery("notify", "failure", "delivered", n) for n in (1, 12)}
    commit(Batch([], [], [Item(DELIVERY, f"{n} key", msgpack.encode(told[n])) for n in told]))
    assert journal.deliveries([1, 2]) == {1: [told[1]]}


def test_the_last_of_a_runs_output_is_read_from_any_offset(store, journal, commit):
    with closing(OutputWriter(str(store.folder / "output"), "me-1", 4)) as writer:
        writer.write(b"abcdef")
    written = batch("a")
    written.records[0] = replace(written.records[0], owner="me")
    commit(written)
    found = [journal.output("me-1", offset) for offset in (0, 3, 6, 2**53)]
    assert found == [(b"cdef", 6), (b"def", 6), (b"", 6), (b"", 2**53)]
    assert journal.output("me-2", 3) == (b"", 3)


def test_a_newer_format_is_refused_untouched(store, journal, commit):
    commit(batch("ab"))
    with journal.writing() as db:
        db.execute(store.newer_format)
    with pytest.raises(StoreError, match="upgrade") as caught:
        store.open()
    assert caught.value.code == "format_too_new"
    with journal.reading() as db:
        assert db.execute(store.format).fetchall() == [(999,)]
    assert journal.history(None, 9) == batch("ab").records[::-1]


NOW_MS = 2 * GONE_ONE_SHOT_MS


def stored_row(name, session="s", due_ms=9, enabled=True):
    return DefinitionRow(name, "stored", b"", "", session, enabled, due_ms)


def failed(name, at_ms, **fields):
    cursor = Cursor(name, "stored", "at 2027-01-01T00:00:00Z", "UTC", "cron", 0, 0)
    return replace(cursor, failing=True, troubled_ms=at_ms, **fields)


def test_each_part_of_the_stored_entries_is_counted_as_it_is_listed(journal):
    def listed(*wanted, **more):
        names = journal.list_stored(StoredFilter(*wanted, **more), NOW_MS, 0, 99)
        assert journal.count_listed(StoredFilter(*wanted, **more), NOW_MS) == len(names)
        return names

    rows = [
        stored_row("a-late"),
        stored_row("a-bad"),
        stored_row("a-off", "t", enabled=False),
        stored_row("b-soon", due_ms=1),
    ]
    rows += [
        stored_row("b-again", "t"),
        stored_row("b-boot", "t", None),
        DefinitionRow("a-other", "resource"),
    ]
    cursors = [failed("a-bad", 1, paused=True), failed("a-new", NOW_MS, absent_ms=1)]
    cursors += [failed(name, 1, absent_ms=1) for name in ("a-old", "b-again")]
    items = [Item(TIMED_DISABLE, "b-soon", b"", NOW_MS + 1)]
    with journal.writing() as db:
        write_batch(db, Batch([], cursors, items, rows))

    assert listed("attention") == ["a-bad", "a-new", "b-again"]
    assert (listed("attention", session="t"), listed("gone")) == (["b-again"], ["a-old"])
    assert listed("untroubled") == ["a-late", "a-off", "b-boot", "b-soon"]
    assert listed("untroubled", "a-") == ["a-late", "a-off"]
    assert listed("untroubled", session="s") == ["b-soon", "a-late"]
    assert sorted(listed("untroubled", session="t")) == ["a-off", "b-boot"]
    assert listed("untroubled", "b", "t") == listed("untroubled", "", "t", "a-off") == ["b-boot"]
    assert listed("untroubled", "a", "t") == ["a-off"]
    assert listed("disabled") == ["a-bad", "a-off", "b-soon"]
    assert listed("disabled", session="s", after="a-bad") == ["b-soon"]
