"""`schedsup run`: an owner that has the process to itself, and so may tune it and take signals."""

import gc
import signal
import sys
from contextlib import suppress

import trio

from schedsup.config import ConfigError
from schedsup.errors import SchedsupError
from schedsup.logs import LogFormat, stream_sink
from schedsup.owner import Owner
from schedsup.project import Project

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
RELOAD_SIGNALS = (signal.SIGHUP, signal.SIGUSR2)


def serve(
    project: Project,
    *,
    listen: tuple[str, int] | None,
    drain_ms: int | None,
    standby: bool,
    log_format: LogFormat | None,
) -> None:
    # Until there is a handler, a request to reload would kill the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, RELOAD_SIGNALS)
    gc.disable()  # loading makes much, and none of it is garbage
    # The journal's thread gets the interpreter back this soon after each statement.
    sys.setswitchinterval(0.001)
    config = project.require_config().load()
    with stream_sink(sys.stdout.fileno(), log_format) as sink:
        trio.run(_supervise, Owner(project, config, sink, standby=standby, listen=listen), drain_ms)


def _settle_memory() -> None:
    """A full collection over 100,000 actors would stall the timers for half a second."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    gc.enable()


async def _supervise(owner: Owner, drain_ms: int | None) -> None:
    with trio.open_signal_receiver(*STOP_SIGNALS, *RELOAD_SIGNALS) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, RELOAD_SIGNALS)

        async def obey(nursery: trio.Nursery) -> None:
            async for number in signals:
                if number in RELOAD_SIGNALS:
                    nursery.start_soon(_reload, owner)
                else:
                    owner.stop(0 if owner.tree.stopping.is_set() else drain_ms)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(obey, nursery)
            await owner.run(_settle_memory)
            nursery.cancel_scope.cancel()
    for number in (*STOP_SIGNALS, *RELOAD_SIGNALS):  # a late one must not spoil a clean exit
        signal.signal(number, signal.SIG_IGN)


async def _reload(owner: Owner) -> None:
    with suppress(ConfigError, SchedsupError):  # logged, and the last good config stays in force
        await owner.reload()
