"""Owner-only, durable files."""

import os
import sys
from contextlib import suppress
from pathlib import Path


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
