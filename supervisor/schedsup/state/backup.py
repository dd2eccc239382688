"""A consistent copy of a state folder that may be in use."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from msgspec import msgpack

from schedsup.contract.files import ResourceFiles
from schedsup.contract.private_files import open_private
from schedsup.state.project import Project
from schedsup_actors.model.errors import RequestError, StoreError, Unavailable
from schedsup_actors.model.records import STAGE_LOG, Batch, Item, orphaned
from schedsup_actors.model.stage_log import StageLog
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.store.writes import write_batch
from schedsup_actors.system.files import fsync, fsync_folder, make_private_folder, private_opener

MAX_TRIES = 1000

# The rest of a state folder is about the process that owns it.
_KEPT_FILES = ("token", "dashboard-token")
_KEPT_FOLDERS = ("output", "conversations")
_ITSELF = "."

_Stamps = dict[str, tuple[int, int, int]]


def require_state(project: Project) -> None:
    if not (project.journal_path.exists() or ResourceFiles(project.state_dir).folder.exists()):
        raise RequestError(f"there is no state in {project.state_dir}", code="no_state")


def back_up(project: Project, destination: Path) -> None:
    """Made under another name, so that a folder of this name is a whole backup."""
    require_state(project)
    destination = destination.expanduser().resolve()
    if destination.exists() and any(destination.iterdir()):
        raise RequestError(f"{destination} is not empty", code="target_has_state")
    make_private_folder(destination.parent)
    with tempfile.TemporaryDirectory(prefix=".schedsup-", dir=destination.parent) as beside:
        draft = project._replace(state_dir=Path(beside, "draft"))
        draft.make_state_dir()
        _copy_journal_and_resources(project, draft)
        _disown_runs(draft)
        _copy_the_rest(project.state_dir, draft.state_dir)
        for folder, _, _ in os.walk(draft.state_dir):
            fsync_folder(Path(folder))
        with suppress(FileNotFoundError):
            destination.rmdir()
        draft.state_dir.rename(destination)
    fsync_folder(destination.parent)


def _copy_journal_and_resources(project: Project, draft: Project) -> None:
    """An edit changes both, so the journal is taken at a moment when the files stood still."""
    source, target = (ResourceFiles(p.state_dir).folder for p in (project, draft))
    copied: _Stamps = {}
    with closing(SqliteJournal.open_to_read(project.journal_path)) as journal:
        for _ in range(MAX_TRIES):
            before = _stamps(source)
            for name in {name for name, _ in before.items() ^ copied.items()} - {_ITSELF}:
                _copy(source / name, target / name, partial(open_private, own_groups=True))
            copied = before
            with journal.held_still():
                if _stamps(source) == before:
                    return journal.copy_to(draft.journal_path)
    raise Unavailable("resources are being edited without a pause: try again")


def _stamps(folder: Path) -> _Stamps:
    """With the folder's own, which shows a file that came and went."""
    stamps = {}
    for name in (_ITSELF, *(path.name for path in folder.glob("[!.]*"))):
        with suppress(FileNotFoundError):
            status = (folder / name).lstat()
            if name == _ITSELF or stat.S_ISREG(status.st_mode):
                stamps[name] = (status.st_ino, status.st_mtime_ns, status.st_size)
    return stamps


def _disown_runs(draft: Project) -> None:
    """A supervisor ends the processes of the runs that it finds open. These are the original's."""
    with closing(SqliteJournal.open(draft.journal_path)) as journal:
        ended = [orphaned(run) for run in journal.open_records() if run.in_attempt]
        logs = [Item(STAGE_LOG, log.key, None) for log in journal.items(STAGE_LOG, 0)]
        if staged := [orphaned(run) if run.is_open else run for run in journal.staged()]:
            logs.append(Item(STAGE_LOG, "backup", msgpack.encode(StageLog(staged, [], []))))
        with journal.writing() as db:
            write_batch(db, Batch(ended, [], logs))


def _copy_the_rest(source: Path, target: Path) -> None:
    """After the journal, so that each run which has ended in it has its whole output."""
    paths = [source / name for name in _KEPT_FILES]
    paths += (path for name in _KEPT_FOLDERS for path in (source / name).rglob("*"))
    for path in paths:
        if path.is_file() and not path.is_symlink():
            _copy(path, target / path.relative_to(source))


def _copy(source: Path, target: Path, opener: Callable[[str, int], int] = os.open) -> None:
    """What has been deleted since it was listed is left out."""
    make_private_folder(target.parent)
    target.unlink(missing_ok=True)
    try:
        with (
            open(source, "rb", opener=opener) as old,
            open(target, "xb", opener=private_opener) as new,
        ):
            shutil.copyfileobj(old, new)
            new.flush()
            status = os.fstat(old.fileno())
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # output goes by age
            fsync(new.fileno())
    except FileNotFoundError:
        pass
    except OSError as error:
        raise StoreError(f"cannot copy {source}: {error.strerror}") from None
