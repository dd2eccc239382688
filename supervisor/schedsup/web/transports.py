"""How a request gets to a supervisor: by its Unix socket, or by a URL."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import h11
import trio

from schedsup.state.project import Project
from schedsup.web.address import connect
from schedsup_actors.model.errors import RequestError, Unavailable

CONNECT_S = 10.0

# The method, target, headers and body go in; the status and body come out.
Exchange = Callable[[str, str, dict[str, str], bytes], Awaitable[tuple[int, bytes]]]


def unreachable(reason: object) -> Unavailable:
    return Unavailable(f"cannot reach the supervisor: {reason}", code="unreachable")


def unanswered() -> Unavailable:
    return Unavailable("the supervisor did not answer. The request may have taken effect")


async def by_socket(
    project: Project, method: str, target: str, headers: dict[str, str], body: bytes
) -> tuple[int, bytes]:
    """With h11 alone: importing httpx takes longer than the rest of a command's work."""
    http = h11.Connection(h11.CLIENT)
    fields = {"host": "localhost", "connection": "close", "content-length": str(len(body))}
    head = h11.Request(method=method, target=target, headers=[*(fields | headers).items()])
    request = http.send(head) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage())
    async with await _open_socket(project) as stream:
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
    import httpx

    from schedsup_actors.system.http_client import SettingError, client_options, describe_failure

    try:
        base = httpx.URL(url.strip())
    except (httpx.InvalidURL, UnicodeError):
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
        raise RequestError("the URL must look like http://HOST:PORT", code="invalid_url")
    try:
        # A proxy would see the bearer of a plain request.
        options = client_options(base, direct=base.scheme == "http")
    except SettingError as error:
        raise unreachable(error) from None

    async def exchange(
        method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        try:
            response = await client.request(method, target, headers=headers, content=body)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise unreachable(f"{base.netloc.decode()}: {describe_failure(error)}") from None
        except httpx.RequestError:
            raise unanswered() from None
        return response.status_code, response.content

    timeout = httpx.Timeout(None, connect=CONNECT_S)
    async with httpx.AsyncClient(base_url=base, timeout=timeout, **options) as client:
        yield exchange
