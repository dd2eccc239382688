"""What the service answers with. None of it holds a prompt, a command or a URL."""

from typing import Literal

from msgspec import Struct

from schedsup_actors.definitions import CatchUp, Origin, Overlap
from schedsup_actors.jobs import Mode
from schedsup_actors.records import RecordView
from schedsup_actors.timing import Dst

__all__ = ["OutputChunk", "RecordView", "ScheduleView", "SessionView", "StatusView"]


class OutputChunk(Struct, frozen=True):
    data: bytes
    offset: int  # where to go on from
    done: bool  # the run has ended, so there will be no more


class ScheduleView(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    source: Origin
    when: str
    description: str
    timezone: str
    enabled: bool  # by its definition, and no `schedule disable` stands
    session: str
    runner: str
    has_prompt: bool
    mode: Mode
    dst: Dst
    overlap: Overlap
    catch_up: CatchUp
    jitter_ms: int
    max_delay_ms: int
    retries: int
    timeout_ms: int | None = None
    paused: bool = False  # a `schedule disable` stands
    next_at: str | None = None  # absent if it has none, or if that depends on when it is first seen
    last: RecordView | None = None


class SessionView(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    mode: Mode
    per_schedule: bool
    runner: str | None = None  # absent if each of its entries brings its own


class StatusView(Struct, frozen=True):
    supervisor: Literal["running", "standby", "stopping", "stopped"]
    pid: int | None
    config: str | None
    state_dir: str
    schedules: int
    enabled: int
    running: int
    queued: int
    next_wake_at: str | None
    open: list[RecordView]  # the oldest of what runs and waits
    problems: list[str]
