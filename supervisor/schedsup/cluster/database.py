"""Calls to PostgreSQL from the event loop: on threads, and with retries through outages."""

import math
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from schedsup.config import Server
from schedsup.state.reading import Reading
from schedsup_actors.log import Log
from schedsup_actors.model.errors import Outage
from schedsup_actors.store import Reader
from schedsup_actors.store.postgres import PostgresJournal
from schedsup_actors.system.threads import in_thread

T = TypeVar("T")

RETRY_S = 0.25


async def retry_through_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(Outage):
            return await attempt()
        await trio.sleep(RETRY_S)


def open_journal(server: Server, *, to_read: bool = False) -> PostgresJournal:
    assert server.database_url is not None
    return PostgresJournal.open(server.database_url.text, server.database_schema, to_read=to_read)


class Database(Reading):
    def __init__(self, server: Server, log: Log | None = None, *, to_read: bool = False) -> None:
        super().__init__()
        self.notified = trio.Event()  # replaced each time that a replica notifies
        self.up_since_s: float | None = None
        self._open = partial(open_journal, server, to_read=to_read)
        self._log = log
        self._journal: PostgresJournal | None = None
        self._is_down = False
        self._threads = trio.CapacityLimiter(math.inf)

    @property
    def journal(self) -> PostgresJournal:
        if self._journal is None:
            self._journal = self._open()
        return self._journal

    def read_now(self, query: Callable[[Reader], T]) -> T:
        return query(self.journal)

    def close(self) -> None:
        if self._journal is not None:
            self._journal.close()

    async def once(self, function: Callable[..., T], /, *args: Any) -> T:
        try:
            result = await in_thread(function, *args, abandon_on_cancel=True, limiter=self._threads)
        except Outage as outage:
            if self._log and not self._is_down and self.up_since_s is not None:
                self._log.error("database.lost", error=str(outage))
            self._is_down, self.up_since_s = True, None
            raise
        if self._is_down and self._log:
            self._log.info("database.back")
        self._is_down, self.up_since_s = False, self.up_since_s or trio.current_time()
        return result

    async def for_request(self, function: Callable[..., T], /, *args: Any) -> T:
        """Only a few at a time, or a crowd of clients would take all the server's connections."""
        async with self._limiter:
            return await self.once(function, *args)

    async def persist(self, function: Callable[..., T], /, *args: Any) -> T:
        """For what is safe to do twice."""
        return await retry_through_outages(partial(self.once, function, *args))

    async def wait_for_notification(self, notified: trio.Event, most_s: float) -> None:
        with trio.move_on_after(most_s):
            await notified.wait()

    async def listen(self) -> None:
        """Notifications only hasten what each replica would also find by looking."""
        token, is_over = trio.lowlevel.current_trio_token(), threading.Event()

        def on_a_thread() -> None:
            for is_notified in self.journal.listen():
                if is_over.is_set():
                    return
                if is_notified:
                    with suppress(trio.RunFinishedError):
                        token.run_sync_soon(self._on_notification)

        try:
            while True:
                with suppress(Outage):
                    await in_thread(on_a_thread, abandon_on_cancel=True, limiter=self._threads)
                await trio.sleep(1)
        finally:
            is_over.set()

    def _on_notification(self) -> None:
        notified, self.notified = self.notified, trio.Event()
        notified.set()
