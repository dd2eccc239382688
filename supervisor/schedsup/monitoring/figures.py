"""The figures of one scrape, which `metrics` gathers and `exposition` renders."""

from typing import NamedTuple


class Buckets(NamedTuple):
    bounds_ms: tuple[float, ...]
    counts: tuple[int, ...]
    sum_ms: float


class Backlog(NamedTuple):
    running: int = 0
    queued: int = 0
    alerts: int = 0


class Figures(NamedTuple):
    """A copy, since it is rendered on a thread."""

    decisions: dict[tuple[str, str | None], int]
    runs: dict[str | None, int]
    restarts: dict[str, int]
    lines_dropped: int
    lateness: Buckets
    duration: Buckets
    commit: Buckets
    backlog: Backlog
    schedules: int
    unlabelled: int
    owner: bool
    floor_ahead_ms: int
    success_ms: dict[str, int]
