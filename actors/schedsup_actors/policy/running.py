"""The runs in progress: their attempts, timeouts and ends."""

import math
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.definitions import Schedule
from schedsup_actors.jobs import Python
from schedsup_actors.policy.ledger import Ledger
from schedsup_actors.policy.runs import TRANSITIONS, Cause, Phase, backoff_s, may_retry
from schedsup_actors.records import Record
from schedsup_actors.timing import format_instant
from schedsup_actors.wire import ABORTED, Abort, Finished, Launch, Output, Started


class Run(Struct, gc=False):
    record: Record
    schedule: Schedule  # as it was when the run was admitted
    lane: str
    phase: Phase = Phase.ACTIVE
    attempts: int = 1
    aborted_for: str | None = None
    result: Finished | None = None  # of the latest attempt
    spent_ms: int = 0  # in all attempts


class Running:
    def __init__(self, ledger: Ledger, *, clock_held: bool) -> None:
        self.runs: dict[int, Run] = {}
        self.lanes: set[str] = set()
        self.freed: deque[str] = deque()  # lanes whose run has ended
        self.python_runs = 0
        self.stopping = False
        self.alarm_s = math.inf  # no alarm rings before this
        self._alarms: dict[int, float] = {}
        self._ledger = ledger
        self._clock_held = clock_held

    def start(self, record: Record, schedule: Schedule, lane: str) -> None:
        if schedule.job.prompt is not None:
            record = self._ledger.write(replace(record, private=True))
        run = self.runs[record.id] = Run(record, schedule, lane)
        self.lanes.add(lane)
        self.python_runs += type(schedule.job.runner) is Python
        self.launch(run)

    def launch(self, run: Run) -> None:
        record = run.record
        self._ledger.orders.append(
            Launch(
                record.id,
                record.ticket or "",
                record.schedule,
                record.session,
                format_instant(record.scheduled_ms),
                run.schedule.job,
            )
        )

    def forget(self, run: Run) -> None:
        del self.runs[run.record.id]
        self.lanes.remove(run.lane)
        self.freed.append(run.lane)
        self.python_runs -= type(run.schedule.job.runner) is Python

    def on_started(self, report: Started) -> None:
        run, ledger = self.runs[report.id], self._ledger
        late_ms = run.record.late_ms
        if late_ms is None:
            at_ms = ledger.now_ms if self._clock_held else report.at_ms
            late_ms = at_ms - run.record.scheduled_ms
        record = replace(run.record, late_ms=late_ms, pid=report.pid, pid_ms=report.pid_ms)
        run.record = ledger.write(record, "run.started" if run.attempts == 1 else None)
        if (timeout_ms := run.schedule.job.timeout_ms) is not None:
            self._set_alarm(run, timeout_ms / 1000)

    def on_output(self, report: Output) -> None:
        self._ledger.events.append(("run.output", self.runs[report.id].record, report))

    def on_finished(self, report: Finished) -> None:
        run = self.runs[report.id]
        self._alarms.pop(report.id, None)
        if report.error_code == ABORTED:
            report = replace(report, error_code=run.aborted_for)
        run.result = report
        run.spent_ms += report.duration_ms or 0
        retry = may_retry(report.state, run.attempts, run.schedule.rules.retries, self.stopping)
        self._advance(run, Cause.RETRYABLE if retry else Cause.FINISHED)

    def cancel(self, run: Run, reason: str) -> None:
        if run.phase is Phase.BACKOFF:
            run.result = Finished(run.record.id, "failed", reason, duration_ms=0)
        if run.phase is not Phase.CANCELLED:
            run.aborted_for = reason
        self._advance(run, Cause.CANCEL)

    def stop(self) -> None:
        self.stopping = True
        for run in list(self.runs.values()):
            self._advance(run, Cause.STOP)

    def ring(self) -> None:
        now_s = self._ledger.monotonic_s
        if now_s < self.alarm_s:
            return
        for run_id in [run_id for run_id, at_s in self._alarms.items() if at_s <= now_s]:
            del self._alarms[run_id]
            self._advance(self.runs[run_id], Cause.ALARM)
        self.alarm_s = min(self._alarms.values(), default=math.inf)

    def _set_alarm(self, run: Run, after_s: float) -> None:
        at_s = self._alarms[run.record.id] = self._ledger.monotonic_s + after_s
        self.alarm_s = min(self.alarm_s, at_s)

    def _advance(self, run: Run, cause: Cause) -> None:
        phase = TRANSITIONS.get((run.phase, cause))
        if phase is not None:
            run.phase = phase
            _ON_ENTRY[phase](self, run)

    def _retry(self, run: Run) -> None:
        run.attempts += 1
        run.record = self._ledger.write(replace(run.record, attempts=run.attempts))
        self.launch(run)

    def _time_out(self, run: Run) -> None:
        run.aborted_for = "timeout"
        self._abort(run)

    def _abort(self, run: Run) -> None:
        self._ledger.orders.append(Abort(run.record.id))

    def _back_off(self, run: Run) -> None:
        self._ledger.events.append(("run.retrying", _with_result(run), None))
        self._set_alarm(run, backoff_s(run.attempts))

    def _end(self, run: Run) -> None:
        self._alarms.pop(run.record.id, None)
        run.record = self._ledger.write(_with_result(run), "run.finished")
        self.forget(run)


_ON_ENTRY = {
    Phase.ACTIVE: Running._retry,
    Phase.TIMED_OUT: Running._time_out,
    Phase.CANCELLED: Running._abort,
    Phase.BACKOFF: Running._back_off,
    Phase.ENDED: Running._end,
}


def _with_result(run: Run) -> Record:
    result = run.result
    assert result is not None
    return replace(
        run.record,
        state=result.state,
        error_code=result.error_code,
        exit_code=result.exit_code,
        duration_ms=None if result.duration_ms is None else run.spent_ms,
    )
