"""The blocking and the asyncio form of each of the `Operations`."""

import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import wraps
from types import FrameType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from schedsup.library.loop import Loop
from schedsup.library.operations import Operations

P = ParamSpec("P")
T = TypeVar("T")
Core = TypeVar("Core", bound=Operations)

_WORKER = "schedsup_actors.worker"


def is_workers_import() -> bool:
    """Whether the caller is the top level of a module that a worker imports to find a job."""
    frame: FrameType | None = sys._getframe(1) if _WORKER in sys.modules else None
    callee = ""
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")).startswith(_WORKER):
            return callee.startswith(("importlib", "_frozen_importlib"))
        callee, frame = module, frame.f_back
    return False


def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate["Front[Any]", P], T]:
    @wraps(method)
    def call(self: "Front[Any]", /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._submit(method.__name__, args, kwargs).result()
        return result

    return call


def awaitable(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate["AsyncFront", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncFront", /, *args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio

        result: T = await asyncio.wrap_future(self._front._submit(method.__name__, args, kwargs))
        return result

    return call


class Front(ABC, Generic[Core]):
    """Blocking methods, safe across threads and a fork. The core runs on a thread of its own."""

    def __init__(self) -> None:
        self._core: Core | None = None
        self._loop: Loop | None = None
        self._lock = threading.RLock()
        _fronts.add(self)

    @abstractmethod
    def _new_core(self) -> Core: ...

    def _after_fork(self) -> None:
        """In the child, which has none of the parent's threads."""
        if self._loop is not None:
            self._close_loop.detach()
        _inherited.append((self._core, self._loop))
        self._core, self._loop, self._lock = None, None, threading.RLock()

    def _submit(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        if method in ("add", "remove") and is_workers_import():  # the program has done it
            (skipped := Future[None]()).set_result(None)
            return skipped
        return self._run(lambda core: getattr(core, method)(*args, **kwargs))

    def _run(self, call: Callable[[Core], Awaitable[T]]) -> Future[T]:
        with self._lock:
            core = self._core = self._core or self._new_core()
            if self._loop is None:
                self._loop = Loop(core._disconnect)
                self._close_loop = weakref.finalize(self, self._loop.close)
                self._close_loop.atexit = False
            return self._loop.submit(lambda: call(core))

    def _close(self) -> None:
        with self._lock:  # to the end, as the core must not be on two loops at once
            loop, self._loop = self._loop, None
            if loop is not None:
                self._close_loop.detach()  # to call it would do nothing in an exit handler
                loop.close()
                loop.thread.join()

    add = blocking(Operations.add)
    remove = blocking(Operations.remove)
    run_now = blocking(Operations.run_now)
    backfill = blocking(Operations.backfill)
    enable = blocking(Operations.enable)
    disable = blocking(Operations.disable)
    enable_matching = blocking(Operations.enable_matching)
    disable_matching = blocking(Operations.disable_matching)
    cancel = blocking(Operations.cancel)
    output = blocking(Operations.output)
    transcript = blocking(Operations.transcript)
    cost = blocking(Operations.cost)
    status = blocking(Operations.status)
    schedules = blocking(Operations.schedules)
    history = blocking(Operations.history)


class AsyncFront:
    """The same methods, to be awaited under asyncio."""

    def __init__(self, front: Front[Any]) -> None:
        self._front = front

    add = awaitable(Operations.add)
    remove = awaitable(Operations.remove)
    run_now = awaitable(Operations.run_now)
    backfill = awaitable(Operations.backfill)
    enable = awaitable(Operations.enable)
    disable = awaitable(Operations.disable)
    enable_matching = awaitable(Operations.enable_matching)
    disable_matching = awaitable(Operations.disable_matching)
    cancel = awaitable(Operations.cancel)
    output = awaitable(Operations.output)
    transcript = awaitable(Operations.transcript)
    cost = awaitable(Operations.cost)
    status = awaitable(Operations.status)
    schedules = awaitable(Operations.schedules)
    history = awaitable(Operations.history)


_fronts: weakref.WeakSet[Front[Any]] = weakref.WeakSet()
_inherited: list[object] = []  # never freed: their finalizers would act on the parent's files


def _after_fork() -> None:
    for front in _fronts:
        front._after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
