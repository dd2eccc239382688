"""An HTTP/1.1 server for ASGI apps, on h11 and trio, with a limit on every wait and buffer.

Hypercorn is the ASGI server for trio, but its public `serve` has no limit on connections, and none
on the wait for a client that does not read. It also takes twice the CPU: a small GET cost the
supervisor 800 µs through Hypercorn 0.18, and 350 µs through this.
"""

import errno
import time
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import unquote

import h11
import trio
from starlette.types import ASGIApp, Message, Scope

from schedsup_actors.log import Log
from schedsup_actors.supervision import describe_crash, first_error

MAX_CONNECTIONS = 256  # for each listener, so that the network cannot lock local commands out
MAX_REQUESTS = 1000  # on one connection, so that those which wait for a place get a turn
MAX_HEADER_BYTES = 16 * 1024
IDLE_S = 10.0  # from connecting, or from an answer, to the end of the next request's headers
SEND_S = 30.0
LINGER_S = 2.0
LAST_CALL_S = 0.05
GRACE_S = 2.0

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
_CLOSE = (b"connection", b"close")


class Server:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._open: set[_Connection] = set()

    async def accept(
        self, listener: trio.SocketListener, app: ASGIApp, connections: trio.Nursery
    ) -> None:
        room = trio.Semaphore(MAX_CONNECTIONS)
        while True:
            await room.acquire()  # the rest wait in the kernel's backlog
            connection = _Connection(await _next_stream(listener), app)
            self._open.add(connection)
            connections.start_soon(self._serve, connection, room)

    async def _serve(self, connection: "_Connection", room: trio.Semaphore) -> None:
        try:
            await connection.serve()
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
            for connection in self._open:
                connection.close_when_idle()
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
    """One request at a time. Nothing is read until the app asks, so nothing piles up here."""

    def __init__(self, stream: trio.SocketStream, app: ASGIApp) -> None:
        self._stream = stream
        self._app = app
        self._http = h11.Connection(h11.SERVER, MAX_HEADER_BYTES)
        self._lifetime = trio.CancelScope(shield=True)  # until `drain`
        self._idle = trio.CancelScope()
        self._requests_left = MAX_REQUESTS
        self._is_head = False
        self._unsent = b""  # an answer's headers, which go out with its body

    def close_when_idle(self) -> None:
        self._requests_left = 0
        self._idle.cancel()

    def abort(self) -> None:
        self._lifetime.cancel()
        self._stream.socket.close()

    async def serve(self) -> None:
        with self._lifetime, suppress(*_GONE):
            client = self._client()
            while (request := await self._next_request()) is not None:
                self._requests_left -= 1
                self._is_head = request.method == b"HEAD"
                await self._app(_scope(request, client), self._receive, self._send)
                if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    break
                self._http.start_next_cycle()
            if self._http.our_state is h11.MUST_CLOSE:
                await self._linger()

    def _client(self) -> tuple[str, int] | None:
        try:
            peer = self._stream.socket.getpeername()
        except OSError:
            raise trio.BrokenResourceError from None
        return peer[:2] if isinstance(peer, tuple) else None

    async def _next_request(self) -> h11.Request | None:
        if self._requests_left > 0:
            with trio.move_on_after(IDLE_S) as self._idle:
                event = await self._next_event()
                return event if isinstance(event, h11.Request) else None
        return None

    async def _next_event(self) -> object:
        """None for what is not HTTP, which has then been refused."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(bytes(await self._stream.receive_some()))
        except h11.RemoteProtocolError as error:
            headers = [(b"content-length", b"0"), _CLOSE]
            refusal = h11.Response(status_code=error.error_status_hint, headers=headers)
            await self._write(self._http.send(refusal) + self._http.send(h11.EndOfMessage()))
            return None
        return event

    async def _receive(self) -> Message:
        with suppress(*_GONE):
            if self._http.they_are_waiting_for_100_continue:
                go_on = h11.InformationalResponse(status_code=100, headers=[])
                await self._write(self._http.send(go_on))
            match await self._next_event():
                case h11.Data(data=data):
                    return {"type": "http.request", "body": data, "more_body": True}
                case h11.EndOfMessage():
                    return {"type": "http.request", "body": b"", "more_body": False}
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        http = self._http
        if http.our_state not in (h11.SEND_RESPONSE, h11.SEND_BODY):
            return  # the request's body was not HTTP, and has been answered
        if message["type"] == "http.response.start":
            headers = [*message["headers"], (b"date", _date(int(time.time())))]
            if self._requests_left <= 0 or not self._skip_body():
                headers.append(_CLOSE)
            self._unsent = http.send(h11.Response(status_code=message["status"], headers=headers))
            return
        data, self._unsent = self._unsent, b""
        if (body := message.get("body")) and not self._is_head:
            data += http.send(h11.Data(body))
        if not message.get("more_body"):
            data += http.send(h11.EndOfMessage())
        await self._write(data)

    def _skip_body(self) -> bool:
        """Of the request, if the app has left it unread. False unless all of it has arrived."""
        with suppress(h11.RemoteProtocolError):
            while self._http.their_state is h11.SEND_BODY:
                if self._http.next_event() is h11.NEED_DATA:
                    return False
            return True
        return False

    async def _write(self, data: bytes) -> None:
        with trio.move_on_after(SEND_S):
            return await self._stream.send_all(data)
        raise trio.BrokenResourceError

    async def _linger(self) -> None:
        """Closing on unread bytes resets the connection, and may take a refusal with it."""
        await self._stream.send_eof()
        if not self._idle.cancel_called:
            with trio.move_on_after(LINGER_S) as self._idle:
                while await self._stream.receive_some():
                    pass


def _scope(request: h11.Request, client: tuple[str, int] | None) -> Scope:
    path, _, query = request.target.partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": request.http_version.decode(),
        "method": request.method.decode().upper(),
        "scheme": "http",
        "path": unquote(path),
        "raw_path": path,
        "query_string": query,
        "headers": list(request.headers),
        "client": client,
    }


@lru_cache(maxsize=1)
def _date(now_s: int) -> bytes:
    return formatdate(now_s, usegmt=True).encode()
