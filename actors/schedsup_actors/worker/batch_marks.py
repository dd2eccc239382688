"""Memory in which a Python worker marks its way through a batch, for the supervisor to read.

To send and decode two reports costs a sixth of all that a short run does. A mark costs nothing,
and like a report it outlives the worker. There is one for each run of a batch but the first: zero,
then twice the time of its start in milliseconds, and one more if it has completed within a
millisecond and printed nothing. Any other end is reported, as is that of a batch's last run.
"""

import mmap
import os
import socket

MAX_BATCH = 128
_BYTES = 8 * MAX_BATCH

Marks = memoryview


def share_marks(connection: socket.socket) -> Marks | None:
    """The supervisor's. Without memory files, every start is reported."""
    if not hasattr(os, "memfd_create"):  # Linux alone has it, and not in conda's builds of Python
        return None
    with os.fdopen(os.memfd_create("schedsup-batch"), "r+b") as file:
        file.truncate(_BYTES)
        socket.send_fds(connection, [b"!"], [file.fileno()])
        return _map(file.fileno())


def receive_marks(connection: socket.socket) -> Marks:
    _, [descriptor], _, _ = socket.recv_fds(connection, 1, 1)
    with os.fdopen(descriptor, "r+b"):
        return _map(descriptor)


def clear(marks: Marks) -> None:
    marks.cast("B")[:] = bytes(_BYTES)


def _map(descriptor: int) -> Marks:
    return memoryview(mmap.mmap(descriptor, _BYTES)).cast("q")
