"""`schedsup run`: an owner that has the process to itself, and so may tune it and take signals."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from schedsup.monitoring.systemd import notifying_systemd
from schedsup.owner import Owner
from schedsup.project import Project
from schedsup.signals import hold_reloads, obeying_signals

if TYPE_CHECKING:
    from schedsup.logs import LogFormat


def serve(
    project: Project,
    *,
    listen: tuple[str, int] | None,
    drain_ms: int | None,
    standby: bool,
    log_format: "LogFormat | None",
) -> None:
    hold_reloads()
    gc.disable()  # loading makes much, and none of it is garbage
    # The journal's thread gets the interpreter back this soon after each statement.
    sys.setswitchinterval(0.001)
    config = project.require_config().load()
    _import_structlog_without_rich()
    from schedsup.logs import stream_sink

    with stream_sink(sys.stdout.fileno(), log_format) as sink:
        trio.run(_supervise, Owner(project, config, sink, standby=standby, listen=listen), drain_ms)


def _import_structlog_without_rich() -> None:
    """It loads rich if it can, for tracebacks that show locals, which are never used here."""
    if "rich" in sys.modules:
        return
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import_module("structlog")
    finally:
        del sys.modules["rich"]


def _settle_memory() -> None:
    """A full collection over 100,000 actors would stall the timers for half a second."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    gc.enable()


async def _supervise(owner: Owner, drain_ms: int | None) -> None:
    async with obeying_signals(owner, drain_ms), notifying_systemd(owner.monitor):
        await owner.run(_settle_memory)
