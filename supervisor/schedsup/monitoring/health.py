"""Health checks: they probe that the clock ticks and that the journal takes a write."""

import math
import secrets
from typing import Literal

import trio
from msgspec.structs import replace

from schedsup.service.views import NO_SUPERVISOR, Health, State, judge
from schedsup.state.tree import Tree
from schedsup_actors.engine import Engine
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.messages import Keep
from schedsup_actors.model.records import Item
from schedsup_actors.timing import format_instant

DEADLINE_S = 5.0
PROBE_GAP_S = 1.0  # anybody may ask, so the askers do not set the rate of fsyncs

Phase = Literal["starting", "standby", "running"]


class Monitor:
    def __init__(self, tree: Tree) -> None:
        self.changed = trio.Event()  # replaced each time that it is set
        self._tree = tree
        self._phase: Phase = "starting"
        self._armed: Engine | None = None
        self._probing = trio.Lock()
        self._probed_s = -math.inf
        self._problem: str | None = None

    def enter(self, phase: Phase) -> None:
        self._phase = phase
        self.note_change()

    def note_armed(self) -> None:
        self._armed, self._probed_s = self._tree.engine, -math.inf
        self.note_change()

    def note_change(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    @property
    def _engine(self) -> Engine | None:
        """None until recovery is over, at the start and after each restart."""
        return self._armed if self._armed is self._tree.engine else None

    @property
    def state(self) -> State:
        if self._tree.stopping.is_set():
            return "stopping"
        return "starting" if self._phase == "running" and self._engine is None else self._phase

    async def health(self) -> Health:
        async with self._probing:
            if (engine := self._engine) is None:
                return judge(self.state)
            if not engine.has_timers:  # a command has borrowed the state
                return NO_SUPERVISOR
            if trio.current_time() >= self._probed_s + PROBE_GAP_S:
                self._problem = await _probe(engine)
                self._probed_s = trio.current_time()
            health = judge(self.state, self._problem or engine.workers_problem)
            return replace(health, warning=_warning(self.floor_ahead_ms))

    @property
    def floor_ahead_ms(self) -> int | None:
        return self._engine.floor_ahead_ms if self._engine else None


def _warning(floor_ms: int | None) -> str | None:
    if floor_ms is None:
        return None
    return (
        f"a schedule will not run until after its floor, {format_instant(floor_ms)}, which is"
        " ahead of the clock: see `schedsup status`"
    )


async def _probe(engine: Engine) -> str | None:
    """It takes a decision's path. Its body is new each time, or SQLite would write nothing."""
    try:
        with trio.fail_after(DEADLINE_S):
            await engine.ask(Keep((Item("probe", "health", secrets.token_bytes(8)),)))
    except trio.TooSlowError:
        return f"the journal has not taken a write within {DEADLINE_S:g} s"
    except Unavailable:
        return "the scheduler stopped before the journal took a write"
    if engine.clock_silent_s > DEADLINE_S:
        return f"the clock has not ticked for over {DEADLINE_S:g} s"
    return None
