"""Owner-only, durable files."""

import hashlib
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

DRAFT_PREFIX = ".tmp-"  # of a file that `write_atomically` has yet to put in place


def make_private_folder(path: Path) -> None:
    """Create it, and any parents that it lacks, for the owner alone."""
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        fsync_folder(path.parent)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def fsync(descriptor: int) -> None:
    """Put a file on the disk. On macOS, `os.fsync` leaves it in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems, such as SMB, can do no more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def fsync_folder(path: Path) -> None:
    if sys.platform != "win32":  # where a folder cannot be opened
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(
    path: Path, content: bytes, *, durable: bool = True, keep_access: bool = False
) -> None:
    """All or nothing. It is owner-only, unless it is to keep the old file's owner and mode."""
    # Named after its file, whose name may be as long as any can be.
    draft = path.with_name(DRAFT_PREFIX + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32])
    draft.unlink(missing_ok=True)  # a crash may have left one
    try:
        with open(draft, "xb", opener=private_opener) as file:
            if keep_access and path.exists():
                _copy_access(path, draft)
            file.write(content)
            if durable:
                file.flush()
                fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        fsync_folder(path.parent)


def _copy_access(source: Path, draft: Path) -> None:
    old, new = source.stat(), draft.stat()
    if sys.platform != "win32" and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(draft, old.st_uid, old.st_gid)
    shutil.copystat(source, draft)
