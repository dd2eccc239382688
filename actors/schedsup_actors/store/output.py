"""The kept output of runs: for each, one file that holds the last bytes as a ring.

A file starts with two little-endian 64-bit numbers: the bytes written so far, and the ring's size.
While a run's output is short it has no such file, and is in a shared one: see `short_output`.
"""

import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from schedsup_actors.store.short_output import (
    SHARED_SUFFIX,
    SHORT_BYTES,
    SharedFiles,
    read_short,
    shared_name,
    tickets_in,
)
from schedsup_actors.system.files import private_opener

_HEADER = struct.Struct("<QQ")
# Output is not written into the last of the disk, which the journal needs.
RESERVE_BYTES = 64 * 1024 * 1024
_BLOCK_BYTES = 4096


class OutputWriter:
    """Writes one run's output. Never raises: what cannot be written is only counted."""

    def __init__(self, folder: str, ticket: str, size: int, is_first: bool = False) -> None:
        """Only a run's first writer uses the shared file, so that it need not read it."""
        self.kept_bytes = 0
        self.lost_bytes = 0
        self._folder = folder
        self._ticket = ticket
        self._shared = SharedFiles(folder, has_room) if is_first else None
        self._short = b""  # what it has written to the shared one
        self._size = size
        self._file: BinaryIO | None = None
        self._total = 0

    @property
    def end(self) -> int:
        """The offset after the last write."""
        return self._total

    def write(self, data: bytes) -> None:
        if not self._size or not data:
            return
        if self._shared is not None:
            if self._share(self._shared, data):
                return
            self._shared.close()
            self._shared = None
        try:
            if self._total < self._size and not has_room(self._folder):
                self.lost_bytes += len(data)
            else:
                self._append(self._file or self._open(), data)
        except OSError:
            self.lost_bytes += len(data)

    def _share(self, files: SharedFiles, data: bytes) -> bool:
        # By the size of the entries too, or many small writes would make the shared file large.
        if self._total + len(data) > min(self._size, SHORT_BYTES) or self.kept_bytes > _BLOCK_BYTES:
            return False
        if size := files.append(self._ticket, self._total, data):
            self._short += data
            self._total += len(data)
            self.kept_bytes += size
        return bool(size)

    def _open(self) -> BinaryIO:
        path = f"{self._folder}{os.sep}{self._ticket}"  # a Path costs as much as the write
        self._file = file = open(path, "r+b", buffering=0, opener=_creating_opener)  # noqa: SIM115
        try:
            if header := _read_header(file):  # an earlier attempt of this run
                self._total, self._size = header
            elif short := self._short or read_short(Path(self._folder), self._ticket)[0]:
                self._total = 0
                self._append(file, short)
        except OSError:
            self.close()  # so that the next write starts with this again
            raise
        self._short = b""
        return file

    def _append(self, file: BinaryIO, data: bytes) -> None:
        total = self._total + len(data)
        data = data[-self._size :]
        start = (total - len(data)) % self._size
        for offset, part in ((start, data[: self._size - start]), (0, data[self._size - start :])):
            if part:
                _write_at(file, _HEADER.size + offset, part)
        _write_at(file, 0, _HEADER.pack(total, self._size))
        self._total = total
        self.kept_bytes = max(min(total, self._size), _BLOCK_BYTES)

    def close(self) -> None:
        """A later write opens it again."""
        if self._shared is not None:
            self._shared.close()
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()


def has_room(folder: str) -> bool:
    return shutil.disk_usage(folder).free > RESERVE_BYTES


def _creating_opener(path: str, flags: int) -> int:
    return private_opener(path, flags | os.O_CREAT)


def _write_at(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    while data:  # an unbuffered write that meets a limit is cut short, and only the next one fails
        data = data[file.write(data) :]


def _read_header(file: BinaryIO) -> tuple[int, int] | None:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    total, size = _HEADER.unpack(header)
    return (total, size) if size else None


def read_output(folder: Path, ticket: str, offset: int) -> tuple[bytes, int]:
    """What is kept from `offset` on, and the offset of the end."""
    header, path = None, f"{folder}{os.sep}{ticket}"  # a Path costs more than a miss
    with suppress(FileNotFoundError), open(path, "rb") as file:  # noqa: PTH123
        header, ring = _read_header(file), file.read()
    if header is None:  # it is written last, once the file has all that was in the shared one
        short, total = read_short(folder, ticket)
        return short[max(0, len(short) - (total - offset)) :], max(total, offset)
    total, size = header
    start = min(max(offset, total - size), total)
    first = ring[start % size :][: total - start]
    return first + ring[: total - start - len(first)], max(total, offset)


def restore_output(folder: Path, ticket: str, kept: bytes, total: int, size: int) -> None:
    """Go on from what earlier attempts of a run wrote on another machine."""
    if not kept or read_output(folder, ticket, 0)[1] >= total:
        return
    size = max(size, total) if len(kept) == total else len(kept)
    turn = -total % size if total > size else 0
    with suppress(OSError), open(folder / ticket, "wb", opener=private_opener) as file:
        file.write(_HEADER.pack(total, size) + kept[turn:] + kept[:turn])


def list_output(folder: Path) -> dict[str, Path]:
    """The name of each output that is kept, and its file."""
    own, shared = {}, {}
    for path in folder.iterdir():
        if path.suffix == SHARED_SUFFIX:
            shared.update(dict.fromkeys(tickets_in(path), path))
        else:
            own[path.name] = path
    return shared | own


def sweep_output(folder: Path, before_s: float, total_bytes: int) -> None:
    """Keep the newest files that fit, and none last written before `before_s`."""
    files: dict[str, os.stat_result] = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            files[entry.name] = entry.stat()

    def by_age(name: str) -> tuple[float, bool]:
        """A run's own file outlasts the shared one, whose part of it would pass for the whole."""
        shared = files.get(shared_name(name) or name, files[name])
        return max(files[name].st_mtime, shared.st_mtime), not name.endswith(SHARED_SUFFIX)

    for (written_s, _), name in sorted(((by_age(name), name) for name in files), reverse=True):
        total_bytes -= max(files[name].st_size, _BLOCK_BYTES)
        if total_bytes < 0 or written_s < before_s:
            with suppress(OSError):
                (folder / name).unlink()
