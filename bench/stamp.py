"""The job of the benchmarks: it appends the time at which it started to a file."""

import os
import struct
import time

_FILE = os.open(os.environ["STAMPS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def stamp() -> None:
    os.write(_FILE, struct.pack("d", time.time()))
