"""Messages between actors. Those that cross to worker processes are in `wire`."""

from typing import Literal

from msgspec import Struct

from schedsup_actors.model.definitions import Disable, Schedule
from schedsup_actors.model.jobs import Job, Narrowing, Secret
from schedsup_actors.model.records import (
    Backfill,
    Cursor,
    DefinitionRow,
    DueUpdate,
    Item,
    Record,
    Snapshot,
)
from schedsup_actors.model.wire import Abort, Launch, Output, Prepare, Report


class Message(Struct, frozen=True, tag=True, gc=False):
    pass


# Admission to a schedule's actor.


class Replan(Message, frozen=True):
    """Plan the next decision. With no schedule, the actor is not needed any more."""

    name: str
    generation: int  # never reused, and good for one decision
    schedule: Schedule | None
    cursor: Cursor


class Replans(Message, frozen=True):
    requests: list[Replan]
    needed_ms: int  # none of these schedules has an occurrence before this


# A schedule's actor to the clock, and the clock to admission.


# Why an occurrence is to run. `policy/dispatcher.py` says what each does in a busy session.
Cause = Literal["timer", "catch_up", "manual", "backfill"]


class Occurrence(Struct, frozen=True, gc=False):
    """A request for one run. Whatever its cause, `Dispatcher.admit` decides it."""

    schedule: Schedule
    instant_ms: int
    cause: Cause
    count: int | None = None  # it stands for this many in a row, of a long catch-up or a backfill
    narrowed: Narrowing | None = None
    backfill: Backfill | None = None
    only: bool = False  # without the steps after it


class Plan(Message, frozen=True):
    """A schedule's next decision, worked out ahead of its time."""

    name: str
    generation: int
    fire_ms: int
    stale_ms: int  # from here on it is out of date, and must be planned again
    floor_ms: int  # the cursor's floor once it is decided
    next_ms: int  # the schedule has no later occurrence before this
    occurrences: tuple[Occurrence, ...]  # to run, oldest first
    dropped_ms: int = 0  # the first of the missed instants that do not run
    dropped: int = 0
    is_plain: bool = False  # it is the next occurrence of the series, and nothing else


class NoPlan(Message, frozen=True):
    """The schedule has nothing more to decide: clear its timer."""

    name: str


class Due(Message, frozen=True):
    plans: list[Plan]


class Upcoming(Message, frozen=True):
    """A hint: the clock holds these for one instant, which is a few seconds away."""

    plans: list[Plan]


class Barrier(Message, frozen=True):
    """Goes from admission through the schedules and the clock and back, behind all else."""

    id: int


# Between admission and the workers.


class Warm(Message, frozen=True):
    """Have workers ready for these jobs."""

    jobs: list[Job]


class Recall(Message, frozen=True):
    """Answered by `Returned`, for each of these runs that no worker has been given."""

    ids: frozenset[int]


PoolOrder = Prepare | Launch | Abort | Recall | Warm


class Orders(Message, frozen=True):
    orders: list[PoolOrder]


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
    items: tuple[Item, ...] = ()  # these two are committed with the edit
    definitions: tuple[DefinitionRow, ...] = ()
    # Those of `removed` that have only lost their declarers: the time until the next is missed.
    absent: frozenset[str] = frozenset()
    disable: Disable | None = None  # with `paused`: why, and until when


class Recover(Message, frozen=True):
    """Runs of an earlier engine whose functions went on in a program, and have now ended."""

    ids: tuple[int, ...]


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


class Unload(Message, frozen=True):
    """Let go of stored entries that are idle until after an instant. Answered with some names."""

    until_ms: int
    min_age_s: float  # one that was loaded since may be about to get a request


class CloseDigest(Struct, frozen=True):
    """Add no more to this digest. By the answer, its last version has gone to the outbox."""

    key: str


class Keep(Message, frozen=True):
    items: tuple[Item, ...]
    dues: tuple[DueUpdate, ...] = ()


class Past(Struct, frozen=True, gc=False):
    """The occurrences that a manual run is for, if it is not for now."""

    first_ms: int
    count: int
    backfill: Backfill  # with no ID yet


class Trigger(Message, frozen=True):
    """A manual run, or a backfill. Answered with its record."""

    name: str
    narrowed: Narrowing | None = None
    receipt: Item | None = None  # committed with the record, which becomes its body
    past: Past | None = None
    only: bool = False  # without the steps after it


class Identify(Message, frozen=True):
    """Answered with the schedule of the run that holds this token, as it was admitted."""

    token: Secret


class Reset(Message, frozen=True):
    """Bring a floor that is ahead of the clock back to now."""

    name: str


class ResetConversation(Message, frozen=True):
    """Have the lane's next run start a new conversation."""

    lane: str


class StartTimers(Message, frozen=True):
    """A tick has found this owner: if its timers are off, it takes on the tick's work."""


class Cancel(Message, frozen=True):
    """End a run, or drop an occurrence that waits."""

    record_id: int
    backfills_of: str | None = None  # if this schedule has any, they are ended instead


class Stop(Message, frozen=True):
    """Admit nothing more. Answered with the records of the runs that go on."""

    runs: Literal["finish", "cancel"] = "finish"


class Await(Message, frozen=True):
    """Answered once every timer is set (`armed`), or nothing runs or is about to (`idle`)."""

    until: Literal["armed", "idle"]


Instruction = (
    Define
    | Adopt
    | Recover
    | Release
    | Unload
    | CloseDigest
    | Keep
    | Trigger
    | Identify
    | Reset
    | ResetConversation
    | StartTimers
    | Cancel
    | Stop
)
Request = Instruction | Await
