"""The standard streams of a Python worker, and the thread that reads what its runs print."""

import os
import selectors
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TextIO

from schedsup_actors.model.wire import (
    Finished,
    Launch,
    Printed,
    Report,
    Stream,
)
from schedsup_actors.worker.capture import READ_BYTES, Capture, ReadOrder, WholeCapture
from schedsup_actors.worker.link import Link
from schedsup_actors.worker.linux import libc
from schedsup_actors.worker.platform import system

# Room for what an extension module prints while it holds the interpreter lock.
PIPE_BYTES = 256 * 1024
# While runs that print follow each other, each one's end takes in its output, and the thread looks
# only this often: to wake it costs more than such a run. A busy job keeps it waiting as long.
_PUMP_GAP_S = 0.005
_dup2 = os.dup2  # before it is wrapped


class Streams:
    """This process's standard streams. Stdout and stderr are pipes, whose content is the run's."""

    def __init__(self, link: Link, *, are_open: bool) -> None:
        self.lock = threading.Lock()  # also orders the two threads' writes to the link
        self._run_closed = threading.Condition(self.lock)  # which ends a pause that it earned
        self.launch: Launch | None = None
        self._link = link
        self._capture: Capture | None = None
        self._whole = WholeCapture(link.setup)
        self._closed_s = 0.0  # when the last run that printed ended
        self._relays = has_user(link)
        (out, self._stdout), (err, self._stderr) = (_pipe(link.setup.large_pipes) for _ in range(2))
        self._selector = system.Selector()
        self._selector.register(out, selectors.EVENT_READ, (out, "stdout"))
        self._selector.register(err, selectors.EVENT_READ, (err, "stderr"))
        self._order = ReadOrder(self._selector)
        self.pipes = [out, err]  # their reading ends
        self._stdin = os.open(os.devnull, os.O_RDONLY)
        self._flush_c_stdout = _c_stdout_flusher()
        if are_open:
            self._restore_descriptors()
            self._in, self._out, self._err = sys.stdin, sys.stdout, sys.stderr
        else:
            self._reopen()

    def _reopen(self) -> None:
        # First: a job's stream may close its descriptor as it goes.
        sys.stdin = sys.stdout = sys.stderr = None
        self._restore_descriptors()
        self._in, self._out, self._err = open_streams()

    def _restore_descriptors(self) -> None:
        """After every run, since C code or a file object can close them unseen."""
        _dup2(self._stdin, 0)
        _dup2(self._stdout, 1)
        _dup2(self._stderr, 2)

    def restore(self) -> None:
        """Flush what the run has printed to where it meant it to go, and undo its redirections."""
        self._flush_c_stdout()
        if sys.stdin is self._in and sys.stdout is self._out and sys.stderr is self._err:
            try:
                self._in.flush()  # only to see that it is open
                self._out.flush()
                self._err.flush()
                return self._restore_descriptors()
            except (OSError, ValueError):  # the job has closed them
                pass
        flush(sys.stdout, sys.stderr, self._out, self._err)
        old = self._out, self._err
        self._reopen()
        return flush(*old)  # what a closed descriptor did not take

    def pump(self) -> None:
        due_s = None
        while True:
            system.readable(self.pipes, due_s)
            with self.lock:
                if reports := self._take(self._read_pipes()):
                    self._link.send(reports)
                if self._capture is not None and (pause_s := self._capture.throttle.pause_s):
                    self._run_closed.wait(pause_s)
                due_s = self._capture.flush_overdue() if self._capture else None
            if time.monotonic() - self._closed_s < _PUMP_GAP_S:
                time.sleep(_PUMP_GAP_S)

    def _read_pipes(self) -> list[tuple[Stream, bytes]]:
        pieces = []
        for key, _ in self._selector.select(0):
            pipe, stream = key.data
            self._order.note(pipe)
            pieces.append((stream, _read_all(pipe)))
        return pieces

    def _take(self, pieces: list[tuple[Stream, bytes]]) -> list[Report]:
        if (launch := self.launch) is None or not pieces:  # between runs, nobody's output is kept
            return []
        if self._relays:
            return [Printed(launch.id, *piece) for piece in pieces]
        self._capture = capture = self._capture or Capture(launch, self._link.setup)
        return [output for piece in pieces for output in capture.feed(*piece)]

    def discard(self) -> None:
        """Drop what has been printed outside any run."""
        with self.lock:
            self._read_pipes()

    def close_run(self, finished: Finished) -> list[Report]:
        """Take in the rest of what has been printed. Returns the run's last reports, to send."""
        with self.lock:
            launch, pieces = self.launch, self._read_pipes()
            if launch is None or not (pieces or self._capture):
                self.launch = None
                return [finished]
            self._read_pipes()  # it finds them empty, so neither keeps its place for the next run
            self._closed_s = time.monotonic()
            if len(pieces) == 1 and self._capture is None and not self._relays:
                self.launch = None
                return self._whole.keep(launch, *pieces[0], finished)
            reports = self._take(pieces)
            capture, self._capture, self.launch = self._capture, None, None
            self._run_closed.notify()
        if capture is None:
            return [*reports, finished]
        return [*reports, *capture.close(), capture.with_sizes(finished)]


def _read_all(pipe: int) -> bytes:
    """In parts, since to allocate a whole pipe's size costs more than a short run does."""
    data = system.read(pipe, READ_BYTES)
    if len(data) < READ_BYTES:
        return data
    with suppress(BlockingIOError):
        while len(data) < PIPE_BYTES and not len(data) % READ_BYTES:
            data += system.read(pipe, READ_BYTES)
    return data


def flush(*streams: TextIO) -> None:
    for stream in streams:
        with suppress(Exception):  # it may be any object of the job's
            stream.flush()


def _c_stdout_flusher() -> Callable[[], object]:
    """C's stdout holds back what is written to a pipe."""
    import ctypes

    if sys.platform == "win32":
        return partial(ctypes.cdll.ucrtbase.fflush, None)
    name = "stdout" if sys.platform == "linux" else "__stdoutp"
    return partial(libc().fflush, ctypes.c_void_p.in_dll(libc(), name))


def has_user(link: Link) -> bool:
    return link.setup.place is not None and link.setup.place.user is not None


def open_streams() -> tuple[TextIO, TextIO, TextIO]:
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = _text_stream(1), _text_stream(2)
    vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout, __stderr__=sys.stderr)
    return sys.stdin, sys.stdout, sys.stderr


def _text_stream(descriptor: int) -> TextIO:
    stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    # A job may wrap the buffer in a stream of its own, and whichever is dropped first closes it.
    stream.buffer.close = stream.buffer.flush  # type: ignore[method-assign]
    return stream


def _pipe(large: bool) -> tuple[int, int]:
    """The pipe's own writing end stays open, so a job that closes its stdout does not end it."""
    reading, writing = system.output_pipe()
    if sys.platform == "linux" and large:
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return reading, writing
