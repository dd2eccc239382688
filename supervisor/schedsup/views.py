"""What the service answers with. None of it holds a prompt, a command or a URL."""

from typing import Literal

from msgspec import Struct

from schedsup_actors.definitions import Origin
from schedsup_actors.records import RecordView

__all__ = ["OutputChunk", "RecordView", "ScheduleView", "StatusView"]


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
    next_at: str | None = None  # absent if it has none, or if that depends on when it is first seen
    last: RecordView | None = None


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
