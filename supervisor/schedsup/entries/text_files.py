"""Reads the text files that make up a config."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from schedsup.entries.globs import Digests, Glob
from schedsup.entries.problems import Invalid

MIB = 1024 * 1024
MAX_CONFIG_BYTES = 128 * MIB

Opener = Callable[[str, int], int]

_digests: ContextVar[Digests | None] = ContextVar("digests", default=None)


@contextmanager
def recording() -> Iterator[Digests]:
    """Gives each file that is read meanwhile, or tried, with the `digest` of what was read."""
    digests: Digests = {}
    token = _digests.set(digests)
    try:
        yield digests
    finally:
        _digests.reset(token)


def digest(path: Path) -> bytes:
    """Of a regular file's content; empty for a pipe, a device, or what cannot be read."""
    try:
        if not path.is_file():  # even opening a pipe would be felt at its other end
            return b""
        with open(path, "rb", opener=_open_without_waiting) as file:
            return _digest_of(file, file.read(MAX_CONFIG_BYTES + 1) or b"")
    except OSError:
        return b""


def _open_without_waiting(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))


def _digest_of(file: BinaryIO, data: bytes) -> bytes:
    return sha256(data).digest() if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""


def find_matches(glob: Glob) -> list[Path]:
    digests = _digests.get()
    seen = b""
    try:
        seen = glob.digest(found := glob.matches())
        return found
    finally:
        if digests is not None:
            digests.setdefault(glob, seen)


def read_text(path: Path, limit_bytes: int, opener: Opener | None = None) -> str:
    return decode(read_bytes(path, limit_bytes, opener))


def read_bytes(path: Path, limit_bytes: int, opener: Opener | None = None) -> bytes:
    seen = None
    try:
        with open(path, "rb", opener=opener) as file:
            seen = _digest_of(file, data := read_up_to(file, limit_bytes))
            return data
    except OSError as error:
        seen = b"" if isinstance(error, FileNotFoundError) else None
        raise Invalid(f"cannot be read: {error.strerror}") from None
    finally:
        if (digests := _digests.get()) is not None and path not in digests:
            # A file that was refused unread must still compare as unchanged until it changes.
            digests[path] = digest(path) if seen is None else seen


def read_up_to(file: BinaryIO, limit_bytes: int) -> bytes:
    if len(data := file.read(limit_bytes + 1)) > limit_bytes:
        raise Invalid(f"is larger than {limit_bytes // MIB} MiB")
    return data


def decode(data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"is not UTF-8 text (see line {line})", "save it as UTF-8") from None
