"""Reads the text files that make up a config."""

import io
from collections.abc import Callable
from pathlib import Path

from schedsup.config.problems import Invalid

MIB = 1024 * 1024


def read_text(path: Path, limit_bytes: int, opener: Callable[[str, int], int] | None = None) -> str:
    try:
        with open(path, "rb", opener=opener) as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise Invalid(f"is larger than {limit_bytes // MIB} MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"is not UTF-8 text (see line {line})", "save it as UTF-8") from None
