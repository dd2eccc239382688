"""Owner-only, durable files."""

import os
import sys
from pathlib import Path


def make_private_folder(path: Path) -> None:
    """Create it, and any parents that it lacks, for the owner alone."""
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        fsync_folder(path.parent)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def fsync_folder(path: Path) -> None:
    if sys.platform != "win32":  # where a folder cannot be opened
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
