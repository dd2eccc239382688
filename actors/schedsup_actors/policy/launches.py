"""The order that starts a run, and the dates in it: its instant, its local date, the one before."""

from typing import NamedTuple

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Job
from schedsup_actors.model.records import Cursor, Record
from schedsup_actors.model.wire import Launch
from schedsup_actors.policy.planning import series_of
from schedsup_actors.timing import Interval, When, format_instant, to_datetime


class Dates(NamedTuple):
    scheduled_for: str
    scheduled_date: str
    previous_for: str  # empty if there is none


class RunDates:
    """The runs of a burst share an instant and a few timings, so each is worked out once."""

    def __init__(self) -> None:
        self._instant_ms = 0
        # A `When` is slow to hash. Held here, it keeps its `id` from being used again.
        self._known: dict[tuple[object, ...], tuple[Dates, When]] = {}

    def of(self, schedule: Schedule, cursor: Cursor, instant_ms: int) -> Dates:
        if instant_ms != self._instant_ms:
            self._instant_ms, self._known = instant_ms, {}
        when, zone = schedule.when, cursor.timezone
        phase_ms = cursor.anchor_ms % when.period_ms if type(when) is Interval else 0
        key = (id(when), zone, schedule.dst, phase_ms, cursor.period, schedule.until_ms)
        if (known := self._known.get(key)) is None:
            previous_ms = series_of(schedule, cursor).before(instant_ms - 1)
            dates = Dates(
                format_instant(instant_ms),
                to_datetime(instant_ms, zone).date().isoformat(),
                "" if previous_ms is None else format_instant(previous_ms),
            )
            known = self._known[key] = dates, when
        return known[0]


def launch_order(
    record: Record, job: Job, dates: Dates, not_before_ms: int, *, has_steps: bool = False
) -> Launch:
    return Launch(
        record.id,
        record.ticket or "",
        record.schedule,
        record.session,
        dates.scheduled_for,
        job,
        scheduled_date=dates.scheduled_date,
        previous_for=dates.previous_for,
        is_backfill=record.backfill is not None,
        upstream=record.upstream,
        not_before_ms=not_before_ms,
        is_first=record.resumed_by is None and job.prompt is None and not has_steps,
    )
