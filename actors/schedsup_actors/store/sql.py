"""Statements over many rows or keys, for any connection that takes `?` parameters."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from sqlite3 import sqlite_version_info
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

MAX_VALUES = 2000 if sqlite_version_info >= (3, 32) else 999  # in one statement


class Rows(Protocol):
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


def among(db: Connection, sql: str, keys: Collection[Any]) -> list[Any]:
    """Run a statement that has an `IN {}`. Returns a query's rows."""
    every, rows = list(keys), []
    for start in range(0, len(every), MAX_VALUES):
        some = every[start : start + MAX_VALUES]
        found = db.execute(sql.format(_placeholders(len(some), 1)), some)
        rows += found.fetchall() if sql.startswith("SELECT") else []
    return rows


def with_rows(db: Connection, sql: str, width: int, values: list[Any]) -> None:
    """Run one that has `VALUES {}`. `executemany` would wait for the interpreter after each row."""
    start = 0
    for rows in _chunks(len(values) // width, MAX_VALUES // width):
        end = start + rows * width
        db.execute(_statement(sql, width, rows), values[start:end])
        start = end


def _chunks(rows: int, most: int) -> Iterator[int]:
    """Only a few sizes, so that their prepared statements stay cached."""
    for size in (min(250, most), 50, 10, 1):
        times, rows = divmod(rows, size)
        yield from [size] * times


@lru_cache(maxsize=64)
def _statement(sql: str, width: int, rows: int) -> str:
    return sql.format(_placeholders(width, rows))


def _placeholders(width: int, rows: int) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)
