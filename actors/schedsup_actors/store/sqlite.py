"""The journal in an SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.records import Batch, Member, Snapshot
from schedsup_actors.store.history import SQLITE
from schedsup_actors.store.output import read_output
from schedsup_actors.store.schema import MIGRATIONS
from schedsup_actors.store.sql import Connection
from schedsup_actors.store.tables import Tables
from schedsup_actors.store.writes import RECORD_COLUMNS, WRITES, write_batch, write_rows
from schedsup_actors.system.files import fsync_folder, private_opener

_EXPORT_ROWS = 1000
_BULK_ROWS = 200  # definitions, each of which may change a page of each index
_CHECKPOINT_PAGES = 1000  # SQLite's default
_WRITER_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, a plain fsync leaves the data in the drive's cache
    "secure_delete = ON",
    "journal_size_limit = 33554432",
    "cache_size = -8192",  # in KiB. It fills as the file grows, and is never given back
)


class SqliteJournal(Tables):
    """One connection, for any thread. Readers open their own, so they never delay the writer."""

    _dialect = SQLITE

    def __init__(self, path: Path | None, db: sqlite3.Connection) -> None:
        self._path = path
        self._db = db
        self._lock = threading.Lock()
        self._checkpoint: threading.Thread | None = None
        self._file = path.stat() if path and path.exists() else None

    def __str__(self) -> str:
        return f"the journal {self._path}"

    @classmethod
    def open(cls, path: Path) -> "SqliteJournal":
        """Open for writing, creating or migrating the file as needed."""
        with _blamed_on(path):
            if not path.exists():
                _create(path)
            # Checked read-only first: to close a writer folds the write-ahead log into the file.
            cls.open_to_read(path).close()
            journal = cls(path, _connect(f"{path.absolute().as_uri()}?mode=rw"))
            try:
                version = journal._check_version()
                for setting in _WRITER_SETTINGS:
                    journal._db.execute(f"PRAGMA {setting}")
                journal._migrate(version)
            except BaseException:
                journal.close()
                raise
        return journal

    @classmethod
    def open_to_read(cls, path: Path) -> "SqliteJournal":
        """Where there is no journal yet, an empty one in memory."""
        if not path.exists():
            return cls.in_memory()
        with _blamed_on(path):
            if not path.stat().st_size:  # SQLite would delete its write-ahead log
                raise sqlite3.DatabaseError("it is empty")
            # Read-only, it would leave behind the two side files that it makes; otherwise, it
            # would fold a crashed writer's log into the file.
            mode = "ro" if path.with_name(path.name + "-wal").exists() else "rw"
            journal = cls(path, _connect(f"{path.absolute().as_uri()}?mode={mode}"))
            try:
                journal._db.execute("PRAGMA query_only = ON")
                journal._check_version()
            except BaseException:
                journal.close()
                raise
        return journal

    @classmethod
    def in_memory(cls) -> "SqliteJournal":
        journal = cls(None, _connect(":memory:"))
        journal._migrate(0)
        return journal

    def close(self) -> None:
        self._await_checkpoint()
        with self._lock:
            self._db.close()

    def claim(self, fence: str) -> Snapshot:
        with self.writing() as db:
            db.execute("UPDATE meta SET fence = ?", (fence,))
        return self.snapshot()

    def commit(self, batch: Batch, fence: str) -> Collection[str]:
        next_id = max([record.id for record in batch.records], default=0) + 1
        is_bulk = len(batch.definitions) >= _BULK_ROWS and self._path is not None
        with self._checkpoint_after() if is_bulk else nullcontext(), self.writing() as db:
            [(owner, known_id)] = db.execute("SELECT fence, next_id FROM meta").fetchall()
            if owner != fence:
                raise StoreError("another process has taken over this state", code="fenced")
            if next_id > known_id:
                db.execute("UPDATE meta SET next_id = ?", (next_id,))
            write_batch(db, batch)
        if self._path and self._file:
            check_in_place(self._path, self._file)
        return ()

    @contextmanager
    def _checkpoint_after(self) -> Iterator[None]:
        """On another thread. Within the commit, it made timers wait 88 ms for a batch, not 65."""
        self._await_checkpoint()  # or the log could never start again from its beginning
        with self.reading() as db:
            db.execute("PRAGMA wal_autocheckpoint = 0")
        yield
        with self.reading() as db:
            db.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
        checkpoint = threading.Thread(target=_checkpoint, args=[self._path], name="checkpoint")
        with suppress(RuntimeError):  # at the limit on threads, the next commit does it
            checkpoint.start()
            self._checkpoint = checkpoint

    def _await_checkpoint(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.join()

    def output(self, ticket: str, offset: int) -> tuple[bytes, int]:
        if self._path is None:
            return b"", offset
        return read_output(self._path.with_name("output"), ticket, offset)

    def members(self) -> list[Member]:
        return []

    @contextmanager
    def held_still(self) -> Iterator[None]:
        """Within the block, this reader sees nothing that is committed after its start."""
        with self.reading() as db:
            db.execute("BEGIN")
            db.execute("SELECT 1 FROM meta").fetchall()  # only a read takes the snapshot
        try:
            yield
        finally:
            with self.reading() as db:
                db.execute("ROLLBACK")

    def copy_to(self, path: Path) -> None:
        os.close(private_opener(str(path), os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        with self.reading() as db, closing(_connect(path.absolute().as_uri())) as copy:
            db.backup(copy)

    def export(self, target: Connection) -> None:
        """Write every row into another database's transaction."""
        with self.reading() as db:
            for table in WRITES:
                columns = RECORD_COLUMNS if table == "records" else "*"
                found = db.execute(f"SELECT {columns} FROM {table}")
                while rows := found.fetchmany(_EXPORT_ROWS):
                    write_rows(target, table, rows)
        target.execute("UPDATE meta SET stored_entries = ?", (self.count_stored(),))

    def _check_version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        self.check_format(version)
        if version < 1:  # it is only ever put in place whole, so it has been emptied or swapped
            raise sqlite3.DatabaseError("it holds no journal")
        return version

    def _migrate(self, version: int) -> None:
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            with self.writing() as db:
                for statement in (*statements, f"PRAGMA user_version = {number}"):
                    db.execute(statement)
        self.check_format(len(MIGRATIONS))

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, _blamed_on(self._path), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, _blamed_on(self._path):
            yield self._db


def check_in_place(path: Path, opened: os.stat_result) -> None:
    """A file that is held open outlives its name, and another owner may then make its own."""
    with suppress(OSError):
        if os.path.samestat(path.stat(), opened):
            return
    raise StoreError(f"{path} has been deleted or replaced while in use", code="state_lost")


def _checkpoint(path: Path) -> None:
    """One that fails loses nothing, as the log keeps every page. The next commit tries again."""
    with suppress(sqlite3.Error), closing(_connect(f"{path.absolute().as_uri()}?mode=rw")) as db:
        db.execute("PRAGMA checkpoint_fullfsync = ON")
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _create(path: Path) -> None:
    """Made under another name, so that a file of this name that is empty is known to be damaged."""
    draft = path.with_name(path.name + ".new")
    for leftover in path.parent.glob(draft.name + "*"):
        leftover.unlink()
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    journal = SqliteJournal(path, _connect(draft.absolute().as_uri()))
    try:
        journal._migrate(0)
        journal._db.execute("PRAGMA journal_mode = WAL")
    finally:
        journal.close()
    _set_aside_log(path)
    draft.replace(path)
    fsync_folder(path.parent)


def _set_aside_log(path: Path) -> None:
    """SQLite would replay the write-ahead log of a journal that was moved away into the new one."""
    log = path.with_name(path.name + "-wal")
    if log.exists():
        log.replace(log.with_name(f"{log.name}.{log.stat().st_mtime_ns}.orphan"))
    path.with_name(path.name + "-shm").unlink(missing_ok=True)


@contextmanager
def _blamed_on(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, sqlite3.ProgrammingError, OSError) as error:
        raise StoreError(f"the journal {path} cannot be used: {error}") from None
    except sqlite3.DatabaseError as error:
        raise StoreError(
            f"the journal {path} is damaged ({error}), and has been left as it is. Restore it"
            " from a backup, or move it away to start again with no history",
            code="store_damaged",
        ) from None
