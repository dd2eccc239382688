"""Changes a user's file so that neither a crash nor a second writer can damage it."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedsup_actors.system.files import fsync, fsync_folder, private_opener


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The lock is on the folder: a file's would be lost with the file that is replaced."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(folder / ".schedsup.lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    """All or nothing. A file keeps its owner and permissions, and a new one is owner-only."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)  # a crash may have left one
    try:
        with open(draft, "xb", opener=private_opener) as file:
            if path.exists():
                _copy_access(path, draft)
            file.write(content)
            file.flush()
            fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    fsync_folder(path.parent)


def _copy_access(source: Path, draft: Path) -> None:
    old, new = source.stat(), draft.stat()
    if sys.platform != "win32" and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(draft, old.st_uid, old.st_gid)
    shutil.copystat(source, draft)
