"""Reads the text files that make up a config."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from schedsup.config.problems import Invalid

MIB = 1024 * 1024

Opener = Callable[[str, int], int]


def read_text(path: Path, limit_bytes: int, opener: Opener | None = None) -> str:
    return decode(read_bytes(path, limit_bytes, opener))


def read_bytes(path: Path, limit_bytes: int, opener: Opener | None = None) -> bytes:
    try:
        with open(path, "rb", opener=opener) as file:
            return read_up_to(file, limit_bytes)
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}") from None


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
