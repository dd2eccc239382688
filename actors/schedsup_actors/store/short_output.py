"""Short outputs, of which neighbouring runs share a file: to create one costs more than a run does.

The file's name follows from a ticket, so it needs no index. Any process appends to it, an entry for
each write: a newline, `TICKET END HEX`, and a full stop. END is the run's offset after that write.
No job can print an entry, and one that is cut short spoils no other.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SHORT_BYTES = 2048  # the most of one run
SHARED_SUFFIX = ".short"
# A file is swept by its last write, so a late one would keep the others' output past its age.
_MAX_IDLE_S = 60.0
_MAX_OPEN_S = 0.1  # it may be swept meanwhile
_MOST_FOLDER_ID_DIGITS = 12  # a replica's IDs are made from the time, and are 256 apart
_ENTRY = re.compile(rb"(\d{1,9}) ((?:[0-9a-f]{2})+)\.")
_TICKET = re.compile(rb"\n([\w-]+) ")


def shared_name(ticket: str) -> str | None:
    """The ticket less its last digits, so that up to 100 runs share it.

    None for what is no ticket, and on Windows, where an append is not atomic.
    """
    owner, _, digits = ticket.rpartition("-")
    if not digits.isdigit() or sys.platform == "win32":
        return None
    return f"{owner}-{digits[: -4 if len(digits) > _MOST_FOLDER_ID_DIGITS else -2]}{SHARED_SUFFIX}"


class SharedFiles:
    """Appends to a folder's shared files, and holds the last one open for the next run."""

    def __init__(self, folder: str, has_room: Callable[[str], bool]) -> None:
        self._folder = folder
        self._has_room = has_room
        self._file: int | None = None
        self._name: str | None = None
        self._reopen_s = 0.0

    def append(self, ticket: str, offset: int, data: bytes) -> int:
        """Returns the entry's size, or 0 if the run needs a file of its own."""
        entry = f"\n{ticket} {offset + len(data)} {data.hex()}.".encode()
        try:
            if (name := shared_name(ticket)) != self._name or time.monotonic() > self._reopen_s:
                self._open(name)
            if self._file is not None and os.write(self._file, entry) == len(entry):
                return len(entry)
        except OSError:
            self.close()
        return 0

    def _open(self, name: str | None) -> None:
        self.close()
        if name is None:
            return
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._file = os.open(f"{self._folder}/{name}", flags, 0o600)
        self._name, self._reopen_s = name, time.monotonic() + _MAX_OPEN_S
        status = os.fstat(self._file)
        is_stale = abs(time.time() - status.st_mtime) > _MAX_IDLE_S
        if is_stale or not (status.st_size or self._has_room(self._folder)):
            self.close()

    def close(self) -> None:
        file, self._file, self._name = self._file, None, None
        if file is not None:
            with suppress(OSError):
                os.close(file)


def read_short(folder: Path, ticket: str) -> tuple[bytes, int]:
    """What the shared file has of this run, and the offset of its end."""
    if (name := shared_name(ticket)) is None:
        return b"", 0
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            _, *parts = file.read().split(f"\n{ticket} ".encode())
    except FileNotFoundError:
        return b"", 0
    kept, end = b"", 0
    for entry in filter(None, map(_ENTRY.match, parts)):
        data, last_end, end = bytes.fromhex(entry[2].decode()), end, int(entry[1])
        kept = kept + data if last_end + len(data) == end else data  # after a gap, only the rest
    return kept, end


def tickets_in(shared: Path) -> set[str]:
    return {ticket.decode() for ticket in _TICKET.findall(shared.read_bytes())}
