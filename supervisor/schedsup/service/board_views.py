"""The questions and answers behind an overview of many schedules."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from schedsup.service.views import RecordView, ScheduleView
from schedsup_actors.model.definitions import Origin

Standing = Literal["failing", "missing", "running", "waiting", "disabled", "fine"]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
Search = Annotated[str, Meta(max_length=256)]
_LAST_MS = 253_402_300_799_999  # of the year 9999
Instant = Annotated[int, Meta(ge=0, le=_LAST_MS)]


class BoardQuery(Struct, frozen=True):
    search: Search = ""  # words that must all be in the name, the session or the `when`
    source: Origin | None = None
    session: str | None = None
    show: Literal["all", "attention", "active", "disabled"] = "all"
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class BoardRow(Struct, frozen=True):
    schedule: ScheduleView
    standing: Standing
    recent: list[RecordView]  # newest first


class Board(Struct, frozen=True):
    """What needs attention comes first, and the rest is by name."""

    now_ms: int
    total: int
    attention: int  # these three are of the total, whatever the query
    active: int
    disabled: int
    matched: int
    rows: list[BoardRow]


class TimelineQuery(Struct, frozen=True):
    from_ms: Instant = 0
    until_ms: Instant = _LAST_MS
    search: Search = ""
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=50)] = 25


class Coming(Struct, frozen=True, omit_defaults=True):
    schedule: str
    at_ms: int  # jitter included
    expected_ms: int | None = None  # the median of its latest runs
    overlaps: bool = False  # by those medians, its session would still be busy


class TimelineLane(Struct, frozen=True):
    session: str
    shared: bool
    schedules: int
    left_out: int  # of those, in a lane that has very many
    past: list[RecordView]  # oldest first
    coming: list[Coming]
    # Where there was too much to give it all, the span that is given whole.
    from_ms: int
    until_ms: int


class Timeline(Struct, frozen=True):
    """Shared sessions come first."""

    now_ms: int
    matched: int
    lanes: list[TimelineLane]
