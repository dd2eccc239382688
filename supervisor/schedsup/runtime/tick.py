"""`schedsup tick`: the daemon's runtime, which stops when nothing runs or waits."""

from contextlib import AsyncExitStack, suppress

import trio
from msgspec.structs import replace

from schedsup.config import Config
from schedsup.runtime.connect import RETRY_S, config_if_shared, owners_service, read_catalog
from schedsup.runtime.owner import Owner
from schedsup.runtime.signals import obeying_signals
from schedsup.state.definitions import from_rows
from schedsup.state.ownership import AlreadyOwned
from schedsup.state.project import Project
from schedsup.state.reading import FileReading
from schedsup.state.stored_loader import MAX_LOADED
from schedsup.web.address import is_served
from schedsup_actors.clock import WallClock, system_clock
from schedsup_actors.log import Sink
from schedsup_actors.model.errors import RequestError, Unavailable
from schedsup_actors.model.records import RecordView, Snapshot, view
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy.dry_run import first_decisions
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.store import Reader

# An owner that does not answer is starting, leaving or busy. It is waited for this long.
MAX_WAIT_S = 3.0


def _run_mode(held_ms: int | None) -> RunMode:
    return RunMode(source="tick", boot=False, clock_held=held_ms is not None)


def _clock(held_ms: int | None) -> WallClock:
    return system_clock if held_ms is None else lambda: held_ms


def tick(project: Project, held_ms: int | None, sink: Sink) -> bool:
    """False if the work was left to another process, which owns the state."""
    if is_served(project):  # then a large config need not be loaded
        if shared := config_if_shared(project):
            require_embedded(shared)
        if trio.run(_hand_over, project):
            return False
    return trio.run(_tick, project, require_embedded(project.load()), held_ms, sink)


def require_embedded(config: Config) -> Config:
    if config.server.database_url is not None:
        message = "tick is for a state folder. With database_url, use `schedsup run`"
        raise RequestError(message, code="state_is_shared")
    return config


async def _tick(project: Project, config: Config, held_ms: int | None, sink: Sink) -> bool:
    deadline_s = trio.current_time() + MAX_WAIT_S
    while True:
        with suppress(AlreadyOwned):
            wall = _clock(held_ms)
            await _own(
                Owner(project, config, sink, daemon=False, run_mode=_run_mode(held_ms), wall=wall)
            )
            return True
        if await _hand_over(project) or trio.current_time() > deadline_s:
            return False
        await trio.sleep(RETRY_S)


async def _own(owner: Owner) -> None:
    async with obeying_signals(owner, None), owner.running():
        while not owner.tree.stopping.is_set():
            with suppress(Unavailable):  # the engine is restarting
                await owner.stored.drain()
                break
            await trio.sleep(RETRY_S)


async def _hand_over(project: Project) -> bool:
    """Whether an owner has taken the work, or has been waited for long enough."""
    async with AsyncExitStack() as stack:
        if service := await owners_service(project, stack):
            with suppress(Unavailable, RequestError):
                with trio.move_on_after(MAX_WAIT_S):
                    await service.tick()
                return True
    return False


def dry_run(project: Project, held_ms: int | None) -> list[RecordView]:
    """What a tick would decide at once. It takes no lock, and writes nothing."""
    catalog = read_catalog(project)
    now_ms = int(_clock(held_ms)())

    def read(reader: Reader) -> Snapshot:
        due = [name for name, _, _ in reader.due_entries(-NEVER_MS, now_ms, MAX_LOADED)]
        catalog.store(from_rows(reader.definitions(due)))
        snapshot = reader.snapshot()
        snapshot.cursors.update(reader.cursors(catalog.schedules.keys() - snapshot.cursors.keys()))
        return snapshot

    snapshot = FileReading(project.journal_path).read_now(read)
    schedules, limits = list(catalog.schedules.values()), require_embedded(catalog.config).limits
    run_mode = replace(_run_mode(held_ms), edited_ms=catalog.edited_ms)
    return [view(r) for r in first_decisions(snapshot, schedules, limits, run_mode, now_ms)]
