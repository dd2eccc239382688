"""Blocking calls from the event loop, on a host that may be at its limit on processes.

Threads count towards that limit, so jobs can leave the supervisor none to start.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import trio

T = TypeVar("T")

RETRY_S = 0.05


class _NoThread(Exception):
    pass


async def _attempt(function: Callable[..., T], args: tuple[Any, ...], **options: Any) -> T:
    began = False

    def call() -> T:
        nonlocal began
        began = True
        return function(*args)

    try:
        return await trio.to_thread.run_sync(call, **options)
    except RuntimeError:
        if began:
            raise
        raise _NoThread from None


async def in_thread(function: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """As `trio.to_thread.run_sync`, but it waits until a thread can be started."""
    while True:
        with suppress(_NoThread):
            return await _attempt(function, args, **options)
        await trio.sleep(RETRY_S)


async def in_thread_or_here(function: Callable[..., T], /, *args: Any) -> T:
    """For what must happen before any run can be ended: with no thread, it blocks the loop."""
    with suppress(_NoThread):
        return await _attempt(function, args)
    return function(*args)
