"""What the service is asked and answers with. No answer holds a prompt or a secret."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from schedsup.service.job_summary import JobSummary
from schedsup_actors.model.definitions import AfterOn, CatchUp, Origin, Overlap
from schedsup_actors.model.jobs import Mode
from schedsup_actors.model.records import RecordView as RecordView
from schedsup_actors.model.transcript import TranscriptEvent as TranscriptEvent
from schedsup_actors.policy.attention import Cause
from schedsup_actors.timing import Dst

MAX_PAGE = 1000
# The bound holds over HTTP, where the client asks for as many pages as it takes.
PageSize = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
Control = Literal["enable", "disable", "reset"]


class OutputChunk(Struct, frozen=True):
    data: bytes
    offset: int  # where to go on from
    done: bool  # the run has ended, so there will be no more
    private: bool  # the run had a prompt, which its output may quote
    dropped: int = 0  # bytes from the offset asked for that `output_per_run` has pushed out
    notice: str | None = None  # what else is missing, and why


class TranscriptChunk(Struct, frozen=True):
    events: list[TranscriptEvent]
    offset: int  # where to go on from
    done: bool  # the run has ended, so there will be no more
    truncated: bool  # events before these are no longer kept
    private: bool = True  # as in `OutputChunk`


class HistoryRow(Struct, frozen=True, omit_defaults=True):
    """A record, or a streak of records that did not run for the same reason."""

    record: RecordView  # of a streak, its newest, with the `count` of them all
    oldest: RecordView | None = None  # of a streak


class HistoryPage(Struct, frozen=True):
    open: list[RecordView]  # of one schedule, whatever the filters: what runs, then what waits
    rows: list[HistoryRow]
    older: str | None  # the `before` of the next page


class Attention(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why a schedule needs attention."""

    schedule: str
    cause: Cause
    words: str
    record: RecordView | None = None  # that failed or was missed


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
    unseen: bool = False  # no supervisor or tick has taken it up yet
    first_run_due: bool = False  # it runs as soon as one does
    overdue: bool = False  # its last instant has passed undecided, and will follow `catch_up`
    paused: bool = False  # a `schedule disable` stands
    next_at: str | None = None  # with its jitter; absent if it has none, or none is known yet
    last: RecordView | None = None
    about: str | None = None  # the entry's own `description`; the field above is `when` in words
    start_at: str | None = None
    end_at: str | None = None
    has_payload: bool = False
    disabled_until: str | None = None
    disabled_reason: str | None = None
    expect_within_ms: int | None = None
    warn_after_ms: int | None = None
    after: tuple[str, ...] = ()  # of a step
    after_on: AfterOn | None = None
    job: JobSummary | None = None  # only when one schedule is asked for
    attention: Attention | None = None
    # These two are given for one resource, not in lists. A reload undoes an edit of an import.
    imported_from: str | None = None
    disabled_in_import: bool = False
    pipeline: str | None = None  # its root's name, if it is a root or a step; not given in lists


class SessionView(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    mode: Mode
    per_schedule: bool
    runner: str | None = None  # absent if each of its entries brings its own


ReplicaState = Literal["working", "outdated", "draining", "silent"]


class ReplicaView(Struct, frozen=True):
    id: str  # its runs' tickets start with this
    host: str
    state: ReplicaState
    config: str  # a digest
    schedules: int
    silent_ms: int  # since it last renewed its leases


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
    replicas: list[ReplicaView]
    attention: int = 0  # how many schedules need it
    needing_attention: list[Attention] = []  # the first of those


class RunRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A manual run as its user wrote it: less authority, a payload, or past occurrences."""

    mode: str | None = None
    scope: dict[str, Any] | list[str] | None = None
    allowlist: list[str] | str | None = None
    payload: Any = None
    at: str | None = None  # these three are a time or a whole day, in the schedule's zone
    since: str | None = None
    until: str | None = None
    failed: bool = False  # of those, only what has not completed
    only: bool = False  # without the steps after it
    dry_run: bool = False

    def __repr__(self) -> str:
        return "RunRequest()"


class SelfScheduleView(Struct, frozen=True, omit_defaults=True):
    """A self-schedule, as its session sees it."""

    name: str
    when: str
    mode: Mode
    next_utc: str | None = None  # absent if its one occurrence is due and waits
    next_local: str | None = None
    narrowed: tuple[str, ...] = ()  # what was asked for and not granted


State = Literal["starting", "standby", "running", "stopping", "absent"]


class Health(Struct, frozen=True, omit_defaults=True):
    """The answer to a health check. It is public, so it names no schedule and no path."""

    state: State
    healthy: bool
    ready: bool
    problem: str | None = None
    warning: str | None = None  # of what a restart would not mend


def judge(state: State, problem: str | None = None) -> Health:
    healthy = problem is None
    return Health(state, healthy, healthy and state in ("running", "standby"), problem)


NO_SUPERVISOR = judge("absent", "no supervisor is running")
