"""The function that the benchmarks run: it appends its number and the time to a file."""

import os
import struct
import time
from typing import Any

_FILE = os.open(os.environ["STAMPS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def stamp(number: int = 0) -> None:
    os.write(_FILE, struct.pack("qd", number, time.time()))


def stamp_and_print(number: int) -> None:
    stamp(number)
    print(f"job {number} has done its work")


def spin() -> None:
    """A bad neighbour. It gives up after a minute, whatever becomes of the benchmark."""
    deadline_s = time.monotonic() + 60
    while time.monotonic() < deadline_s:
        pass


def stamp_payload(run: Any) -> None:
    stamp(run.payload)


def ignore() -> None:
    """For entries that are never due while a row is measured."""
