"""`schedsup run`: an owner that has the process to itself, and so may tune it and take signals."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress

import trio

from schedsup.monitoring.systemd import notifying_systemd
from schedsup.runtime.logs import Render, stream_sink
from schedsup.runtime.owner import Owner
from schedsup.runtime.signals import hold_reloads, obeying_signals
from schedsup.state.ownership import AlreadyOwned
from schedsup.state.project import Project
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.worker.linux import fix_malloc_thresholds, share_one_heap

MAX_REPLICAS_HERE = 64


def serve(
    project: Project,
    *,
    listen: tuple[str, int] | None,
    drain_ms: int | None,
    standby: bool,
    replace: bool,
    renderer: Callable[[Iterable[str]], Render],
) -> None:
    """`renderer` is given the names of the config's schedules."""
    hold_reloads()
    fix_malloc_thresholds()
    share_one_heap()  # threads take turns at SQLite's connections, so each heap would grow
    gc.disable()  # loading makes much, and none of it is garbage
    # The journal's thread gets the interpreter back this soon after each statement.
    sys.setswitchinterval(0.001)
    config = project.require_config().load()
    with stream_sink(sys.stdout.fileno(), renderer(config.schedules)) as sink:
        for folder in _state_folders(project):
            with suppress(AlreadyOwned) if config.server.database_url else nullcontext():
                run_mode = RunMode(replaces=replace)
                owner = Owner(
                    folder, config, sink, standby=standby, listen=listen, run_mode=run_mode
                )
                return trio.run(_supervise, owner, drain_ms)
    raise AlreadyOwned(f"{MAX_REPLICAS_HERE} replicas run from {project.state_dir} already")


def _state_folders(project: Project) -> Iterator[Project]:
    """Each further replica that is started on one state folder gets a folder inside it."""
    yield project
    for number in range(2, MAX_REPLICAS_HERE + 1):
        yield project._replace(state_dir=project.state_dir / f"replica-{number}")


def _settle_memory() -> None:
    """A full collection over all that the start has made would stall the timers."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    gc.enable()


async def _supervise(owner: Owner, drain_ms: int | None) -> None:
    async with obeying_signals(owner, drain_ms), notifying_systemd(owner.monitor):
        await owner.run(_settle_memory)
