"""The caller: the worker that makes the POSTs of `url` runs, many at a time."""

import time
from contextlib import suppress
from typing import Any

import httpx
import msgspec
import trio

from schedsup_actors.model.jobs import EndState, Url
from schedsup_actors.model.run import describe_run
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Ready, Started
from schedsup_actors.system.http_client import (
    SettingError,
    client_options,
    describe_failure,
    retry_after_ms,
    tls_context,
)
from schedsup_actors.worker.capture import Capture
from schedsup_actors.worker.link import Link, ms_since, now_ms
from schedsup_actors.worker.signing import signature_headers

CONNECT_TIMEOUT_S = 30.0
MAX_LOGGED_BYTES = 1024 * 1024  # of an answer; the rest goes only to the kept output


def _client(url: httpx.URL) -> httpx.AsyncClient:
    """One for each call, so that no cookie passes between sessions.

    Nor is a request sent down a connection that the server has closed, leaving its fate unknown.
    """
    return httpx.AsyncClient(
        timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_S),
        headers={"Accept-Encoding": "identity", "User-Agent": "schedsup"},
        **client_options(url),
    )


class Call:
    """One `url` run."""

    def __init__(self, launch: Launch, link: Link) -> None:
        self.scope = trio.CancelScope()
        self._launch = launch
        self._link = link
        self._capture = Capture(launch, link.setup)
        self._sent = False
        self._status: int | None = None
        self._retry_after_ms: int | None = None
        self._is_whole = False  # the answer was read to its end

    async def make(self) -> None:
        started_s, error_code = time.monotonic(), ABORTED
        self._link.send([Started(self._launch.id, now_ms())])
        with self.scope:
            try:
                await self._post()
            except Exception as error:  # a bad URL or header raises other kinds than httpx's
                error_code = "no_answer" if self._sent else "connect_failed"
                note = f"schedsup: the request failed: {describe_failure(error)}\n"
                self._link.send(self._capture.feed("stderr", note.encode()))
        output, took_ms = self._capture.close(), ms_since(started_s)
        state, code = self._outcome(error_code)
        finished = Finished(
            self._launch.id, state, code, None, took_ms, retry_after_ms=self._retry_after_ms
        )
        self._link.send([*output, self._capture.with_sizes(finished)])

    def _outcome(self, error_code: str) -> tuple[EndState, str | None]:
        if self._status is not None and not httpx.codes.is_success(self._status):
            return "failed", f"http_{self._status}"
        if self._is_whole:
            return "completed", None
        return "indeterminate" if self._sent else "failed", error_code

    async def _post(self) -> None:
        launch, runner = self._launch, self._launch.job.runner
        assert isinstance(runner, Url)
        headers = httpx.Headers({"Content-Type": "application/json"})
        headers.update({name: value.text for name, value in runner.headers})
        headers["Idempotency-Key"] = f"{launch.schedule}@{launch.scheduled_for}"
        fields = msgspec.structs.asdict(describe_run(launch))
        if launch.token is None:
            del fields["token"]
        if launch.job.payload is None:
            del fields["payload"]
        body = msgspec.json.encode(fields | {"scheduled_for": launch.scheduled_for})
        if key := runner.signing_secret:
            headers.update(signature_headers(launch, body, key, now_ms() // 1000))
        url, trace = httpx.URL(runner.url.text), {"trace": self._trace}
        async with (
            _client(url) as client,
            client.stream("POST", url, content=body, headers=headers, extensions=trace) as response,
        ):
            await self._read(response)

    async def _read(self, response: httpx.Response) -> None:
        self._status = response.status_code
        if not response.is_success:
            self._retry_after_ms = retry_after_ms(response.headers)
        room = MAX_LOGGED_BYTES
        async for data in response.aiter_raw():
            if room:
                self._link.send(self._capture.feed("stdout", data[:room]))
            if rest := data[room:]:
                self._capture.keep("stdout", rest)
            room = max(room - len(data), 0)
        self._is_whole = True

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_body.started") and details["request"].method == b"POST":
            self._sent = True


async def serve(link: Link) -> None:
    calls: dict[int, Call] = {}

    async def make(run_id: int) -> None:
        await calls[run_id].make()
        del calls[run_id]

    async with trio.open_nursery() as nursery:
        # The certificates and the transport's modules are slow to load.
        with suppress(SettingError):  # each call will say so
            await httpx.AsyncClient(verify=tls_context(), trust_env=False).aclose()
        link.send([Ready()])
        while True:
            await trio.lowlevel.wait_readable(link.socket)
            if (orders := link.receive()) is None:
                break
            for order in orders:
                if isinstance(order, Launch):
                    calls[order.id] = Call(order, link)
                    nursery.start_soon(make, order.id)
                elif isinstance(order, Abort) and order.id in calls:
                    calls[order.id].scope.cancel()
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(serve, Link())
