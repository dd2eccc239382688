"""Pipes, selection and exits by polling, for `windows`. Portable, so tested on any system."""

import os
import select
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

POLL_S = 0.01


class Pipes:
    """Reads blocking pipes without waiting, given a way to ask whether a read would return.

    Unlike a thread that copies them, this holds no bytes back when a run ends.
    """

    def __init__(self, is_readable: Callable[[int], bool]) -> None:
        self._is_readable = is_readable

    def read(self, pipe: int, size: int) -> bytes:
        if not self._is_readable(pipe):
            raise BlockingIOError
        return os.read(pipe, size)

    def readable(self, pipes: list[int], timeout_s: float | None) -> list[int]:
        until_s = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        while not (ready := list(filter(self._is_readable, pipes))) and time.monotonic() < until_s:
            time.sleep(POLL_S)
        return ready


class Selector:
    """As much of a selector as a launcher needs, for sockets and for pipes.

    They are kept apart, as a socket's handle and a pipe's descriptor may be the same number.
    """

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._keys: dict[socket.socket | int, selectors.SelectorKey] = {}

    def register(self, source: socket.socket | int, events: int, data: object) -> None:
        self._keys[source] = selectors.SelectorKey(source, -1, events, data)

    def unregister(self, source: socket.socket | int) -> selectors.SelectorKey:
        return self._keys.pop(source)

    def select(self, timeout_s: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        """Never waits long, as nothing signals a child's output or exit."""
        sockets = [source for source in self._keys if not isinstance(source, int)]
        ready = [
            key
            for source, key in self._keys.items()
            if isinstance(source, int)
            and (key.events == selectors.EVENT_WRITE or self._pipes.readable([source], 0))
        ]
        wait_s = 0 if ready or timeout_s == 0 else POLL_S
        if sockets:
            ready += (self._keys[source] for source in select.select(sockets, (), (), wait_s)[0])
        else:  # Windows refuses to select among none
            time.sleep(wait_s)
        return [(key, key.events) for key in ready]


def write(pipe: int, data: memoryview) -> int:
    """Takes it all at once, for a thread to write."""

    def pour(descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as file:  # it may never be read
            file.write(data)

    threading.Thread(target=pour, args=(os.dup(pipe),), name="prompt", daemon=True).start()
    return len(data)


def exits(leaders: Iterable[subprocess.Popen[bytes] | None]) -> Iterator[tuple[int, int]]:
    for process in list(filter(None, leaders)):
        if (exit_code := process.poll()) is not None:
            yield process.pid, exit_code


class Connection:
    """Keeps the worker's end open too, and shuts it down in good order when the worker exits.

    Windows would reset it, discarding unread reports, and a run would seem never to have started.
    """

    def __init__(self, ends: tuple[socket.socket, socket.socket]) -> None:
        self.ours, self.theirs = ends

    def hand_to(self, worker: subprocess.Popen[bytes]) -> None:
        def watch() -> None:
            worker.wait()
            self.hang_up()

        threading.Thread(target=watch, name="worker exit", daemon=True).start()

    def hang_up(self) -> None:
        for end in (self.ours, self.theirs):
            with suppress(OSError):
                end.shutdown(socket.SHUT_WR)  # to shut reading down would be a reset too

    def close(self) -> None:
        self.ours.close()
        self.theirs.close()
