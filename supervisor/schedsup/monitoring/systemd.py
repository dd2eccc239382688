"""systemd's notification protocol: see sd_notify(3)."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from schedsup.monitoring.health import Monitor
from schedsup_actors.model.errors import one_error

PINGS_IN_A_PERIOD = 3

_MESSAGES = {"running": "READY=1\n", "standby": "READY=1\n", "stopping": "STOPPING=1\n"}


@asynccontextmanager
async def notifying_systemd(monitor: Monitor) -> AsyncIterator[None]:
    """Takes its variables out of the environment, so that no job can speak for the service."""
    address, period_s = os.environ.pop("NOTIFY_SOCKET", ""), _take_watchdog_s()
    with one_error():
        async with trio.open_nursery() as nursery:
            if address:
                nursery.start_soon(_announce, monitor, address)
            if address and period_s:
                nursery.start_soon(_ping_watchdog, monitor, address, period_s)
            yield
            nursery.cancel_scope.cancel()


def _take_watchdog_s() -> float:
    period_us, pid = os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", "")
    is_ours = pid in ("", str(os.getpid()))
    return int(period_us) / 1e6 if is_ours and period_us.isdecimal() else 0.0


async def _announce(monitor: Monitor, address: str) -> None:
    said = None
    while True:
        if (state := monitor.state) != said:
            _send(address, f"{_MESSAGES.get(state, '')}STATUS={state}")
            said = state
        await monitor.changed.wait()


async def _ping_watchdog(monitor: Monitor, address: str, period_s: float) -> None:
    while True:
        next_s = trio.current_time() + period_s / PINGS_IN_A_PERIOD
        health = await monitor.health()
        ping = "WATCHDOG=1\n" if health.healthy else ""
        _send(address, f"{ping}STATUS={health.problem or health.state}")
        await trio.sleep_until(next_s)


def _send(address: str, message: str) -> None:
    """Never waits, and never fails: the jobs matter more than their manager."""
    target = "\0" + address[1:] if address.startswith("@") else address
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        sender.sendto(message.encode(), target)
