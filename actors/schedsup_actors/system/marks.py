"""Marks that a process sets for others to see, and that vanish when it ends.

Each is a POSIX record lock on one byte of one file. A forked child does not inherit them, and any
number of them take one descriptor. On Windows only their own process sees them.
"""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary, finalize

if sys.platform != "win32":
    import fcntl

Kind = Literal["declarer", "engine", "run"]

_FIRST_BYTE: dict[Kind, int] = {"declarer": 0, "engine": 1 << 32, "run": 1 << 33}


class Marks:
    """Get one from `marks_in`: to close any descriptor of the file drops the process's locks."""

    def __init__(self, path: Path) -> None:
        self._own = Counter[int]()  # a process does not see its own locks
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        finalize(self, os.close, self._descriptor).atexit = False  # runs are drained at exit

    def set(self, kind: Kind, number: int) -> None:
        byte = _FIRST_BYTE[kind] + number
        self._lock(byte, "LOCK_EX", wait=True)  # only ever for another process's look
        self._own[byte] += 1

    def try_set(self, kind: Kind, number: int) -> bool:
        byte = _FIRST_BYTE[kind] + number
        if byte in self._own or not self._lock(byte, "LOCK_EX"):
            return False
        self._own[byte] += 1
        return True

    def clear(self, kind: Kind, number: int) -> None:
        byte = _FIRST_BYTE[kind] + number
        self._own[byte] -= 1
        if not self._own[byte]:
            del self._own[byte]
            self._lock(byte, "LOCK_UN")

    def is_set(self, kind: Kind, number: int) -> bool:
        byte = _FIRST_BYTE[kind] + number
        if byte in self._own or not self._lock(byte, "LOCK_SH"):
            return True
        self._lock(byte, "LOCK_UN")
        return False

    def _lock(self, byte: int, operation: str, *, wait: bool = False) -> bool:
        if sys.platform != "win32":
            flags = getattr(fcntl, operation)
            flags |= 0 if wait or operation == "LOCK_UN" else fcntl.LOCK_NB
            try:
                fcntl.lockf(self._descriptor, flags, 1, byte)
            except (BlockingIOError, PermissionError):
                return False
        return True


_open = WeakValueDictionary[tuple[int, int], Marks]()


def marks_in(folder: Path) -> Marks:
    path = folder / "marks.lock"
    if path.exists() and (marks := _open.get(_identity(path))):
        return marks
    marks = Marks(path)
    _open[_identity(path)] = marks
    return marks


def _identity(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_dev, found.st_ino


def _forget_parents() -> None:
    for marks in _open.values():
        marks._own.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents)
