"""Hypercorn, a connection at a time.

Its own `serve` has no limit on connections, waits for ever for a client that does not read, and
lets an error in one connection end them all. So accepting, and the clocks, are here.
"""

import errno
import math
from contextlib import suppress
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schedsup_actors.log import Log
from schedsup_actors.supervision import describe_crash, first_error

MAX_CONNECTIONS = 256  # for each listener, so that the network cannot lock local commands out
MAX_HEADER_BYTES = 16 * 1024
READ_AHEAD_BYTES = 64 * 1024  # of a body that the app has not asked for
IDLE_S = 10.0  # from connecting, or from an answer, to the end of the next request's headers
SEND_S = 30.0
LINGER_S = 2.0
LAST_CALL_S = 0.05
GRACE_S = 2.0

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


def _config() -> Config:
    config = Config()
    config.accesslog = config.errorlog = None  # they would print targets and messages
    config.include_server_header = False
    config.keep_alive_timeout = IDLE_S
    config.h11_max_incomplete_size = config.h2_max_header_list_size = MAX_HEADER_BYTES
    config.h2_max_concurrent_streams = 16
    # Once this queue is full, an answer given before the body was read hangs its connection.
    # It stays short all the same: see `_Connection.receive_some`.
    config.max_app_queue_size = cast(int, math.inf)
    return config


class Server:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._config = _config()
        self._open: set[_Connection] = set()

    async def accept(
        self, listener: trio.SocketListener, app: ASGIApp, connections: trio.Nursery
    ) -> None:
        room = trio.Semaphore(MAX_CONNECTIONS)
        while True:
            await room.acquire()  # the rest wait in the kernel's backlog
            connection = _Connection(await _next_stream(listener), app)
            self._open.add(connection)
            connections.start_soon(self._converse, connection, room)

    async def _converse(self, connection: "_Connection", room: trio.Semaphore) -> None:
        app = ASGIWrapper(cast(Any, connection.answer))
        context, stream = cast(Any, connection.context), cast(Any, connection)
        try:
            with connection.scope:
                await TCPServer(app, self._config, context, {}, stream).run()
                await connection.linger()
        except Exception as error:
            self._log.error("api.failed", error=describe_crash(first_error(error)))
        finally:
            connection.abort()
            self._open.remove(connection)
            room.release()

    async def drain(self) -> None:
        """Let the answers in flight go out, and close every connection."""
        with trio.CancelScope(shield=True):
            await self._until_closed(LAST_CALL_S)  # for one who has connected and not yet asked
            for connection in list(self._open):
                await connection.wind_up()
            await self._until_closed(GRACE_S)
        for connection in self._open:
            connection.abort()

    async def _until_closed(self, patience_s: float) -> None:
        with trio.move_on_after(patience_s):
            while self._open:
                await trio.sleep(0.005)


async def _next_stream(listener: trio.SocketListener) -> trio.SocketStream:
    while True:
        try:
            return await listener.accept()
        except OSError as error:
            if error.errno not in _OUT_OF_RESOURCES:
                raise
        await trio.sleep(0.1)


class _Connection:
    """The stream and the app that Hypercorn is given, with a time limit on every wait."""

    def __init__(self, stream: trio.SocketStream, app: ASGIApp) -> None:
        self.socket = stream.socket
        # Its own, because only its `terminated` ends Hypercorn's idle timer, which would otherwise
        # hold the place of a connection that has already closed.
        self.context = WorkerContext(max_requests=None)
        self.scope = trio.CancelScope(relative_deadline=IDLE_S, shield=True)  # until `drain`
        self._stream = stream
        self._app = app
        self._requests = 0
        self._reading = trio.CancelScope()
        self._lingering = trio.CancelScope(relative_deadline=LINGER_S)
        self._sent: trio.Event | None = None
        self._read_ahead_bytes = 0
        self._wanted = trio.Event()  # replaced each time that it is set
        self._closed = False

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def ask_for_more() -> Message:
            self._read_on()
            return await receive()

        self._requests += 1
        self.scope.deadline = math.inf
        try:
            await self._app(scope, ask_for_more, send)
        finally:
            self._requests -= 1
            self._read_on()
            if not self._requests:  # Hypercorn's own idle timer misses HTTP/2
                self.scope.relative_deadline = IDLE_S

    def _read_on(self) -> None:
        self._read_ahead_bytes = 0
        self._wanted.set()
        self._wanted = trio.Event()

    async def receive_some(self, max_bytes: int) -> bytes | bytearray:
        if self._sent is not None:  # a client that does not read is not read from
            await self._sent.wait()
        data: bytes | bytearray = b""
        with self._reading_scope(), suppress(*_GONE):
            if self._requests and self._read_ahead_bytes > READ_AHEAD_BYTES:
                await self._wanted.wait()
            data = await self._stream.receive_some(max_bytes)
        self._read_ahead_bytes += len(data)
        if not data:
            await self.context.terminated.set()
            raise trio.ClosedResourceError
        return data

    def _reading_scope(self) -> trio.CancelScope:
        self._reading = trio.CancelScope(deadline=-math.inf if self._closed else math.inf)
        return self._reading

    async def send_all(self, data: bytes) -> None:
        if not data:
            return None
        self._sent = sent = trio.Event()
        try:
            with trio.move_on_after(SEND_S):
                return await self._stream.send_all(data)
            self.abort()
            raise trio.BrokenResourceError
        finally:
            self._sent = None
            sent.set()

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        self._closed = True
        self._reading.cancel()

    async def linger(self) -> None:
        """Closing on unread bytes resets the connection, and may take a refusal with it."""
        with self._lingering, suppress(*_GONE):
            while await self._stream.receive_some():
                pass

    async def wind_up(self) -> None:
        """Close now if idle, and otherwise after the answer."""
        self._lingering.cancel()
        await self.context.terminated.set()

    def abort(self) -> None:
        self.scope.cancel()
        self.socket.close()  # Hypercorn shields its sends from cancellation
