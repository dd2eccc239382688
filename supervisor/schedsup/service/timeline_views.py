"""What is asked of the timeline and the forecast, and their answers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from schedsup.service.board import Offset
from schedsup.service.board_search import Search
from schedsup.service.views import RecordView

_LAST_MS = 253_402_300_799_999  # of the year 9999
MAX_AHEAD_MS = 366 * 86_400_000  # of one window, this much is looked at for what is coming

Instant = Annotated[int, Meta(ge=0, le=_LAST_MS)]
Fate = Literal["on_time", "waits", "skipped", "rejected"]


class TimelineQuery(Struct, frozen=True):
    from_ms: Instant = 0
    until_ms: Instant = _LAST_MS
    search: Search = ""
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=50)] = 25
    buckets: Annotated[int, Meta(ge=1, le=120)] = 72  # the window is cut into this many


class Coming(Struct, frozen=True, omit_defaults=True, gc=False):
    schedule: str
    at_ms: int  # jitter included
    expected_ms: int | None = None  # the median of its latest runs
    overlaps: bool = False  # by those medians, another run would be in its way
    fate: Fate = "on_time"
    reason: str | None = None  # as in a record
    start_ms: int | None = None  # of one that waits
    behind: tuple[str, ...] = ()  # the schedules of the runs in its way


class Collision(Struct, frozen=True):
    """All the occurrences of a schedule that would meet one fate behind the same others."""

    schedule: str
    session: str
    behind: tuple[str, ...]
    fate: Fate
    times: int
    first_ms: int
    longest_wait_ms: int
    words: str


class Bucket(Struct, frozen=True, omit_defaults=True, gc=False):
    index: int  # it starts this many times `bucket_ms` into the window
    count: int
    failed: int = 0  # or their end was not seen
    dropped: int = 0  # and not on purpose; of what is coming, would be
    waits: int = 0


class Coverage(Struct, frozen=True, omit_defaults=True):
    """Where a session's forecast falls short. With no field set, it is whole."""

    until_ms: int | None = None  # occurrences after this are counted, but not checked
    idle_at_ms: int | None = None  # it starts here, from an idle session, and not from now
    left_out: int = 0  # schedules; of a stored entry among them, the next occurrence is counted
    unmeasured: int = 0  # schedules with no run to go by
    steps: int = 0  # of pipelines, which have no times of their own


class TimelineLane(Struct, frozen=True):
    session: str
    shared: bool  # it is declared, and is not one schedule's own
    schedules: int
    left_out: int  # as in `coverage`
    # With buckets, which count all, these two have only some: a failure of each bucket is one.
    past: list[RecordView]  # oldest first
    coming: list[Coming]
    # The span that is given whole. Before it, history has been deleted.
    from_ms: int
    until_ms: int
    names: list[str]  # of its first few schedules
    past_buckets: list[Bucket]  # those that are not empty, if there is too much to list
    coming_buckets: list[Bucket]
    collisions: list[Collision]  # the first few; those that lose a run come first
    coverage: Coverage


class Timeline(Struct, frozen=True):
    """Shared sessions come first."""

    now_ms: int
    matched: int
    lanes: list[TimelineLane]
    bucket_ms: int
    unlisted: bool  # there are more stored entries' own sessions than were looked through


class ForecastQuery(Struct, frozen=True):
    within_ms: Annotated[int, Meta(ge=1, le=MAX_AHEAD_MS)] = 86_400_000
    search: Search = ""
    thorough: bool = False  # it may do far more work than one page of the timeline


class ForecastView(Struct, frozen=True):
    now_ms: int
    until_ms: int
    collisions: list[Collision]  # those that lose a run come first
    sessions: int  # that were checked
    unchecked: int  # that were not, at least
    coverage: dict[str, Coverage]  # by session, where it is not whole
