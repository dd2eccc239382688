"""What actors say to one another. Those that cross to worker processes are in `wire`."""

from typing import Literal

from msgspec import Struct

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Job, Narrowing, Secret
from schedsup_actors.model.records import Cursor, Item, Record, Snapshot
from schedsup_actors.model.wire import Abort, Launch, Output, Report


class Message(Struct, frozen=True, tag=True, gc=False):
    pass


# Admission to a schedule's actor.


class Wake(Message, frozen=True):
    """Plan the next decision. With no schedule, the actor is not needed any more."""

    name: str
    generation: int  # never reused, and good for one decision
    schedule: Schedule | None
    cursor: Cursor


class Decided(Message, frozen=True):
    wakes: list[Wake]
    needed_ms: int  # none of these schedules has an occurrence before this


# A schedule's actor to the clock, and the clock to admission.


class Arm(Message, frozen=True):
    """A decision worked out ahead of its time."""

    name: str
    generation: int
    fire_ms: int
    stale_ms: int  # from here on it is out of date, and must be planned again
    floor_ms: int  # the cursor's floor once it is decided
    next_ms: int  # the schedule has no later occurrence before this
    instants: tuple[int, ...]  # to run, oldest first
    catching_up: bool = False  # they wait as one unit, and do not meet the overlap policy
    dropped_ms: int = 0  # the first of the dropped instants
    dropped: int = 0
    is_plain: bool = False  # it is the next occurrence of the series, and nothing else
    stretch: int | None = None  # the first of `instants` stands for this many in a row


class Disarm(Message, frozen=True):
    name: str


class Due(Message, frozen=True):
    arms: list[Arm]


class Barrier(Message, frozen=True):
    """Goes from admission through the schedules and the clock and back, behind all else."""

    id: int


# Between admission and the workers.


class Warm(Message, frozen=True):
    """Have workers ready for these jobs."""

    jobs: list[Job]


class Orders(Message, frozen=True):
    orders: list[Launch | Abort | Warm]


class Reports(Message, frozen=True):
    reports: list[Report]


# Admission to the log: the event's name, its record, and the lines of a `run.output`.

Event = tuple[str, Record, Output | None]


# Requests to admission. Each is answered after the commit that holds its effects.


class Define(Message, frozen=True):
    """Add or replace some schedules, and remove others."""

    schedules: tuple[Schedule, ...] = ()
    removed: tuple[str, ...] = ()
    paused: bool | None = None  # sets or lifts a `schedule disable` on those added
    items: tuple[Item, ...] = ()  # to commit with the edit


class Adopt(Message, frozen=True):
    """Take over schedules from where another engine left them."""

    schedules: tuple[Schedule, ...]
    absent: tuple[str, ...]  # taken over too, but with no definition
    snapshot: Snapshot
    boot: bool
    held_lanes: frozenset[str] = frozenset()  # here already, so the snapshot may be behind


class Release(Message, frozen=True):
    """Decide no more for these. Answered with those that have no run, and so are let go."""

    names: tuple[str, ...]
    only_idle: bool  # those of a busy lane go on as they are


class Keep(Message, frozen=True):
    items: tuple[Item, ...]


class Trigger(Message, frozen=True):
    """A manual run. Answered with its record."""

    name: str
    narrowed: Narrowing | None = None
    receipt: Item | None = None  # committed with the record, which becomes its body


class Identify(Message, frozen=True):
    """Answered with the schedule of the run that holds this token, as it was admitted."""

    token: Secret


class Reset(Message, frozen=True):
    """Bring a floor that is ahead of the clock back to now."""

    name: str


class StartTimers(Message, frozen=True):
    """A tick has found this owner: if its timers are off, it takes on the tick's work."""


class Cancel(Message, frozen=True):
    """End a run, or drop an occurrence that waits."""

    record_id: int


class Stop(Message, frozen=True):
    """Admit nothing more. Answered with the records of the runs that go on."""

    runs: Literal["finish", "cancel"] = "finish"


class Await(Message, frozen=True):
    """Answered once every timer is set (`armed`), or nothing is due, waits or runs (`idle`)."""

    until: Literal["armed", "idle"]


Instruction = (
    Define | Adopt | Release | Keep | Trigger | Identify | Reset | StartTimers | Cancel | Stop
)
Request = Instruction | Await
