"""What is particular to a journal in a file."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from batches import batch
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.records import Batch, Cursor
from schedsup_actors.store import sql
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.files import make_private_folder

OPENERS = [SqliteJournal.open, SqliteJournal.open_to_read]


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


def test_no_statement_has_more_values_than_an_old_sqlite_takes(monkeypatch):
    monkeypatch.setattr(sql, "MAX_VALUES", 999)
    journal = SqliteJournal.in_memory()
    with journal.reading() as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    names = [f"job{number}" for number in range(1500)]
    cursors = [Cursor(name, "config", "manual", "UTC", "once", 0, 0) for name in names]
    journal.claim("one")
    journal.commit(Batch([], cursors), "one")
    assert set(journal.cursors(names).values()) == set(cursors)
