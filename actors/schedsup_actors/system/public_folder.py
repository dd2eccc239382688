"""Folders that a run under another `user` can enter, as it cannot the state folder.

Each is locked for as long as its maker lives, and whoever makes one removes those that are not.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARENT = Path("/tmp")  # TMPDIR may be private
_PREFIX, _SUFFIX = "schedsup-", ".held"
_MODE = 0o711


def public_folders() -> Iterator[Path]:
    yield from _PARENT.glob(f"{_PREFIX}????????{_SUFFIX}")


@contextmanager
def public_folder() -> Iterator[Path]:
    """Anybody may open a file in it by name, if the file's own mode allows."""
    for left in public_folders():
        with suppress(OSError):
            _remove_if_abandoned(left)
    folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, _PARENT))
    try:
        with _locked(folder):
            folder.chmod(_MODE)  # only now, so that it is never taken for abandoned
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    if sys.platform != "win32":
        status = folder.lstat()
        if (status.st_uid, status.st_mode) == (os.geteuid(), stat.S_IFDIR | _MODE):
            with _locked(folder):
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Raises OSError if it is locked already."""
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
