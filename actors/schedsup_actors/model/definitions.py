"""Definitions as the engine takes them: sessions and schedules, with every default filled in."""

import sys
from typing import Literal

from msgspec import Struct

from schedsup_actors.model.jobs import Command, Job, Mode, Place, Runner, Scope, Secret
from schedsup_actors.timing import Dst, Period, When

Origin = Literal["config", "code", "resource", "self", "stored"]
Overlap = Literal["skip", "queue-one", "reject"]
CatchUp = Literal["skip", "once", "all"] | int
Topic = Literal["success", "failure", "indeterminate", "missed", "recovery"]
RetryOn = Literal["failure", "indeterminate"]
AfterOn = Literal["success", "failure", "done"]

_CONDITIONS = {"success": "", "failure": " on failure", "done": " whatever the outcome"}

MIB = 1024 * 1024
MAX_DOUBLED_DELAY_MS = 300_000


def doubling_delays(first_ms: int) -> tuple[int, ...]:
    """The waits between attempts that a single `retry_delay` stands for."""
    if first_ms >= MAX_DOUBLED_DELAY_MS:
        return (first_ms,)
    return (first_ms, *doubling_delays(min(2 * first_ms, MAX_DOUBLED_DELAY_MS)))


RETRY_DELAYS_MS = doubling_delays(1000)
RETRY_ON: frozenset[RetryOn] = frozenset({"failure"})


class Guards(Struct, frozen=True, gc=False):
    """What is checked around a schedule's runs."""

    precheck: Command | None = None
    verify: Command | None = None
    pause_after_failures: int | None = None
    daily_runs: int | None = None  # these two are its session's, for any 24 hours
    daily_usd: float | None = None
    max_usd: float | None = None  # for one run, in all of its attempts
    input: Command | Literal["upstream"] | None = None


class Alerts(Struct, frozen=True, gc=False):
    """A schedule's settings for alerts and pings."""

    notify: tuple[Secret, ...] = ()  # URLs
    on: frozenset[Topic] = frozenset({"failure", "indeterminate", "missed", "recovery"})
    output: bool = False
    ping: Secret | None = None
    expect_within_ms: int | None = None
    warn_after_ms: int | None = None
    answer: bool = False


class Disable(Struct, frozen=True, array_like=True, gc=False):
    """What a `schedule disable` said."""

    until_ms: int | None = None  # None lasts until a `schedule enable`
    reason: str | None = None
    by_failures: bool = False  # `pause_after_failures` said it


class Session(Struct, frozen=True, gc=False):
    """A declared lane that runs one thing at a time."""

    id: str
    name: str
    place: Place
    runner: Runner | None = None  # None if each of its entries brings its own
    timeout_ms: int | None = None
    per_schedule: bool = False
    mode: Mode = "read-only"
    model: str | None = None
    thinking: str | None = None
    scope: Scope | None = None
    enforces: tuple[str, ...] = ()
    continues: bool = True
    schedule_self: bool = False
    guards: Guards | None = None
    retries: int = 0  # these four are for its resources and self-schedules
    alerts: Alerts | None = None
    retry_delays_ms: tuple[int, ...] = RETRY_DELAYS_MS
    retry_on: frozenset[RetryOn] = RETRY_ON
    concurrency: int | None = None  # with `per_schedule`: the most runs of its copies at once


class Rules(Struct, frozen=True, gc=False):
    """How a schedule's occurrences are decided. Schedules with equal rules share one object."""

    overlap: Overlap = "skip"
    catch_up: CatchUp = "once"
    catch_up_within_ms: int | None = None
    first_run: Literal["now", "next"] = "next"
    jitter_ms: int = 0
    max_delay_ms: int = 300_000
    retries: int = 0
    retry_delays_ms: tuple[int, ...] = RETRY_DELAYS_MS  # before each retry; the last one repeats
    retry_on: frozenset[RetryOn] = RETRY_ON


class After(Struct, frozen=True, array_like=True, gc=False):
    """What a step of a pipeline waits for. Its cursor keeps it too."""

    upstreams: tuple[str, ...]
    on: AfterOn = "success"

    @property
    def text(self) -> str:
        return f"after {', '.join(self.upstreams)}{_CONDITIONS[self.on]}"

    @property
    def in_words(self) -> str:
        return "A" + self.text[1:]


class Schedule(Struct, frozen=True, gc=False):
    """A job, its timing and its rules."""

    name: str
    when: When
    timezone: str
    dst: Dst
    rules: Rules
    job: Job
    session: str | None = None  # the session's ID; None for a private session
    per_schedule: bool = False  # it has its own copy of that session
    enabled: bool = True
    origin: Origin = "config"
    since_ms: int | None = None  # if it has a past elsewhere: how far that was decided
    until_ms: int | None = None  # it has no occurrence after this
    host: str | None = None  # of a self-schedule: the one whose session it shares
    depth: int = 0  # how many self-schedules led to it, itself included
    creators: tuple[str, ...] = ()  # the host and the rest of that chain: it stops while one does
    guards: Guards | None = None
    alerts: Alerts | None = None
    zone_is_hosts: bool = False  # it names none, so `timezone` is no part of its definition
    # Of a stored entry, which may be edited while no engine has it: when its timing was last set,
    # and where its interval's grid starts.
    edited_ms: int | None = None
    anchor_ms: int | None = None
    revision: str = ""  # of its row
    period: Period | None = None  # its `start` and `end`
    description: str | None = None
    concurrency: int | None = None  # its session's
    after: After | None = None  # it is a step, and its `when` is manual
    # Of a stored entry too: the disable that was put on its row, and when it got `expect_within`.
    disable: Disable | None = None
    watched_ms: int = 0

    @property
    def lane(self) -> str:
        """The key under which its runs exclude one another. No name or ID holds a slash."""
        if self.session is None or self.per_schedule:
            return "/" + (self.host or self.name)
        return self.session

    @property
    def lease_key(self) -> str:
        """Schedules with one key have one replica, which alone can count their runs."""
        return self.session if self.session and self.concurrency else self.lane

    @property
    def upstreams(self) -> tuple[str, ...]:
        return self.after.upstreams if self.after else ()

    @property
    def when_text(self) -> str:
        return self.after.text if self.after else self.when.text

    @property
    def session_name(self) -> str:
        """A private session is known by its schedule's name."""
        return self.session or self.host or self.name


FEW_PYTHON_WORKERS = 32  # the default where they are not forked, and under Django


class Limits(Struct, frozen=True):
    """Bounds on what the engine runs and keeps."""

    max_running: int = 1024
    max_python_workers: int = 256 if sys.platform == "linux" else FEW_PYTHON_WORKERS
    max_entries: int = 200_000
    max_stored_entries: int = 2_000_000
    history_age_ms: int = 30 * 86_400_000
    history_records: int = 1000  # for each schedule
    output_run_bytes: int = MIB
    output_total_bytes: int = 1024 * MIB


class Shutdown(Struct, frozen=True):
    """How runs are ended."""

    drain_ms: int | None = None  # None waits for as long as the runs take
    kill_after_ms: int = 5000
