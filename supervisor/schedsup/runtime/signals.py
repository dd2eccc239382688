"""Signal handlers of `run` and `tick`: stop, and reload."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from schedsup.config import ConfigError
from schedsup.runtime.owner import Owner
from schedsup_actors.model.errors import SchedsupError, one_error

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)
    RELOAD_SIGNALS = ()
else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
    RELOAD_SIGNALS = (signal.SIGHUP, signal.SIGUSR2)


def hold_reloads() -> None:
    """Until there is a handler, a request to reload would kill the process."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, RELOAD_SIGNALS)


@asynccontextmanager
async def obeying_signals(owner: Owner, drain_ms: int | None) -> AsyncIterator[None]:
    with one_error(), trio.open_signal_receiver(*STOP_SIGNALS, *RELOAD_SIGNALS) as signals:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, RELOAD_SIGNALS)

        async def obey(nursery: trio.Nursery) -> None:
            async for number in signals:
                if number in RELOAD_SIGNALS:
                    nursery.start_soon(_reload, owner)
                else:
                    owner.stop(0 if owner.tree.stopping.is_set() else drain_ms)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(obey, nursery)
            yield
            nursery.cancel_scope.cancel()
    for number in (*STOP_SIGNALS, *RELOAD_SIGNALS):  # a late one must not spoil a clean exit
        signal.signal(number, signal.SIG_IGN)


async def _reload(owner: Owner) -> None:
    with suppress(ConfigError, SchedsupError):  # logged, and the last good config stays in force
        await owner.reload(new_code=True)
