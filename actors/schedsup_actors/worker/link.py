"""A worker's end of its connection to the supervisor."""

import os
import socket
import sys
import time
from collections.abc import Sequence

from schedsup_actors.model.wire import (
    OWNER_VARIABLE,
    Launch,
    Order,
    Ping,
    Ready,
    Report,
    Setup,
    frame,
    order_deframer,
)


def inherited_socket(number: int, *, blocking: bool) -> socket.socket:
    """A socket that the supervisor has passed to this worker, and that jobs do not get."""
    inherited = socket.socket(fileno=number)
    inherited.set_inheritable(False)
    inherited.setblocking(blocking)
    return inherited


def take_tokens(tokens: socket.socket, most: int) -> int:
    """How many it got, without waiting."""
    try:
        return len(tokens.recv(most))
    except OSError:
        return 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def ms_since(start_s: float) -> int:
    return int((time.monotonic() - start_s) * 1000)


class Link:
    """Receives orders from the supervisor, and sends it reports."""

    def __init__(self) -> None:
        os.environ.pop(OWNER_VARIABLE, None)  # it marks workers, so jobs must not inherit it
        self.socket = inherited_socket(int(sys.argv[1]), blocking=True)
        self._deframer = order_deframer()
        self._tokens: socket.socket | None = None
        orders: list[Order] | None = []
        while orders == []:
            orders = self.receive()
        if orders is None:
            sys.exit()
        # Nothing follows it until the worker has said that it is ready.
        assert isinstance(orders[0], Setup)
        self.setup = orders[0]
        if self.setup.tokens is not None:
            self._tokens = inherited_socket(self.setup.tokens, blocking=False)

    def receive(self) -> list[Order] | None:
        """Blocks until there are bytes. None once the supervisor is gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return None
        if not data:
            return None
        orders = self._deframer.feed(data)
        return orders if self._tokens is None else self._claim(orders, self._tokens)

    def _claim(self, orders: list[Order], tokens: socket.socket) -> list[Order]:
        """Drop the launches that have been withdrawn, and answer pings."""
        launches = sum(type(order) is Launch for order in orders)
        left = launches and take_tokens(tokens, launches)
        claimed: list[Order] = []
        for order in orders:
            left -= type(order) is Launch
            if type(order) is Ping:
                self.send([Ready()])
            elif left >= 0 or type(order) is not Launch:
                claimed.append(order)
        return claimed

    def send(self, reports: Sequence[Report]) -> bool:
        """False if the supervisor is gone."""
        try:
            self.socket.sendall(frame(reports))
        except OSError:
            return False
        return True
