"""Trio on a thread, for callers that block or run under asyncio."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import trio

T = TypeVar("T")


class Loop:
    """Unlike anyio's portal, it does not hang the exit of a forked child, and `submit` never
    waits for the other thread.
    """

    def __init__(self, on_close: Callable[[], Awaitable[None]]) -> None:
        self._closing = trio.Event()
        opened = Future[tuple[trio.lowlevel.TrioToken, trio.Nursery]]()

        async def serve() -> None:
            async with trio.open_nursery() as calls:
                opened.set_result((trio.lowlevel.current_trio_token(), calls))
                await self._closing.wait()
            await on_close()

        self.thread = threading.Thread(target=trio.run, args=[serve], name="schedsup", daemon=True)
        self.thread.start()
        self._token, self._calls = opened.result()

    def submit(self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        """The call is carried out even if its caller stops waiting."""
        future = Future[T]()
        future.set_running_or_notify_cancel()

        async def run() -> None:
            try:
                future.set_result(await call())
            except BaseException as error:
                future.set_exception(error)
                if isinstance(error, trio.Cancelled):
                    raise

        self._token.run_sync_soon(self._calls.start_soon, run)
        return future

    def close(self) -> None:
        """The thread ends once the calls that have been submitted have."""
        self._token.run_sync_soon(self._closing.set)
