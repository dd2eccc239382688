"""What the journal keeps. These structs are stored as arrays: add fields only at the end."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import After, Disable, Origin
from schedsup_actors.model.jobs import EndState, Narrowing, Secret, Span, Upstream
from schedsup_actors.timing import Dst, Period, format_instant

Source = Literal["timer", "tick", "manual"]
Disposition = Literal["admitted", "queued", "skipped", "rejected"]
State = Literal["running"] | EndState
Outcome = Literal[
    "running", "completed", "failed", "indeterminate", "queued", "skipped", "rejected"
]
Conversation = Literal["new", "continued", "restarted"]
Fate = Literal["delivered", "retrying", "abandoned", "digested"]
Role = Literal["active", "draining", "guest"]  # a guest is a command that has no timers

ID_SLOTS = 256
UPSTREAM = "upstream"  # the reason of a step whose `after_on` is not met

# The kinds of item that admission keeps.
SPEND, CONVERSATION = "spend", "conversation"
PASS = "pass"  # of an occurrence through a pipeline; keyed by its origin, a space, and its ID
STAGE_LOG = "stage log"
CLOCK = "clock"  # the one item that holds the `ClockReadings`
STORED_FLOOR = "stored floor"  # expires in the hour of a stored entry's floor
TIMED_DISABLE = "timed disable"  # of a stored entry, by name, to count them; it expires at its end
RECEIPT = "receipt"  # of a manual run that was asked for with an idempotency key
DELIVERY = "delivery"  # keyed by its record's ID, a space, and its alert's key


class RetryWait(Struct, frozen=True, array_like=True, gc=False):
    """A run's wait for its next attempt."""

    due_ms: int
    wait_ms: int
    lane: str  # which it holds meanwhile
    outcome: EndState  # of the attempt before
    in_precheck: bool  # the next attempt starts there
    input: Secret | None = None  # its source may not give it a second time


class Backfill(Struct, frozen=True, array_like=True, gc=False):
    """A request to run past occurrences. The records of its runs, and of their steps, hold it."""

    id: int  # of its first record
    gaps: bytes = b""  # of a stretch: from each of its instants to the next, packed
    digest: str = ""  # of the request as written, which an idempotency key is tied to
    total: int = 0  # occurrences that were asked for


class Record(Struct, frozen=True, array_like=True, gc=False):
    """The latest decision about one occurrence, or about a stretch that waits or is dropped."""

    id: int
    prev: int  # the ID of the schedule's record before this one, or 0
    seq: int  # its place among the schedule's records
    schedule: str
    session: str
    scheduled_ms: int
    observed_ms: int
    source: Source
    disposition: Disposition
    state: State | None = None
    owner: str | None = None  # the start of the engine that admitted it
    reason: str | None = None
    count: int | None = None
    error_code: str | None = None
    exit_code: int | None = None
    late_ms: int | None = None
    duration_ms: int | None = None
    attempts: int | None = None
    pid: int | None = None  # with pid_ms, its start time: lets recovery find the process
    pid_ms: int | None = None
    private: bool = False  # the run had a prompt, which its output may quote
    narrowed: Narrowing | None = None  # what a manual run asked for
    conversation: Conversation | None = None
    cost_usd: float | None = None
    denials: int | None = None
    retry: RetryWait | None = None  # between attempts, when it is `running` but has no process
    if_lost: RetryWait | None = None  # what follows if this attempt's supervisor dies; no `due_ms`
    waited_ms: int = 0  # between its attempts
    resumed_by: str | None = None  # the engine of its latest attempt, if it has had several
    backfill: Backfill | None = None
    only: bool = False  # the steps after it get no occurrence
    pass_id: int | None = None  # of a step: the ID of the record that its pass began with
    upstream: tuple[Upstream, ...] | None = None  # of a step; empty if it was run by hand
    branch: str | None = None  # holds what it changed in its worktree
    tokens: int | None = None  # that an agent's model read and wrote
    answer_at: Span | None = None  # of an agent that completed
    has_output: bool | None = None  # some was kept at the time; None until a worker has said
    lost_bytes: int = 0  # of output that could not be written

    @property
    def engine(self) -> str | None:
        """The one whose workers have, or last had, its processes."""
        return self.resumed_by or self.owner

    @property
    def in_attempt(self) -> bool:
        return self.state == "running" and self.retry is None

    @property
    def ticket(self) -> str | None:
        """Unique on the machine, because processes are found by it."""
        return None if self.owner is None else f"{self.owner}-{self.id}"

    @property
    def due_ms(self) -> int:
        """What `late_ms` counts from. A step is due when its upstreams are over."""
        return self.scheduled_ms if self.upstream is None else self.observed_ms

    @property
    def started_ms(self) -> int:
        """Of its first attempt, or when it was due if it has had none."""
        return self.due_ms + (self.late_ms or 0)

    @property
    def ended_ms(self) -> int:
        """As far as is known."""
        return max(self.observed_ms, self.started_ms + (self.duration_ms or 0) + self.waited_ms)

    @property
    def is_open(self) -> bool:
        return self.state == "running" or self.disposition == "queued"

    @property
    def is_prompted_run(self) -> bool:
        return self.private and self.state is not None


class RecordFilter(Struct, frozen=True):
    """What a search of the history asks for. None matches all."""

    names: str | None = None  # a glob, with `*` and `?`
    state: Outcome | None = None  # or, for what has not run, the disposition
    reason: str | None = None  # or the error code
    session: str | None = None
    since_ms: int | None = None  # of `observed_ms`
    until_ms: int | None = None  # exclusive

    @property
    def prefix(self) -> str:
        """What every name that matches starts with."""
        return (self.names or "").partition("*")[0].partition("?")[0]

    @property
    def is_glob(self) -> bool:
        return self.names not in (None, self.prefix)


def with_output(run: Record, kept_bytes: int, lost_bytes: int) -> Record:
    """With what one of its steps or attempts printed."""
    has_output = run.has_output or kept_bytes > 0
    return replace(run, has_output=has_output, lost_bytes=run.lost_bytes + lost_bytes)


def orphaned(run: Record) -> Record:
    """The end of a run whose supervisor is gone."""
    return replace(run, state="indeterminate", error_code="supervisor_lost", if_lost=None)


class Mark(IntEnum):
    """What the journal can tell of a record without decoding it. Above zero, it is open."""

    FAILED = -2
    MISSED = -1
    FINE = 0
    RUNNING = 1
    QUEUED = 2  # or between attempts


# By a record's state, or else its disposition.
_MARKS = {
    "running": Mark.RUNNING.value,
    "queued": Mark.QUEUED.value,
    "completed": Mark.FINE.value,
    "skipped": Mark.MISSED.value,
}
_FAILED = Mark.FAILED.value
_ASKED_FOR = (UPSTREAM, "precheck", "coalesced", "cancelled", "disabled", "removed", "rescheduled")


def mark_of(record: Record) -> int:
    if record.retry is not None:
        return Mark.QUEUED.value
    mark = _MARKS.get(record.state or record.disposition, _FAILED)
    if record.state is not None:  # its `reason` is only why it was not tried again
        return 0 if record.error_code == "cancelled" and mark < 0 else mark
    return 0 if mark < 0 and record.reason in _ASKED_FOR else mark


def record_id(reference: str) -> int | None:
    """The ID in a ticket, or in an ID given as text."""
    digits = reference.rpartition("-")[2]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 19 else None


class Cursor(Struct, frozen=True, array_like=True, gc=False):
    """How far a schedule has been decided, and all else that outlives its definition."""

    name: str
    origin: Origin
    when: str
    timezone: str
    dst: Dst
    anchor_ms: int  # where an interval's grid starts
    floor_ms: int  # nothing at or before this instant is ever decided again
    extra_ms: int | None = None  # an undecided occurrence off the series: a first run, @reboot
    active: bool = True  # time that passes counts as missed
    paused: bool = False  # by `schedule disable`
    absent_ms: int | None = None  # since when it has had no definition
    last_id: int = 0
    seq: int = 0
    failures: int = 0  # in a row; counted only where something depends on it
    missing: bool = False  # likewise: an occurrence has been dropped since the last run
    run_id: int = 0  # of its latest run. This record and the next outlive any number of others
    failure_id: int = 0
    zone_is_hosts: bool = True  # as in its Schedule
    reported_floor_ms: int = 0  # the floor, when it was last found ahead of the clock
    edited_ms: int | None = None  # as in its Schedule
    period: Period | None = None
    after: After | None = None  # so that a step in code gets occurrences before it is declared
    disable: Disable | None = None  # why it is `paused`, and until when
    fresh_ms: int = 0  # with `expect_within`: when a run last completed, or it got that key
    reported_stale_ms: int = 0  # the start of the latest stretch that had a `stale` alert
    reported_slow_id: int = 0  # the latest run that had a `slow` alert
    # The rest are for `policy.attention`.
    failing: bool = False  # of its runs that were not cancelled, the latest to end failed
    missed_id: int = 0  # its latest dropped occurrence, until the run of a later one has ended
    troubled_ms: int = 0  # when either last happened
    past_holidays: bool = False  # of a stored entry: it has no next run, for want of holiday data


class Item(Struct, frozen=True, gc=False):
    """A value that is kept beside the records, and committed with them."""

    kind: str
    key: str
    body: bytes | None  # None deletes it
    expires_ms: int | None = None

    def __repr__(self) -> str:
        return f"Item({self.kind!r}, {self.key!r})"


class DefinitionRow(Struct, frozen=True, gc=False):
    """A definition that lives in the state. The engine commits it, and never reads its body."""

    name: str
    origin: Origin | None = None  # None deletes it
    body: bytes = b""
    # The rest are a stored entry's.
    revision: str = ""
    session: str = ""  # the ID; empty for a private one
    enabled: bool = True
    due_ms: int | None = None  # it needs no engine before then; None if it is always in memory

    def __repr__(self) -> str:
        return f"DefinitionRow({self.name!r})"


class DueUpdate(Struct, frozen=True, gc=False):
    """A new `due_ms` for a stored entry's row. It is void if the row has another revision."""

    name: str
    revision: str
    due_ms: int | None  # None deletes the row: its one occurrence is over


class Batch(Struct, frozen=True):
    """Writes that become durable together, or not at all."""

    records: list[Record]
    cursors: list[Cursor]
    items: Sequence[Item] = ()
    definitions: Sequence[DefinitionRow] = ()
    dues: Sequence[DueUpdate] = ()

    def __bool__(self) -> bool:
        return bool(self.records or self.cursors or self.items or self.definitions or self.dues)


class Snapshot(Struct, frozen=True):
    """What an engine starts from."""

    cursors: dict[str, Cursor]
    open_records: list[Record]  # oldest first
    next_id: int
    items: Sequence[Item] = ()  # of admission's own kinds
    slot: int | None = None  # where engines share the journal: this one's, of the ID_SLOTS
    staged: Sequence[Record] = ()  # the runs that are only in a `StageLog`

    def share_texts(self, names: Iterable[str]) -> None:
        """Decoding gave each cursor copies of its own. They take these names, and equal texts."""
        texts = {name: name for name in names}
        one = texts.setdefault
        decoded = list(reversed(self.cursors.values()))
        self.cursors.clear()
        while decoded:
            cursor = decoded.pop()
            name, when, zone = cursor.name, cursor.when, cursor.timezone
            name = one(name, name)
            self.cursors[name] = replace(
                cursor, name=name, when=one(when, when), timezone=one(zone, zone)
            )


class Member(Struct, frozen=True):
    """An engine that shares the journal with others."""

    engine: str
    slot: int
    host: str
    config: str  # a digest
    config_rank: int  # higher for a config that was first seen later
    role: Role
    is_live: bool
    silent_ms: int
    schedules: int
    next_ms: int | None


class Delivery(Struct, frozen=True, omit_defaults=True, gc=False):
    """How it has gone with one alert of a record."""

    kind: Literal["notify", "ping"]
    topic: str
    fate: Fate
    attempts: int
    error: str | None = None


class RecordView(Struct, frozen=True, omit_defaults=True, gc=False):
    """A record as users see it, in history and in logs."""

    id: str
    schedule: str
    session: str
    scheduled_for: str
    observed_at: str
    source: Source
    disposition: Disposition
    reason: str | None = None
    count: int | None = None
    ticket: str | None = None
    state: State | None = None
    error_code: str | None = None
    exit_code: int | None = None
    late_ms: int | None = None
    duration_ms: int | None = None
    attempts: int | None = None
    conversation: Conversation | None = None
    cost_usd: float | None = None
    denials: int | None = None
    deliveries: tuple[Delivery, ...] = ()
    retry_at: str | None = None
    backfill: str | None = None  # the ID of the backfill's first record
    occurrences: tuple[str, ...] = ()  # only in the answer to a backfill: all that it runs
    steps: tuple[str, ...] = ()  # likewise: those that each occurrence goes on to
    branch: str | None = None
    pass_id: str | None = None
    tokens: int | None = None


def view(record: Record) -> RecordView:
    return RecordView(
        str(record.id),
        record.schedule,
        record.session,
        format_instant(record.scheduled_ms),
        format_instant(record.observed_ms),
        record.source,
        record.disposition,
        record.reason,
        record.count,
        record.ticket,
        record.state,
        record.error_code,
        record.exit_code,
        record.late_ms,
        record.duration_ms,
        record.attempts,
        record.conversation,
        record.cost_usd,
        record.denials,
        branch=record.branch,
        pass_id=None if record.pass_id is None else str(record.pass_id),
        tokens=record.tokens,
        retry_at=None if record.retry is None else format_instant(record.retry.due_ms),
        backfill=None if record.backfill is None else str(record.backfill.id),
    )
