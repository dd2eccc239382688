import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from schedsup_actors.errors import StoreError
from schedsup_actors.records import Batch, Cursor, Record
from schedsup_actors.store import SWEEP_ROWS
from schedsup_actors.store.files import make_private_folder
from schedsup_actors.store.sqlite import SqliteJournal

OPENERS = [SqliteJournal.open, SqliteJournal.open_to_read]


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


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state ?#%" / "journal.db"


@pytest.fixture
def journal(path):
    make_private_folder(path.parent)
    with closing(SqliteJournal.open(path)) as journal:
        journal.claim("me")
        yield journal


@pytest.fixture
def killed(journal, path, tmp_path):
    """The journal as `kill -9` leaves it: its latest commits are only in the write-ahead log."""
    journal.commit(batch("ab" * 200), "me")
    return shutil.copytree(path.parent, tmp_path / "killed") / path.name


def test_a_new_owner_gets_what_is_open_and_the_old_one_is_fenced_out(journal, path):
    written = batch("aab")
    written.records[1] = replace(written.records[1], state="running")
    written.records[2] = replace(written.records[2], state=None, disposition="queued")
    journal.commit(written, "me")
    with closing(SqliteJournal.open(path)) as other:
        snapshot = other.claim("other")
        with pytest.raises(StoreError, match="taken over"):
            journal.commit(batch("aabb"), "me")
        assert (snapshot.open_records, snapshot.next_id) == (written.records[1:], 4)
        assert list(snapshot.cursors.values()) == written.cursors
        assert (ids(other.history(None, 9)), other.count_open()) == ([3, 2, 1], (1, 1))


def test_history_pages_along_a_schedules_chain(journal):
    journal.commit(batch("abaabab"), "me")
    assert ids(journal.history("a", 3)) == [6, 4, 3]
    assert ids(journal.history("a", 3, before=3)) == [1]
    assert ids(journal.history(None, 2, before=6)) == [5, 4]
    assert journal.history("a", 3, before=1) == journal.history("unknown", 3) == []


def test_sweeps_go_round_in_slices_and_spare_what_is_open(journal):
    written = batch("b" + "a" * (2 * SWEEP_ROWS))
    written.records[1] = replace(written.records[1], state="running")
    journal.commit(written, "me")
    journal.sweep(0, 2)
    assert len(journal.history(None, 9999)) == SWEEP_ROWS + 3
    for _ in range(2):
        journal.sweep(0, 2)
    assert ids(journal.history(None, 9)) == [2 * SWEEP_ROWS + 1, 2 * SWEEP_ROWS, 2, 1]
    journal.sweep(9999, 2)
    assert ids(journal.history(None, 9)) == [2]
    assert journal.claim("me").next_id == 2 * SWEEP_ROWS + 2


def test_only_an_absent_cursor_goes_with_its_history(journal):
    written = batch("abc")
    written.cursors[1:] = [replace(cursor, absent_ms=1) for cursor in written.cursors[1:]]
    journal.commit(written, "me")
    journal.sweep(3, 9)
    assert set(journal.cursors()) == {"a", "c"}


def test_all_of_it_is_for_the_owner_alone(journal, path):
    journal.commit(batch("a"), "me")
    assert path.parent.stat().st_mode & 0o777 == 0o700
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["journal.db", "journal.db-wal", "journal.db-shm"], 0o600)


def test_a_reader_creates_nothing(tmp_path):
    with closing(SqliteJournal.open_to_read(tmp_path / "journal.db")) as reader:
        assert reader.history(None, 9) == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opener", OPENERS)
def test_commits_survive_a_kill(killed, opener):
    with closing(opener(killed)) as journal:
        assert len(journal.history(None, 999)) == 400


def assert_refused_untouched(path, opener, code):
    files = [file for file in path.parent.iterdir() if not file.name.endswith("-shm")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(StoreError) as caught:
        opener(path)
    assert caught.value.code == code
    assert str(path) in str(caught.value)
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("kept", [0, 50, 5000])
def test_a_truncated_file_is_refused_untouched(journal, path, opener, kept):
    journal.commit(batch("ab" * 200), "me")
    journal.close()
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused_untouched(path, opener, "store_damaged")


@pytest.mark.parametrize("opener", OPENERS)
def test_an_emptied_file_keeps_its_write_ahead_log(killed, opener):
    killed.write_bytes(b"")
    assert_refused_untouched(killed, opener, "store_damaged")


@pytest.mark.parametrize("opener", OPENERS)
def test_a_newer_format_is_refused_untouched(journal, path, tmp_path, opener):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")
        copy = shutil.copytree(path.parent, tmp_path / "newer") / path.name
    assert_refused_untouched(copy, opener, "format_too_new")


def test_a_journal_that_was_moved_away_leaves_nothing_in_the_next(killed):
    log = killed.with_name("journal.db-wal").read_bytes()
    killed.rename(killed.with_name("damaged.db"))
    with closing(SqliteJournal.open(killed)) as journal:
        assert (journal.claim("me").cursors, journal.history(None, 9)) == ({}, [])
    assert log in [file.read_bytes() for file in killed.parent.iterdir()]


def test_a_closed_journal_is_not_called_damaged(journal):
    journal.close()
    with pytest.raises(StoreError, match="cannot be used"):
        journal.history(None, 1)
