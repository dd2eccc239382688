"""A worker's end of its connection to the supervisor."""

import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from schedsup_actors.wire import OWNER_VARIABLE, Order, Report, Setup, frame, order_deframer


def inherited_socket(position: int) -> socket.socket:
    """The socket whose number is the worker's argument at this position."""
    inherited = socket.socket(fileno=int(sys.argv[position]))
    inherited.set_inheritable(False)
    return inherited


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def ms_since(start_s: float) -> int:
    return int((time.monotonic() - start_s) * 1000)


class Link:
    def __init__(self) -> None:
        os.environ.pop(OWNER_VARIABLE, None)  # it marks workers, so jobs must not inherit it
        self.socket = inherited_socket(1)
        self.socket.setblocking(True)
        self._deframer = order_deframer()
        orders: list[Order] | None = []
        while orders == []:
            orders = self.receive()
        if orders is None:
            sys.exit()
        # Nothing follows it until the worker has said that it is ready.
        assert isinstance(orders[0], Setup)
        self.setup = orders[0]

    def receive(self) -> list[Order] | None:
        """Blocks until there are bytes. None once the supervisor is gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return None
        return self._deframer.feed(data) if data else None

    def send(self, reports: Sequence[Report]) -> bool:
        """False if the supervisor is gone."""
        with suppress(OSError):
            self.socket.sendall(frame(reports))
            return True
        return False
