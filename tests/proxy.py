"""A TCP proxy on loopback, which fails as a network does."""

import socket
import struct
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.dropped_answers = 0
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._flowing = threading.Event()
        self._flowing.set()
        self._is_refusing = False
        self._marker = self._on_drop = self._stall_marker = None
        self.has_stalled, self._closed = False, threading.Event()
        self._sockets = []
        _in_background(self._accept)

    def black_hole(self):
        """Nothing passes, and neither end is told."""
        self._flowing.clear()

    def reset(self):
        """Break every connection, and each new one."""
        self._is_refusing = True
        _break(*self._sockets)

    def mend(self):
        self._is_refusing = False
        self._flowing.set()

    def drop_answer_to_commit_of(self, marker, then=lambda: None):
        """The next transaction that sends these bytes is committed, and its client cut off."""
        self._marker, self._on_drop = marker, then

    def stall_at(self, marker):
        """The connection that next carries these bytes stops there, as if its client had frozen."""
        self._stall_marker = marker

    def close(self):
        _break(self._listener, *self._sockets)
        self._flowing.set()
        self._closed.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        if self._is_refusing:
            return _break(client)
        try:
            server, doomed = socket.create_connection(self._target), threading.Event()
        except ConnectionError:
            return _break(client)
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.append(end)

        def request_passes(data):
            if self._marker and self._marker in data:
                self._marker = None
                doomed.set()
            return True

        def answer_passes(data):
            is_dropped = doomed.is_set() and b"COMMIT\0" in data
            if is_dropped:
                self._on_drop()
                self.dropped_answers += 1
            return not is_dropped

        _in_background(self._pump, client, server, request_passes)
        return self._pump(server, client, answer_passes)

    def _pump(self, source, sink, passes):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._flowing.wait() and passes(data):
                if self._stall_marker and self._stall_marker in data:
                    sink.sendall(data.partition(self._stall_marker)[0])
                    self._stall_marker, self.has_stalled = None, True
                    self._closed.wait()
                    break
                sink.sendall(data)
        self._flowing.wait()
        _break(source, sink)


def _break(*ends):
    for end in ends:
        with suppress(OSError):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.shutdown(socket.SHUT_RD)  # wakes the thread that waits on it
        end.close()


def _in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()
