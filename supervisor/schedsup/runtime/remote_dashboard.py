"""The dashboard alone, in front of a supervisor that it reaches by URL."""

import math
import os
import secrets
from contextlib import ExitStack

import trio

from schedsup.config import Server as Settings
from schedsup.dashboard.app import Dashboard
from schedsup.dashboard.site import Credential
from schedsup.runtime.listener import host_and_port, open_site
from schedsup.runtime.signals import STOP_SIGNALS
from schedsup.web.app import HttpError
from schedsup.web.client import over
from schedsup.web.server import Server
from schedsup.web.transports import Exchange, by_url, unreachable
from schedsup_actors.clock import system_clock
from schedsup_actors.log import Log, Sink
from schedsup_actors.supervision import ChildSpec, children

PROBE_S = 10.0
TRUST_S = 5.0  # for how long its capabilities are not asked for again


class Upstream:
    """An exchange with a supervisor that has said that it has schedules."""

    def __init__(self, exchange: Exchange, token: str) -> None:
        self._exchange = exchange
        self._probe = over(self._send, token)
        self._trusted_until_s = -math.inf

    async def __call__(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        if trio.current_time() >= self._trusted_until_s:
            await self._check_capabilities()
            self._trusted_until_s = trio.current_time() + TRUST_S
        return await self._send(method, target, headers, body)

    async def _check_capabilities(self) -> None:
        with trio.move_on_after(PROBE_S):
            if (await self._probe.capabilities()).get("schedules"):
                return
            raise HttpError(501, "schedules_unavailable", "the supervisor does not have schedules")
        raise unreachable(f"it did not answer within {PROBE_S:g} s")

    async def _send(
        self, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, bytes]:
        status, answer = await self._exchange(method, target, headers, body)
        if status == 401:  # passed on, it would send the browser to a login that cannot help
            message = "the supervisor refuses the dashboard's bearer: check its --token-file"
            raise HttpError(502, "bearer_refused", message)
        return status, answer


async def serve(
    url: str, token: str, settings: Settings, credential: Credential, sink: Sink
) -> None:
    """Until a signal to stop."""
    assert settings.listen is not None
    log = Log(sink, system_clock)
    async with children([ChildSpec("log", log.run)]), by_url(url) as exchange:
        with trio.open_signal_receiver(*STOP_SIGNALS) as signals, ExitStack() as held:
            site, listener = open_site(settings.listen, settings, held)
            service = over(Upstream(exchange, token), token)
            app = Dashboard(service, site, lambda: credential, secrets.token_hex(16), log)
            server = Server(log)
            async with trio.open_nursery() as connections:
                async with trio.open_nursery() as accepting:
                    accepting.start_soon(server.accept, listener, app, connections)
                    address = host_and_port(site.ip, site.port)
                    log.info(
                        "ready", pid=os.getpid(), listen=address, **site.log_fields(credential)
                    )
                    await anext(signals)
                    accepting.cancel_scope.cancel()
                held.close()
                await server.drain()
                connections.cancel_scope.cancel()
        log.info("stopped")
