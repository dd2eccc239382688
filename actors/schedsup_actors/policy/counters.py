"""The counts behind the metrics. A turn's events are deferred, and counted when there is time."""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Mapping

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Event
from schedsup_actors.model.records import Record
from schedsup_actors.policy.planning import fire_ms

_LATENESS_MS = (1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 60_000, 300_000)
_DURATION_MS = (10, 100, 1000, 5000, 15_000, 60_000, 300_000, 900_000, 3_600_000, 14_400_000)
_COMMIT_MS = (0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000)
_ADMITTED = ("admitted", None)


class Histogram:
    __slots__ = ("bounds_ms", "counts", "sum_ms")

    def __init__(self, bounds_ms: tuple[float, ...]) -> None:
        self.bounds_ms = bounds_ms
        self.counts = [0] * (len(bounds_ms) + 1)  # not cumulative; the last has no bound
        self.sum_ms = 0.0

    def add(self, value_ms: float) -> None:
        self.counts[bisect_left(self.bounds_ms, value_ms)] += 1
        self.sum_ms += value_ms


class Counters:
    """It outlives the engine's restarts."""

    def __init__(self) -> None:
        self.schedules: Mapping[str, Schedule] = {}  # those in force, for their jitter
        self.decisions = defaultdict[tuple[str, str | None], int](int)
        self.runs = defaultdict[str | None, int](int)
        self.restarts = defaultdict[str, int](int)
        self.lines_dropped = 0
        self.lateness = Histogram(_LATENESS_MS)
        self.duration = Histogram(_DURATION_MS)
        self.commit = Histogram(_COMMIT_MS)
        self.success_ms: dict[str, int | None] = {}  # kept only for the names put here
        self._started: set[int] = set()
        self._uncounted: deque[list[Event]] = deque()
        self.defer = self._uncounted.append

    def count_deferred(self, events: float = math.inf) -> None:
        """Count what was deferred, or about this many events of it."""
        while self._uncounted and events > 0:
            turn = self._uncounted.popleft()
            events -= len(turn)
            for event, record, _ in turn:
                if event == "run.started":
                    self._count_start(record)
                elif event == "run.finished":
                    self._count_end(record)
                elif event.startswith("trigger."):
                    self.decisions[record.disposition, record.reason] += record.count or 1

    def _count_start(self, record: Record) -> None:
        self._started.add(record.id)
        self.decisions[_ADMITTED] += 1
        if record.backfill is not None:  # it was asked for long after its time
            return
        late_ms, schedule = record.late_ms or 0, self.schedules.get(record.schedule)
        if schedule is not None and schedule.rules.jitter_ms and record.source != "manual":
            late_ms -= fire_ms(schedule, record.scheduled_ms) - record.scheduled_ms
        self.lateness.add(late_ms if late_ms > 0 else 0)

    def _count_end(self, record: Record) -> None:
        if record.id in self._started:
            self._started.remove(record.id)
        elif record.error_code != "supervisor_lost" and not (record.attempts and record.late_ms):
            self.decisions[_ADMITTED] += 1  # its job could not start
        self.runs[record.state] += 1
        if record.duration_ms is not None:
            self.duration.add(record.duration_ms)
        if record.schedule in self.success_ms:
            self.note_success(record.schedule, success_ms(record))

    def note_success(self, name: str, at_ms: int) -> None:
        self.success_ms[name] = max(at_ms, self.success_ms[name] or 0)


def success_ms(run: Record) -> int:
    """When it completed, or 0 if it ended otherwise."""
    return run.ended_ms if run.state == "completed" else 0
