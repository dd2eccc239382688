"""One run at a time in each lane, and no more than `max_running` in all."""

from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.jobs import Narrowing, NoRunner, Python
from schedsup_actors.model.records import Record, Source
from schedsup_actors.model.wire import ABORTED, Finished, Returned
from schedsup_actors.policy.ledger import Ledger
from schedsup_actors.policy.missed import MAX_CATCH_UP, series_of
from schedsup_actors.policy.overlap import (
    START,
    WAIT_FOR_TURN,
    Verdict,
    judge,
    waited_too_long,
)
from schedsup_actors.policy.queues import Queues
from schedsup_actors.policy.run_states import Phase
from schedsup_actors.policy.running import Running

# Runs of catch-ups that may be on their way to a start at once, in front of one that is on time.
CATCH_UP_WINDOW = 16

_NO_SESSION = Verdict("rejected", "session_unavailable")
_OVER_BUDGET = Verdict("skipped", "budget")


class Lanes:
    def __init__(
        self, ledger: Ledger, running: Running, schedules: Mapping[str, Schedule], limits: Limits
    ) -> None:
        self.queues = Queues()
        self.ready: deque[str] = deque()  # lanes that may have a run waiting only for room
        self.only: set[str] | None = None  # while timers are off: the lanes that may move
        self._parked: deque[str] = deque()  # those that wait only for a Python worker
        self._catching_up: deque[str] = deque()  # those in which a catch-up has its turn
        self._python_is_full = False
        self._ledger = ledger
        self._running = running
        self._schedules = schedules
        self._limits = limits

    @property
    def room(self) -> int:
        return self._limits.max_running - len(self._running.runs)

    @property
    def any_waiting(self) -> bool:
        lines = self.queues.lines
        return bool(lines) if self.only is None else any(lane in lines for lane in self.only)

    @property
    def may_catch_up(self) -> bool:
        has_turn = bool(self._catching_up) and not self.ready and self.room > 0
        return has_turn and len(self._running.starting_catch_ups) < CATCH_UP_WINDOW

    def _has_worker_for(self, schedule: Schedule) -> bool:
        """Short Python runs are admitted ahead of their workers; long ones wait here, on disk."""
        return not (
            self._python_is_full
            and type(schedule.job.runner) is Python
            and self._running.python_runs >= self._limits.max_python_workers
        )

    def start_at_once(self, schedule: Schedule, instant_ms: int, source: Source) -> bool:
        """Start an occurrence, and move the floor to it, if nothing at all is in its way."""
        lane, running = schedule.lane, self._running
        if (
            lane in running.lanes
            or self.ready
            or lane in self.queues.lines
            or len(running.runs) >= self._limits.max_running
            or self._python_is_full
            or self._veto(schedule, lane)
        ):
            return False
        running.start(
            self._ledger.add(schedule, instant_ms, source, START, None, instant_ms), schedule, lane
        )
        return True

    def admit(
        self,
        schedule: Schedule,
        instant_ms: int,
        source: Source,
        catching_up: bool = False,
        narrowed: Narrowing | None = None,
        stretch: int | None = None,
    ) -> Record:
        """Start, queue or drop an occurrence, or queue a stretch of them."""
        lane = schedule.lane
        busy = lane in self._running.lanes
        ahead = self.ready or lane in self.queues.lines
        room = self.room > 0 and not (ahead or stretch) and self._has_worker_for(schedule)
        verdict = judge(schedule.rules.overlap, busy, room, catching_up)
        if verdict is WAIT_FOR_TURN and self.queues.catching_up[schedule.name] > MAX_CATCH_UP:
            verdict = Verdict("skipped", "missed")
        if verdict is START or type(schedule.job.runner) is NoRunner:
            verdict = self._veto(schedule, lane) or verdict
        record = self._ledger.add(schedule, instant_ms, source, verdict, stretch)
        if narrowed is not None:
            record = self._ledger.write(replace(record, narrowed=narrowed))
        if verdict is START:
            self._running.start(record, schedule, lane)
        elif verdict.disposition == "queued":
            self.enqueue(lane, record)
        return record

    def _veto(self, schedule: Schedule, lane: str) -> Verdict | None:
        """Why it may not start although its turn has come."""
        if type(schedule.job.runner) is NoRunner:
            return _NO_SESSION
        if schedule.guards is not None and self._running.budgets.is_spent(lane, schedule.guards):
            return _OVER_BUDGET
        return None

    def enqueue(self, lane: str, record: Record, *, front: bool = False) -> None:
        if lane not in self._running.lanes and lane not in self.queues.lines:
            self.ready.append(lane)
        if (older := self.queues.push(lane, record, front=front)) is not None:
            self._ledger.skip(older, "coalesced")

    def release(self, most: int, due: int = 0) -> None:
        """Start what waits, oldest first. Catch-ups come last, and leave room for what is `due`."""
        freed, lines = self._running.freed, self.queues.lines
        if lines:
            self.ready.extend(lane for lane in freed if lane in lines)
        freed.clear()
        free_workers = self._limits.max_python_workers - self._running.python_runs
        for _ in range(min(free_workers, len(self._parked))):
            self.ready.append(self._parked.popleft())
        for _ in range(most):
            if not self.ready or self.room <= 0:
                break
            self._release_first(self.ready.popleft())
        for _ in range(most):
            if not self.may_catch_up or self.room <= due:
                break
            self._release_first(self._catching_up.popleft(), catches_up=True)
        if not self._parked and not self.ready:
            self._python_is_full = False

    def _release_first(self, lane: str, *, catches_up: bool = False) -> None:
        if self.only is not None and lane not in self.only:
            return
        while lane in self.queues.lines and lane not in self._running.lanes:
            record = self.queues.first(lane)
            schedule = self._schedules[record.schedule]
            if waited_too_long(schedule.rules, record, self._ledger.now_ms):
                self._ledger.skip(self.queues.remove(lane, record), "missed")
            elif veto := self._veto(schedule, lane):
                self._ledger.drop(self.queues.remove(lane, record), veto)
            elif record.reason == WAIT_FOR_TURN.reason and not catches_up:
                self._catching_up.append(lane)
                return
            elif self._has_worker_for(schedule):
                self._start(self.queues.remove(lane, record), schedule)
            else:
                self._parked.append(lane)
                return

    def _start(self, record: Record, schedule: Schedule) -> None:
        if record.reason == WAIT_FOR_TURN.reason:
            self._running.starting_catch_ups.add(record.id)
        if record.count is not None and record.count > 1:
            self._queue_rest(record, schedule, record.count - 1)
        record = replace(
            record,
            count=None,
            session=schedule.session_name,
            disposition="admitted",
            state="running",
            owner=self._ledger.owner,
            reason=None,
        )
        self._running.start(self._ledger.write(record), schedule, schedule.lane)

    def _queue_rest(self, stretch: Record, schedule: Schedule, count: int) -> None:
        """Of a stretch whose first occurrence starts."""
        instants = series_of(schedule, self._ledger.cursors[schedule.name])
        if (next_ms := instants.after(stretch.scheduled_ms)) is not None:
            rest = self._ledger.add(schedule, next_ms, stretch.source, WAIT_FOR_TURN, count)
            self._ledger.events.pop()  # it has been told of as queued already
            self.queues.push(schedule.lane, rest, front=True)

    def on_returned(self, report: Returned) -> None:
        run = self._running.runs[report.id]
        self._python_is_full = True
        if run.phase is not Phase.ACTIVE:
            self._running.on_finished(Finished(report.id, "failed", ABORTED))
        elif (
            run.record.late_ms is not None
            or self._schedules.get(run.record.schedule) is not run.schedule
        ):
            self._running.launch(run)  # it cannot go back to being an occurrence that waits
        else:
            # Where others of its schedule wait behind it, it must not coalesce with them.
            reason = WAIT_FOR_TURN.reason if run.lane in self.queues.lines else "workers"
            record = self._running.withdraw(run, "queued", reason, "trigger.queued")
            self.enqueue(run.lane, record, front=True)
