"""The kept output of runs: for each, one file that holds the last bytes as a ring.

A file starts with two little-endian 64-bit numbers: the bytes written so far, and the ring's size.
"""

import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from schedsup_actors.system.files import private_opener

_HEADER = struct.Struct("<QQ")
# Output is not written into the last of the disk, which the journal needs.
RESERVE_BYTES = 64 * 1024 * 1024
_BLOCK_BYTES = 4096


class OutputWriter:
    """Writes one run's output file. Never raises: what cannot be written is only counted."""

    def __init__(self, folder: str, ticket: str, size: int) -> None:
        self.kept_bytes = 0
        self.lost_bytes = 0
        self._folder = folder
        self._path = f"{folder}{os.sep}{ticket}"  # a Path costs as much as the write
        self._size = size
        self._file: BinaryIO | None = None
        self._total = 0

    @property
    def end(self) -> int:
        """The offset after the last write."""
        return self._total

    def write(self, data: bytes) -> None:
        if not self._size:
            return
        try:
            if self._total < self._size and not self._has_room():
                self.lost_bytes += len(data)
            else:
                self._append(self._file or self._open(), data)
        except OSError:
            self.lost_bytes += len(data)

    def _has_room(self) -> bool:
        return shutil.disk_usage(self._folder).free > RESERVE_BYTES

    def _open(self) -> BinaryIO:
        self._file = open(self._path, "r+b", buffering=0, opener=_creating_opener)  # noqa: SIM115
        if header := _read_header(self._file):  # an earlier attempt of this run
            self._total, self._size = header
        return self._file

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
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()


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
    try:
        with (folder / ticket).open("rb") as file:
            total, size = _read_header(file) or (0, 1)
            ring = file.read()
    except FileNotFoundError:
        return b"", offset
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


def sweep_output(folder: Path, before_s: float, total_bytes: int) -> None:
    """Keep the newest files that fit, and none last written before `before_s`."""
    files = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            status = entry.stat()
            files.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), entry.name))
    for written_s, size, name in sorted(files, reverse=True):
        total_bytes -= size
        if total_bytes < 0 or written_s < before_s:
            with suppress(OSError):
                (folder / name).unlink()
