"""The runs in progress, each a state machine: its checks, attempts, timeout and end."""

import hmac
import math
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Job, Secret
from schedsup_actors.model.records import Record, record_id
from schedsup_actors.model.wire import (
    ABORTED,
    CONVERSATION_LOST,
    Abort,
    Finished,
    Launch,
    Output,
    Spent,
    Started,
)
from schedsup_actors.policy import checks
from schedsup_actors.policy.authority import narrow
from schedsup_actors.policy.budgets import Budgets
from schedsup_actors.policy.checks import Step
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.limits import Limit, Limiter
from schedsup_actors.policy.turn import TurnBuilder
from schedsup_actors.timing import format_instant

_JOB = Step.JOB
FIRST_BACKOFF_S = 1.0
MAX_BACKOFF_S = 300.0


class Phase(IntEnum):
    ACTIVE = auto()  # a worker has it
    TIMED_OUT = auto()  # its processes are being ended; it may be tried again
    CANCELLED = auto()  # its processes are being ended, for good
    BACKOFF = auto()  # between two attempts, holding its session
    ENDED = auto()


class RunEvent(IntEnum):
    ALARM = auto()  # its timeout, or its backoff, is over
    CANCEL = auto()
    STOP = auto()
    RETRYABLE = auto()  # the attempt failed, and another is allowed
    FINISHED = auto()


TRANSITIONS: dict[tuple[Phase, RunEvent], Phase] = {
    (Phase.ACTIVE, RunEvent.ALARM): Phase.TIMED_OUT,
    (Phase.ACTIVE, RunEvent.CANCEL): Phase.CANCELLED,
    (Phase.ACTIVE, RunEvent.RETRYABLE): Phase.BACKOFF,
    (Phase.ACTIVE, RunEvent.FINISHED): Phase.ENDED,
    (Phase.TIMED_OUT, RunEvent.CANCEL): Phase.CANCELLED,
    (Phase.TIMED_OUT, RunEvent.RETRYABLE): Phase.BACKOFF,
    (Phase.TIMED_OUT, RunEvent.FINISHED): Phase.ENDED,
    (Phase.CANCELLED, RunEvent.RETRYABLE): Phase.ENDED,
    (Phase.CANCELLED, RunEvent.FINISHED): Phase.ENDED,
    (Phase.BACKOFF, RunEvent.ALARM): Phase.ACTIVE,
    (Phase.BACKOFF, RunEvent.CANCEL): Phase.ENDED,
    (Phase.BACKOFF, RunEvent.STOP): Phase.ENDED,
}


class Run(Struct, gc=False):
    record: Record
    schedule: Schedule  # as it was when the run was admitted
    job: Job  # the schedule's, or less
    lane: str
    slots: tuple[Limit, ...]  # it holds one of each
    phase: Phase = Phase.ACTIVE
    step: Step = _JOB
    attempts: int = 1
    announced: bool = False
    aborted_for: str | None = None
    result: Finished | None = None  # of the latest step
    spent_ms: int = 0  # in all attempts
    waited_ms: int = 0  # between them
    charged_usd: float = 0.0  # for the step in progress


class ActiveRuns:
    def __init__(
        self,
        turn: TurnBuilder,
        limiter: Limiter,
        budgets: Budgets,
        conversations: Conversations,
        secret: bytes,
        *,
        clock_held: bool,
    ) -> None:
        self.runs: dict[int, Run] = {}
        self.stopping = False
        self.alarm_s = math.inf  # no timeout or backoff is over before this
        self.budgets = budgets
        self._conversations = conversations
        self._alarms: dict[int, float] = {}
        self._turn = turn
        self._limiter = limiter
        self._due_ms, self._due = 0, format_instant(0)
        self._secret = secret
        self._clock_held = clock_held

    def start(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        lane = limits[0].key
        job = schedule.job if record.narrowed is None else narrow(schedule.job, record.narrowed)
        run = self.runs[record.id] = Run(record, schedule, job, lane, limits)
        if (guards := schedule.guards) is not None:
            # Charged to when it was due, or lateness would push a daily run out of its budget.
            due_ms = max(record.scheduled_ms, self._turn.now_ms - schedule.rules.max_delay_ms)
            self.budgets.charge_run(lane, guards, record.id, due_ms)
            run.step = Step.PRECHECK if guards.precheck else _JOB
        self._limiter.take(limits)
        self.launch(run)

    def launch(self, run: Run) -> None:
        record, job, conversation, token = run.record, run.job, None, None
        if run.step is not _JOB:
            job = checks.job_for(run.step, job, run.schedule.guards)
        elif job.continues or job.schedule_self:
            conversation = self._conversations.get(run.lane, job)
            token = Secret(self._token(record)) if job.schedule_self else None
        if job.prompt is not None and not record.private:
            run.record = self._turn.write(replace(record, private=True))
        if record.scheduled_ms != self._due_ms:  # the runs of a burst share one
            self._due_ms, self._due = record.scheduled_ms, format_instant(record.scheduled_ms)
        due, ticket = self._due, record.ticket or ""
        launch = Launch(
            record.id, ticket, record.schedule, record.session, due, job, conversation, token
        )
        guards = run.schedule.guards
        if guards is not None and guards.daily_usd is not None and run.step is _JOB:
            left_usd = guards.daily_usd - self.budgets.spent_usd(run.lane)
            launch = replace(launch, budget_usd=left_usd, needs_price=guards.daily_runs is None)
        self._turn.orders.append(launch)

    def _token(self, record: Record) -> str:
        proof = hmac.digest(self._secret, str(record.id).encode(), "sha256")
        return f"{proof.hex()}-{record.id}"

    def holder_of(self, token: str) -> Run | None:
        """A token dies with its run."""
        run = self.runs.get(record_id(token) or 0)
        if run is None or not run.job.schedule_self or run.phase is not Phase.ACTIVE:
            return None
        given = token.encode(errors="replace")
        return run if hmac.compare_digest(given, self._token(run.record).encode()) else None

    def forget(self, run: Run) -> None:
        del self.runs[run.record.id]
        self._limiter.give_back(run.slots)

    def give_back(self, run: Run, limit: Limit) -> None:
        """One of its slots, if it holds it. It keeps the others."""
        if limit in run.slots:
            run.slots = tuple(held for held in run.slots if held is not limit)
            self._limiter.give_back((limit,))

    def on_started(self, report: Started) -> None:
        run, turn = self.runs[report.id], self._turn
        if self._limiter.catch_up.held:
            self.give_back(run, self._limiter.catch_up)
        late_ms = run.record.late_ms
        if late_ms is None:
            at_ms = turn.now_ms if self._clock_held else report.at_ms
            late_ms = at_ms - run.record.scheduled_ms
        record = replace(run.record, late_ms=late_ms, pid=report.pid, pid_ms=report.pid_ms)
        is_news = run.step is _JOB and not run.announced
        run.announced |= is_news
        run.record = turn.write(record, "run.started" if is_news else None)
        may_time_out = run.job.timeout_ms is not None or run.job.scope is not None
        if may_time_out and run.phase is Phase.ACTIVE and report.id not in self._alarms:
            self._set_timeout(run)

    def _set_timeout(self, run: Run) -> None:
        """`timeout` is for each attempt, and a scope's `until` for all of them."""
        timeout_ms, left_ms = run.job.timeout_ms, _time_left_ms(run)
        if left_ms is not None:
            timeout_ms = left_ms if timeout_ms is None else min(timeout_ms, left_ms)
        if timeout_ms is not None:
            self._set_alarm(run, timeout_ms / 1000)

    def on_output(self, report: Output) -> None:
        self._turn.events.append(("run.output", self.runs[report.id].record, report))

    def on_spent(self, report: Spent) -> None:
        self._charge(self.runs[report.id], report.usd)

    def _charge(self, run: Run, step_usd: float) -> None:
        """As it goes, so that a run which is lost still counts what it had spent."""
        usd = max(0.0, step_usd - run.charged_usd)
        run.charged_usd += usd
        self.budgets.charge_usd(run.lane, run.record.id, usd)
        cost_usd = round((run.record.cost_usd or 0) + usd, 9)
        run.record = self._turn.write(replace(run.record, cost_usd=cost_usd))

    def on_finished(self, report: Finished) -> None:
        run = self.runs[report.id]
        run.spent_ms += report.duration_ms or 0
        if run.schedule.guards is not None or run.job.prompt is not None:
            if (last := self._conclude_step(run, report)) is None:
                return
            report = last
        self._alarms.pop(report.id, None)
        if report.error_code == ABORTED:
            report = replace(report, error_code=run.aborted_for)
        run.result = report
        # Never after `indeterminate`: the attempt may have done its work.
        if report.state == "failed" and self._may_retry(run):
            self._advance(run, RunEvent.RETRYABLE)
        else:
            self._advance(run, RunEvent.FINISHED)

    def _may_retry(self, run: Run) -> bool:
        if run.attempts > run.schedule.rules.retries or self.stopping:
            return False
        guards, left_ms = run.schedule.guards, _time_left_ms(run)
        if guards is not None and self.budgets.is_out_of_money(run.lane, guards):
            return False
        return left_ms is None or left_ms > _wait_ms(run)

    def _conclude_step(self, run: Run, report: Finished) -> Finished | None:
        """The attempt's result, or None if it goes on or was no run after all."""
        step = run.step
        if checks.finds_nothing_to_do(step, report):
            self._alarms.pop(report.id, None)
            owner = run.record.owner  # so that it keeps the ticket of its output
            self.withdraw(run, "skipped", "precheck", "trigger.skipped", owner)
            return None
        if report.error_code == CONVERSATION_LOST and run.record.conversation != "restarted":
            self._conversations.forget(run.lane)
            run.record = self._turn.write(replace(run.record, conversation="restarted"))
            return self._go_on(run, step)
        self._note_agent(run, report)
        if report.state == "completed" and (then := checks.following(step, run.schedule.guards)):
            return self._go_on(run, then)
        run.step = min(step, _JOB)  # where another attempt would start
        return checks.blame(step, report)

    def _go_on(self, run: Run, step: Step) -> Finished | None:
        if run.phase is not Phase.ACTIVE:
            run.step = min(step, _JOB)
            return Finished(run.record.id, "failed", ABORTED, duration_ms=0)
        run.step = step
        self.launch(run)
        return None

    def _note_agent(self, run: Run, report: Finished) -> None:
        if report.cost_usd is not None:
            self._charge(run, report.cost_usd)
        record, run.charged_usd = run.record, 0.0
        if report.conversation is not None:
            known = self._conversations.get(run.lane, run.job)
            self._conversations.set(run.lane, run.job, report.conversation)
            how = record.conversation or ("continued" if known else "new")
            record = replace(record, conversation=how)
        if report.denials is not None:
            record = replace(record, denials=(record.denials or 0) + report.denials)
        if record is not run.record:
            run.record = self._turn.write(record)

    def withdraw(
        self, run: Run, disposition: str, reason: str | None, event: str, owner: str | None = None
    ) -> Record:
        """Its job never started, so it is no run after all."""
        self.forget(run)
        self.budgets.refund(run.lane, run.record.id)
        record = replace(
            run.record,
            disposition=disposition,
            reason=reason,
            state=None,
            owner=owner,
            late_ms=None,
        )
        return self._turn.write(record, event)

    def cancel(self, run: Run, reason: str) -> None:
        if run.phase is Phase.BACKOFF:
            run.result = Finished(run.record.id, "failed", reason, duration_ms=0)
        if run.phase is not Phase.CANCELLED:
            run.aborted_for = reason
        self._advance(run, RunEvent.CANCEL)

    def stop(self) -> None:
        self.stopping = True
        for run in list(self.runs.values()):
            self._advance(run, RunEvent.STOP)

    def fire_alarms(self) -> None:
        now_s = self._turn.monotonic_s
        if now_s < self.alarm_s:
            return
        for run_id in [run_id for run_id, at_s in self._alarms.items() if at_s <= now_s]:
            del self._alarms[run_id]
            self._advance(self.runs[run_id], RunEvent.ALARM)
        self.alarm_s = min(self._alarms.values(), default=math.inf)

    def _set_alarm(self, run: Run, after_s: float) -> None:
        at_s = self._alarms[run.record.id] = self._turn.monotonic_s + after_s
        self.alarm_s = min(self.alarm_s, at_s)

    def _advance(self, run: Run, event: RunEvent) -> None:
        phase = TRANSITIONS.get((run.phase, event))
        if phase is not None:
            run.phase = phase
            _ON_ENTRY[phase](self, run)

    def _retry(self, run: Run) -> None:
        run.attempts += 1
        run.record = self._turn.write(replace(run.record, attempts=run.attempts))
        self.launch(run)

    def _time_out(self, run: Run) -> None:
        run.aborted_for = "timeout"
        self._abort(run)

    def _abort(self, run: Run) -> None:
        self._turn.orders.append(Abort(run.record.id))

    def _back_off(self, run: Run) -> None:
        self._turn.events.append(("run.retrying", _with_result(run), None))
        run.waited_ms += _wait_ms(run)
        self._set_alarm(run, _wait_ms(run) / 1000)

    def _end(self, run: Run) -> None:
        self._alarms.pop(run.record.id, None)
        run.record = self._turn.end(_with_result(run))
        self.forget(run)


_ON_ENTRY = {
    Phase.ACTIVE: ActiveRuns._retry,
    Phase.TIMED_OUT: ActiveRuns._time_out,
    Phase.CANCELLED: ActiveRuns._abort,
    Phase.BACKOFF: ActiveRuns._back_off,
    Phase.ENDED: ActiveRuns._end,
}


def _time_left_ms(run: Run) -> int | None:
    scope = run.job.scope
    if scope is None or scope.until_ms is None:
        return None
    return scope.until_ms - run.spent_ms - run.waited_ms


def backoff_s(attempts: int) -> float:
    return min(FIRST_BACKOFF_S * 2.0 ** min(attempts - 1, 32), MAX_BACKOFF_S)


def _wait_ms(run: Run) -> int:
    """Before its next attempt."""
    asked_ms = run.result.retry_after_ms if run.result else None
    return max(int(backoff_s(run.attempts) * 1000), asked_ms or 0)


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
