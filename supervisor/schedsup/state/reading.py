"""Reads of the journal, on threads, through connections of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from schedsup_actors.store import Reader
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.threads import in_thread

T = TypeVar("T")

MAX_READERS = 4


class Reading(ABC):
    def __init__(self) -> None:
        self._limiter = trio.CapacityLimiter(MAX_READERS)  # apart from the journal's own thread

    async def read(self, query: Callable[[Reader], T]) -> T:
        return await in_thread(self.read_now, query, limiter=self._limiter)

    @abstractmethod
    def read_now(self, query: Callable[[Reader], T]) -> T: ...

    @abstractmethod
    def close(self) -> None: ...


class FileReading(Reading):
    def __init__(self, journal_path: Path) -> None:
        super().__init__()
        self._path = journal_path
        self._idle: list[SqliteJournal] = []
        self._reusing = False

    def reuse_connections(self) -> None:
        """For an owner: the file is there to stay, and `close` will be called."""
        self._reusing = True

    def read_now(self, query: Callable[[Reader], T]) -> T:
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = SqliteJournal.open_to_read(self._path)
        try:
            return query(reader)
        finally:
            if self._reusing:
                self._idle.append(reader)
            else:
                reader.close()

    def close(self) -> None:
        self._reusing = False
        while self._idle:
            self._idle.pop().close()
