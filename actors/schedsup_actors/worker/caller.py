"""The caller: the worker that makes the POSTs of `url` runs, many at a time, on asyncio.

A call that is known ahead of its instant builds its request at once, and connects shortly before
the instant. It sends no byte of the request until it is told to.
"""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from schedsup_actors.model.jobs import EndState, Url
from schedsup_actors.model.run import describe_run
from schedsup_actors.model.wire import (
    ABORTED,
    Abort,
    Finished,
    Launch,
    Order,
    Prepare,
    Ready,
    Report,
    Started,
)
from schedsup_actors.system.http_client import (
    SettingError,
    Target,
    describe_failure,
    new_session,
    retry_after_ms,
    target_of,
    tls_context,
)
from schedsup_actors.worker.capture import Capture, WholeCapture
from schedsup_actors.worker.early_orders import LoopOrders
from schedsup_actors.worker.expected_runs import ExpectedRuns
from schedsup_actors.worker.link import Link, ms_since, now_ms
from schedsup_actors.worker.linux import fix_malloc_thresholds
from schedsup_actors.worker.signing import signature_headers

CONNECT_TIMEOUT_S = 30.0
# How long before its instant a call connects. Each further call of that instant is a step earlier.
CONNECT_AHEAD_S = 0.05
CONNECT_STEP_S = 0.0006
# The rest connect when they are due, by which time others' connections are free.
MAX_EARLY_CONNECTIONS = 640
UNANNOUNCED_CONNECTIONS = 32  # more could not be opened between a launch and its instant
# A connection that waits longer for its request is closed: it may be tying up a server's worker.
MAX_HELD_S = 0.75
# Of the loop. Answers are read in between, and to reuse their connections halves a call's cost.
CONNECTS_PER_PASS = 16
# Prepared calls all stay alive, and at the default a full collection of them holds up a burst.
YOUNG_OBJECTS = 50_000
MAX_LOGGED_BYTES = 1024 * 1024  # of an answer; the rest goes only to the kept output

_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
_FRAMING = ("Content-Length", "Transfer-Encoding")
_target_of = lru_cache(maxsize=1024)(target_of)


class _Body(aiohttp.Payload):
    """A request's body. aiohttp holds the headers back for it, so until then nothing is sent."""

    is_sent = False
    _autoclose = True  # it holds nothing to close

    def __init__(self, data: bytes, until_due: Callable[[], Awaitable[None]]) -> None:
        super().__init__(data, content_type="application/json")
        self.data = data
        self._until_due = until_due

    @property
    def size(self) -> int:
        return len(self.data)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await self._until_due()
        self.is_sent = True
        await writer.write(self.data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.data.decode(encoding, errors)


class Call:
    """One `url` run."""

    def __init__(self, launch: Launch, caller: "Caller") -> None:
        self.launch = launch
        self._caller = caller
        self._started_s = time.monotonic()
        self._may_connect, self._due = asyncio.Event(), asyncio.Event()
        self._answer = b""  # if it came in one piece
        self._body: _Body | None = None
        self._status: int | None = None
        self._retry_after_ms: int | None = None
        self._is_whole = False  # the answer was read to its end
        self._error_code = ABORTED
        self.task = caller.loop.create_task(self._make())

    @cached_property
    def _capture(self) -> Capture:
        return Capture(self.launch, self._caller.link.setup)

    @property
    def _is_sent(self) -> bool:
        return self._body is not None and self._body.is_sent

    @property
    def may_connect(self) -> bool:
        return self._may_connect.is_set()

    def connect(self) -> None:
        self._may_connect.set()

    def send(self) -> None:
        self._started_s = time.monotonic()
        self._due.set()

    async def _make(self) -> None:
        """Unless it is cancelled, it ends only after `send`, and it needs `connect` too."""
        try:
            await self._post()
        except Exception as error:  # a bad URL or header raises other kinds than aiohttp's
            await self._due.wait()
            self._error_code = "no_answer" if self._is_sent else "connect_failed"
            note = f"schedsup: the request failed: {describe_failure(error)}\n"
            self._caller.report(*self._capture.feed("stderr", note.encode()))

    def close(self) -> list[Report]:
        (state, code), took_ms = self._outcome(), ms_since(self._started_s)
        finished = Finished(
            self.launch.id, state, code, None, took_ms, retry_after_ms=self._retry_after_ms
        )
        if self._answer:
            return self._caller.whole.keep(self.launch, "stdout", self._answer, finished)
        return [*self._capture.close(), self._capture.with_sizes(finished)]

    def _outcome(self) -> tuple[EndState, str | None]:
        if self._status is not None and not _is_success(self._status):
            return "failed", f"http_{self._status}"
        if self._is_whole:
            return "completed", None
        return "indeterminate" if self._is_sent else "failed", self._error_code

    async def _post(self) -> None:
        launch, runner = self.launch, self.launch.job.runner
        assert isinstance(runner, Url)
        target = _target_of(runner.url.text)
        headers = CIMultiDict(_HEADERS)
        headers.update({name: value.text for name, value in runner.headers} | target.headers)
        again = f"#{launch.ticket}" if launch.is_backfill else ""  # or a receiver would drop it
        headers["Idempotency-Key"] = f"{launch.schedule}@{launch.scheduled_for}{again}"
        fields = msgspec.structs.asdict(describe_run(launch))
        if launch.token is None:
            del fields["token"]
        if launch.job.payload is None:
            del fields["payload"]
        fields.update(scheduled_for=launch.scheduled_for, previous_for=launch.previous_for or None)
        self._body = _Body(msgspec.json.encode(fields), self._hold_connection)
        async with self._caller.session_for(target).post(
            target.url,
            data=self._body,
            headers=headers,
            allow_redirects=False,
            middlewares=(self._when_due,),
        ) as response:
            await self._read(response)

    async def _when_due(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Takes the built request. What befalls an early connection is not the run's outcome."""
        await self._may_connect.wait()
        # With `Expect`, aiohttp would send the headers as soon as it has connected.
        if not self._due.is_set() and "Expect" not in request.headers:
            try:
                response = await send(self._signed(request))
            except Exception as error:
                if self._is_sent or isinstance(error, aiohttp.ConnectionTimeoutError):
                    raise
            else:
                if self._is_sent:
                    return response
                response.close()  # the server spoke first, as with a 408
        await self._due.wait()
        return await send(self._signed(request))

    async def _hold_connection(self) -> None:
        if not self._due.is_set():
            async with asyncio.timeout(MAX_HELD_S):
                await self._due.wait()

    def _signed(self, request: aiohttp.ClientRequest) -> aiohttp.ClientRequest:
        """Not when it is built: a receiver refuses an old timestamp."""
        runner = self.launch.job.runner
        assert isinstance(runner, Url) and self._body is not None
        if key := runner.signing_secret:
            now_s = now_ms() // 1000
            request.headers.update(signature_headers(self.launch, self._body.data, key, now_s))
        return request

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        self._status = response.status
        if not _is_success(response.status):
            self._retry_after_ms = retry_after_ms(response.headers)
        protocol = response.connection.protocol if response.connection else None
        room = MAX_LOGGED_BYTES
        while data := await response.content.readany():
            if response.content_length == len(data) <= room:
                self._answer = data
                break
            if room:
                self._caller.report(*self._capture.feed("stdout", data[:room]))
            if rest := data[room:]:
                self._capture.keep("stdout", rest)
            room = max(room - len(data), 0)
        # aiohttp takes a reset, like a close, for the end of a body of no stated length.
        error = None if protocol is None else protocol.exception()
        if isinstance(error, OSError) and not any(name in response.headers for name in _FRAMING):
            raise error
        self._is_whole = True


def _is_success(status: int) -> bool:
    return 200 <= status < 300


class Caller:
    """Runs the calls over shared connections, and sends their reports in batches."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.whole = WholeCapture(link.setup)
        # Only this kind of loop can watch the link on Windows.
        self.loop = asyncio.SelectorEventLoop()
        self._sessions: dict[tuple[str, URL | None], aiohttp.ClientSession] = {}
        self._calls: dict[int, Call] = {}
        self._expected = ExpectedRuns(self._prepare, lambda call: call.task.cancel())
        self._connections = 0  # how many may be early, by the order that is being taken
        self._unconnected: deque[Call] = deque()  # they are due
        self._early: dict[int, int] = {}  # how many calls connect ahead of each instant
        self._orders = LoopOrders[Order](self.loop, self._obey)
        self._unsent: list[Report] = []

    def serve(self) -> None:
        """Until the supervisor is gone."""
        with suppress(SettingError):  # each call will say so
            tls_context()  # the certificates are slow to load
        fix_malloc_thresholds()
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        self.loop.add_reader(self.link.socket, self._take_orders)
        self.link.send([Ready()])
        self.loop.run_forever()
        self.loop.run_until_complete(self._close())

    def session_for(self, target: Target) -> aiohttp.ClientSession:
        if (route := (target.url.scheme, target.proxy)) not in self._sessions:
            timeout = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_S)
            self._sessions[route] = new_session(*route, timeout=timeout, auto_decompress=False)
        return self._sessions[route]

    def report(self, *reports: Report) -> None:
        if reports and not self._unsent:
            self.loop.call_soon(self._send_reports)
        self._unsent += reports

    def _send_reports(self) -> None:
        reports, self._unsent = self._unsent, []
        self.link.send(reports)

    def _take_orders(self) -> None:
        if (orders := self.link.receive()) is None:
            self.loop.remove_reader(self.link.socket)
            self.loop.stop()
            self._orders.clear()
        else:
            self.take(orders)

    def take(self, orders: list[Order]) -> None:
        self._expected.forget_stale()
        for order in orders:
            if isinstance(order, Prepare):
                self._connections = order.connections
                self._expected.expect(order.launches)
            elif isinstance(order, Launch):
                self._calls[order.id] = self._claim(order)
            elif isinstance(order, Abort) and order.id in self._calls:
                self._calls[order.id].task.cancel()  # now: at its instant, it would be too late
        self._orders.take(orders)

    def _claim(self, launch: Launch) -> Call:
        self._connections = UNANNOUNCED_CONNECTIONS
        call = self._expected.claim(launch)
        # Not in its task: one that is cancelled before its first step never runs.
        call.task.add_done_callback(partial(self._finish, call))
        return call

    def _prepare(self, launch: Launch) -> Call:
        """It connects ahead of its instant if fewer than `_connections` of that instant do."""
        call, instant_ms, now_s = Call(launch, self), launch.not_before_ms, time.time()
        if (due_in_s := instant_ms / 1000 - now_s) > 0:
            if instant_ms not in self._early:
                self._early = {ms: n for ms, n in self._early.items() if ms / 1000 > now_s}
            count = self._early.get(instant_ms, 0)
            if count < min(self._connections, MAX_EARLY_CONNECTIONS):
                self._early[instant_ms] = count + 1
                ahead_s = CONNECT_AHEAD_S + count * CONNECT_STEP_S
                self.loop.call_later(due_in_s - ahead_s, call.connect)
        return call

    def _obey(self, orders: list[Order]) -> None:
        for order in orders:
            if isinstance(order, Launch) and order.id in self._calls:
                self._send(self._calls[order.id])

    def _send(self, call: Call) -> None:
        call.send()
        if not call.may_connect:
            if not self._unconnected:
                self.loop.call_soon(self._connect_some)
            self._unconnected.append(call)
        self.report(Started(call.launch.id, now_ms()))

    def _connect_some(self) -> None:
        for _ in range(min(CONNECTS_PER_PASS, len(self._unconnected))):
            self._unconnected.popleft().connect()
        if self._unconnected:
            self.loop.call_soon(self._connect_some)

    def _finish(self, call: Call, _: object) -> None:
        del self._calls[call.launch.id]
        self.report(*call.close())

    async def _close(self) -> None:
        self._expected.clear()
        tasks = [call.task for call in self._calls.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for session in self._sessions.values():
            await session.close()


if __name__ == "__main__":
    Caller(Link()).serve()
