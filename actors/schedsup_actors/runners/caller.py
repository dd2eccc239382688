"""The worker that makes the POSTs of `url` runs, many at a time."""

import ssl
import time
from contextlib import suppress
from functools import cache
from typing import Any

import httpx
import msgspec
import trio

from schedsup_actors.jobs import EndState, Url
from schedsup_actors.runners.capture import Capture
from schedsup_actors.runners.link import Link, ms_since, now_ms
from schedsup_actors.runners.run import describe_run
from schedsup_actors.wire import ABORTED, Abort, Finished, Launch, Ready, Started

CONNECT_TIMEOUT_S = 30.0
MAX_ANSWER_BYTES = 1024 * 1024  # the rest is not read


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _client() -> httpx.AsyncClient:
    """One for each call, so that no cookie passes between sessions.

    Nor is a request sent down a connection that the server has closed, leaving its fate unknown.
    """
    return httpx.AsyncClient(
        verify=_tls(),
        timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_S),
        headers={"Accept-Encoding": "identity", "User-Agent": "schedsup"},
    )


class Call:
    def __init__(self, launch: Launch, link: Link) -> None:
        self.scope = trio.CancelScope()
        self._launch = launch
        self._link = link
        self._capture = Capture(launch, link.setup)
        self._sent = False
        self._status: int | None = None

    async def make(self) -> None:
        started_s, error_code = time.monotonic(), ABORTED
        self._link.send([Started(self._launch.id, now_ms())])
        with self.scope:
            try:
                async with _client() as client:
                    await self._post(client)
            except Exception as error:  # a bad proxy or certificate variable raises other kinds
                error_code = "no_answer" if self._sent else "connect_failed"
                # Only its kind: the message may quote the URL or a header.
                note = f"schedsup: the request failed: {type(error).__name__}\n"
                self._link.send(self._capture.feed("stderr", note.encode()))
        state, code = self._outcome(error_code)
        output, file = self._capture.close(), self._capture.file
        finished = Finished(
            self._launch.id,
            state,
            code,
            None,
            ms_since(started_s),
            file.kept_bytes,
            file.lost_bytes,
        )
        self._link.send([*output, finished])

    def _outcome(self, error_code: str) -> tuple[EndState, str | None]:
        if self._status is None:
            return "indeterminate" if self._sent else "failed", error_code
        if httpx.codes.is_success(self._status):
            return "completed", None
        return "failed", f"http_{self._status}"

    async def _post(self, client: httpx.AsyncClient) -> None:
        launch, runner = self._launch, self._launch.job.runner
        assert isinstance(runner, Url)
        headers = httpx.Headers({"Content-Type": "application/json"})
        headers.update({name: value.text for name, value in runner.headers})
        headers["Idempotency-Key"] = f"{launch.schedule}@{launch.scheduled_for}"
        fields = msgspec.structs.asdict(describe_run(launch))
        if launch.token is None:
            del fields["token"]
        body = msgspec.json.encode(fields | {"scheduled_for": launch.scheduled_for})
        async with client.stream(
            "POST",
            runner.url.text,
            content=body,
            headers=headers,
            extensions={"trace": self._trace},
        ) as response:
            self._status = response.status_code
            size = 0
            async for data in response.aiter_raw():
                self._link.send(self._capture.feed("stdout", data[: MAX_ANSWER_BYTES - size]))
                if (size := size + len(data)) >= MAX_ANSWER_BYTES:
                    break

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_body.started") and details["request"].method == b"POST":
            self._sent = True


async def serve(link: Link) -> None:
    calls: dict[int, Call] = {}

    async def make(run_id: int) -> None:
        await calls[run_id].make()
        del calls[run_id]

    async with trio.open_nursery() as nursery:
        with suppress(Exception):  # each call will say so
            await _client().aclose()  # loads the transport's modules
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
