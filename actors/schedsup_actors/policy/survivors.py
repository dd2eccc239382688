"""Runs of an earlier engine that go on in a program's own process, which may not be killed."""

from collections.abc import Iterable, Mapping

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Record
from schedsup_actors.policy.limits import Limit, Limiter
from schedsup_actors.policy.retries import after_loss
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.turn import TurnBuilder


class Survivors:
    """Each holds its session. Its record stays open, so a further engine finds it as well."""

    def __init__(
        self,
        turn: TurnBuilder,
        limiter: Limiter,
        table: ScheduleTable,
        schedules: Mapping[str, Schedule],
    ) -> None:
        self._turn = turn
        self._limiter = limiter
        self._table = table
        self._schedules = schedules
        self._held: dict[int, tuple[Record, list[Limit]]] = {}

    def hold(self, record: Record, schedule: Schedule | None) -> None:
        # A record does not say whether its session was shared, so it takes both possible lanes.
        slots = [self._limiter.lane(lane) for lane in (record.session, "/" + record.schedule)]
        if schedule is not None and schedule.per_schedule:
            slots.append(self._limiter.needed_by(schedule)[1])  # of its session's `concurrency`
        self._limiter.take(slots)
        self._held[record.id] = record, slots

    def recover(self, ids: Iterable[int]) -> None:
        for record, slots in map(self._held.pop, ids):
            if not (left := after_loss(record, self._turn.now_ms)).is_open:
                self._turn.end(left)
            elif record.schedule in self._schedules:
                self._table.requeue(self._turn.write(left, "run.retrying"))
            else:
                self._table.hold(self._turn.write(left, "run.retrying"))
            self._limiter.give_back(slots)
