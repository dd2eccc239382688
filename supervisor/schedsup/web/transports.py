"""How a request gets to a supervisor: by its Unix socket, or by a URL."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import h11
import trio

from schedsup.state.project import Project
from schedsup.web.address import connect
from schedsup_actors.model.errors import RequestError, Unavailable

CONNECT_S = 10.0
KEEP_S = 5.0  # half of what the server allows an idle connection
MAX_KEPT = 4  # the server has room for 256, for all processes
CANCEL_POLL_S = 0.1

# The method, target, headers and body go in; the status and body come out.
Exchange = Callable[[str, str, dict[str, str], bytes], Awaitable[tuple[int, bytes]]]


def unreachable(reason: object) -> Unavailable:
    return Unavailable(f"cannot reach the supervisor: {reason}", code="unreachable")


def unanswered() -> Unavailable:
    return Unavailable("the supervisor did not answer. The request may have taken effect")


async def by_socket(
    project: Project, method: str, target: str, headers: dict[str, str], body: bytes
) -> tuple[int, bytes]:
    """With h11 alone: importing aiohttp takes longer than the rest of a command's work."""
    async with await _open_socket(project) as stream:
        headers = {"connection": "close"} | headers
        return await _exchange(h11.Connection(h11.CLIENT), stream, method, target, headers, body)


class KeptSockets:
    """As `by_socket`, for a caller of many requests: its connections stay open between them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._idle: list[tuple[h11.Connection, trio.SocketStream, float]] = []

    async def exchange(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        while self._idle and trio.current_time() - self._idle[0][2] > KEEP_S:
            self._idle.pop(0)[1].socket.close()
        if self._idle:
            http, stream, _ = self._idle.pop()
        else:
            http, stream = h11.Connection(h11.CLIENT), await _open_socket(self._project)
        try:
            return await _exchange(http, stream, method, target, headers, body)
        finally:
            is_whole = http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
            if is_whole and len(self._idle) < MAX_KEPT:
                http.start_next_cycle()
                self._idle.append((http, stream, trio.current_time()))
            else:
                stream.socket.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].socket.close()


async def _exchange(
    http: h11.Connection,
    stream: trio.SocketStream,
    method: str,
    target: str,
    headers: dict[str, str],
    body: bytes,
) -> tuple[int, bytes]:
    fields = {"host": "localhost", "content-length": str(len(body))}
    head = h11.Request(method=method, target=target, headers=[*(fields | headers).items()])
    request = http.send(head) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage())
    try:
        await stream.send_all(request)
    except trio.BrokenResourceError:
        raise unreachable("it has closed its socket") from None
    try:
        return await _read_answer(http, stream)
    except h11.RemoteProtocolError:
        raise unanswered() from None
    except trio.BrokenResourceError as error:
        # Linux resets a Unix socket only if its peer closed without reading all that was sent.
        if sys.platform == "linux" and isinstance(error.__cause__, ConnectionResetError):
            raise unreachable("it has closed its socket") from None
        raise unanswered() from None


async def _open_socket(project: Project) -> trio.SocketStream:
    with trio.move_on_after(CONNECT_S):
        while True:
            try:
                return trio.SocketStream(trio.socket.from_stdlib_socket(connect(project)))
            except BlockingIOError:
                await trio.sleep(0.01)
            except OSError as error:
                raise unreachable(error.strerror) from None
    raise unreachable("it accepts no connections")


async def _read_answer(http: h11.Connection, stream: trio.SocketStream) -> tuple[int, bytes]:
    status, body = 0, bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some()))
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
    return status, bytes(body)


@asynccontextmanager
async def by_url(url: str) -> AsyncIterator[Exchange]:
    """aiohttp needs asyncio, so each request has a thread and a loop of its own."""
    import asyncio

    from schedsup_actors.system import http_client

    try:
        # A proxy would see the bearer of a plain request.
        base = http_client.target_of(url.strip(), direct=url.strip().lower().startswith("http:"))
    except ValueError:
        raise RequestError("the URL must look like http://HOST:PORT", code="invalid_url") from None
    except http_client.SettingError as error:
        raise unreachable(error) from None
    prefix = str(base.url.with_query(None)).rstrip("/")

    async def request(
        method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        whole = base._replace(url=http_client.target_of(prefix + target, direct=True).url)
        try:
            async with http_client.request_once(
                method, whole, headers, body or None, connect_s=CONNECT_S
            ) as response:
                return response.status, await response.read()
        except http_client.NotAnswered:
            raise unanswered() from None
        except Exception as error:  # a SOCKS proxy's errors share no base with aiohttp's
            reason = http_client.describe_failure(error)
            raise unreachable(f"{base.url.raw_authority}: {reason}") from None

    async def until_cancelled(*arguments: Any) -> tuple[int, bytes]:
        task = asyncio.create_task(request(*arguments))
        while not (await asyncio.wait([task], timeout=CANCEL_POLL_S))[0]:
            trio.from_thread.check_cancelled()
        return task.result()

    async def exchange(
        method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        return await trio.to_thread.run_sync(
            lambda: asyncio.run(until_cancelled(method, target, headers, body)),
            abandon_on_cancel=True,
        )

    yield exchange
