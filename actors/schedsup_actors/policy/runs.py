"""The runs in progress, each a state machine: the checks, timeout and end of an attempt."""

import hmac
import math
from collections.abc import Callable, Mapping
from enum import IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import Guards, Schedule
from schedsup_actors.model.jobs import Agent, Job, Secret
from schedsup_actors.model.records import Record, RetryWait, record_id, with_output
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
from schedsup_actors.policy import checks, retries
from schedsup_actors.policy.authority import narrow
from schedsup_actors.policy.budgets import Budgets
from schedsup_actors.policy.checks import Step
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.graph import root_of
from schedsup_actors.policy.launches import Dates, RunDates, launch_order
from schedsup_actors.policy.limits import Limit, Limiter
from schedsup_actors.policy.turn import TurnBuilder

_JOB = Step.JOB


class Phase(IntEnum):
    ACTIVE = auto()  # a worker has it
    TIMED_OUT = auto()  # its processes are being ended; it may be tried again
    CANCELLED = auto()  # its processes are being ended, on request or for a stop


class Run(Struct, gc=False):
    record: Record
    schedule: Schedule  # as it was when the run was admitted
    job: Job  # the schedule's, or less
    lane: str
    slots: tuple[Limit, ...]  # it holds one of each
    dates: Dates
    phase: Phase = Phase.ACTIVE
    step: Step = _JOB
    announced: bool = False
    aborted_for: str | None = None
    spent_ms: int = 0  # in all attempts
    charged_usd: float = 0.0  # these two are for the step in progress
    charged_tokens: int = 0
    input: Secret | None = None
    answer: Secret | None = None

    @property
    def attempts(self) -> int:
        return self.record.attempts or 1


class ActiveRuns:
    def __init__(
        self,
        turn: TurnBuilder,
        limiter: Limiter,
        budgets: Budgets,
        conversations: Conversations,
        schedules: Mapping[str, Schedule],
        secret: bytes,
        *,
        clock_held: bool,
    ) -> None:
        self.runs: dict[int, Run] = {}
        self.backfilling: dict[str, Run] = {}  # by lane
        self.unstarted: dict[int, Run] = {}  # those that no worker has begun
        self.stopping = False
        self.alarm_s = math.inf  # no timeout is over before this
        self.requeue: Callable[[Record], None]  # given a run that waits for its next attempt
        self._schedules = schedules
        self.budgets = budgets
        self._conversations = conversations
        self._alarms: dict[int, float] = {}
        self._turn = turn
        self._limiter = limiter
        self.dates = RunDates()
        self._secret = secret
        self._clock_held = clock_held

    def start(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        run, lane = self._add(record, schedule, limits), limits[0].key
        if (guards := schedule.guards) is not None:
            # Charged to when it was due, or lateness would push a daily run out of its budget.
            due_ms = max(record.due_ms, self._turn.now_ms - schedule.rules.max_delay_ms)
            self.budgets.charge_run(lane, guards, record.id, due_ms)
            run.step = checks.first(guards)
        self.unstarted[record.id] = run
        self.launch(run)

    def add_launched(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        """A staged run, which a worker has had for a while."""
        self.unstarted[record.id] = self._add(record, schedule, limits)

    def resume(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        """Make the next attempt, under the schedule as it is now."""
        assert record.retry is not None
        resumed = replace(
            record,
            session=schedule.session_name,
            error_code=None,
            exit_code=None,
            attempts=(record.attempts or 1) + 1,
            retry=None,
            resumed_by=self._turn.owner,
        )
        run = self._add(self._turn.write(resumed), schedule, limits)
        run.input, prechecked = record.retry.input, not record.retry.in_precheck
        run.step = checks.first(schedule.guards, prechecked=prechecked, has_input=bool(run.input))
        run.announced = run.step is _JOB and record.late_ms is not None
        run.spent_ms = record.duration_ms or 0
        self.launch(run)

    def _add(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> Run:
        lane = limits[0].key
        job, root = schedule.job, root_of(schedule, self._schedules) if schedule.after else schedule
        if root.job.payload is not job.payload:
            job = replace(job, payload=root.job.payload)
        job = job if record.narrowed is None else narrow(job, record.narrowed)
        dates = self.dates.of(root, self._turn.cursors[root.name], record.scheduled_ms)
        run = self.runs[record.id] = Run(record, schedule, job, lane, limits, dates)
        if record.backfill is not None:
            self.backfilling[lane] = run
        self._limiter.take(limits)
        return run

    def launch(self, run: Run) -> None:
        record, job, conversation, token = run.record, run.job, None, None
        if run.input is not None:
            job = checks.with_input(job, run.input)
        if run.step is not _JOB:
            job = checks.job_for(run.step, job, run.schedule.guards)
        elif job.continues or job.schedule_self:
            conversation = self._conversations.begin(run.lane, job)
            token = Secret(self._token(record)) if job.schedule_self else None
        if job.prompt is not None and not record.private:
            run.record = self._turn.write(replace(record, private=True))
        if "indeterminate" in run.schedule.rules.retry_on:
            self._plan_for_loss(run)
        guards = run.schedule.guards
        has_steps = guards is not None and any((guards.precheck, guards.input, guards.verify))
        launch = launch_order(record, job, run.dates, self._turn.not_before_ms, has_steps=has_steps)
        in_worktree = checks.is_in_worktree(run.step, run.job)
        if conversation or token or in_worktree:
            lane = run.lane if in_worktree else None
            launch = replace(launch, conversation=conversation, token=token, worktree_lane=lane)
        if type(run.job.runner) is Agent and run.step in (Step.INPUT, _JOB):
            root = root_of(run.schedule, self._schedules)
            launch = replace(launch, timezone=None if root.zone_is_hosts else root.timezone)
        self._turn.orders.append(launch if guards is None else self._guarded(launch, run, guards))

    def _guarded(self, launch: Launch, run: Run, guards: Guards) -> Launch:
        if run.step is Step.INPUT:
            return checks.gathering(launch, guards)
        if run.step is _JOB:
            return self.budgets.bound(launch, run.lane, guards, run.record.cost_usd or 0)
        return launch

    def _plan_for_loss(self, run: Run) -> None:
        """On the record, since whoever finds it may not have the schedule yet."""
        wait_ms = self._wait_ms(run, Finished(run.record.id, "indeterminate"))
        plan = None if wait_ms is None else _next_attempt(run, wait_ms)
        run.record = self._turn.write(replace(run.record, if_lost=plan))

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
        self.unstarted.pop(run.record.id, None)
        if run.record.backfill is not None:
            del self.backfilling[run.lane]
        self._limiter.give_back(run.slots)

    def give_back(self, run: Run, limit: Limit) -> None:
        """One of its slots, if it holds it. It keeps the others."""
        if limit in run.slots:
            run.slots = tuple(held for held in run.slots if held is not limit)
            self._limiter.give_back((limit,))

    def on_started(self, report: Started) -> None:
        run, turn = self.runs[report.id], self._turn
        self.unstarted.pop(report.id, None)
        if self._limiter.catch_up.held:
            self.give_back(run, self._limiter.catch_up)
        late_ms = run.record.late_ms
        if late_ms is None:
            at_ms = turn.now_ms if self._clock_held else report.at_ms
            late_ms = at_ms - run.record.due_ms
        record = replace(run.record, late_ms=late_ms, pid=report.pid, pid_ms=report.pid_ms)
        if report.branch is not None:
            record = replace(record, branch=report.branch)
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
        self._charge(self.runs[report.id], report.usd, report.tokens)

    def _charge(self, run: Run, step_usd: float | None, step_tokens: int | None) -> None:
        """As it goes, so that a run which is lost still counts what it had spent."""
        record = run.record
        if step_usd is not None:
            usd = max(0.0, step_usd - run.charged_usd)
            run.charged_usd += usd
            self.budgets.charge_usd(run.lane, record.id, usd)
            record = replace(record, cost_usd=round((record.cost_usd or 0) + usd, 9))
        if step_tokens is not None:
            tokens = max(0, step_tokens - run.charged_tokens)
            run.charged_tokens += tokens
            record = replace(record, tokens=(record.tokens or 0) + tokens)
        if record is not run.record:
            run.record = self._turn.write(record)

    def on_finished(self, report: Finished) -> None:
        run = self.runs[report.id]
        run.spent_ms += report.duration_ms or 0
        run.record = with_output(run.record, report.kept_bytes, report.lost_bytes)
        if run.schedule.guards is not None or run.job.prompt is not None:
            if (last := self._conclude_step(run, report)) is None:
                return
            report = last
        self._alarms.pop(report.id, None)
        if report.error_code == ABORTED:
            report = replace(report, error_code=run.aborted_for)
        ended = replace(
            run.record,
            state=report.state,
            error_code=report.error_code,
            exit_code=report.exit_code,
            duration_ms=None if report.duration_ms is None else run.spent_ms,
            if_lost=None,
        )
        self.forget(run)
        if run.answer is not None:
            self._turn.answers[report.id] = run.answer
        if not run.schedule.rules.retries or (wait_ms := self._wait_ms(run, report)) is None:
            self._turn.end(ended)
        elif reason := self.why_outdated(run):
            self._turn.end(replace(ended, reason=reason))
        else:
            ended = replace(ended, duration_ms=run.spent_ms or ended.duration_ms)
            record = retries.waiting(ended, _next_attempt(run, wait_ms), self._turn.now_ms)
            self._turn.events.append(("run.retrying", replace(ended, retry=record.retry), None))
            self.requeue(self._turn.write(record))

    def _wait_ms(self, run: Run, result: Finished) -> int | None:
        """Before its next attempt, if it is to have one."""
        rules, guards = run.schedule.rules, run.schedule.guards
        if run.attempts > rules.retries or not retries.is_retried(rules, result):
            return None
        if run.aborted_for == "cancelled":
            return None
        if guards is not None and self.budgets.is_out_of_money(run.lane, guards):
            return None
        if guards and guards.max_usd is not None and (run.record.cost_usd or 0) >= guards.max_usd:
            return None
        wait_ms = retries.delay_ms(rules.retry_delays_ms, run.attempts)
        wait_ms, left_ms = max(wait_ms, result.retry_after_ms or 0), _time_left_ms(run)
        return wait_ms if left_ms is None or left_ms > wait_ms else None

    def why_outdated(self, run: Run) -> str | None:
        """An edit since its admission does to it, if it must wait, what it does to the rest."""
        if (current := self._schedules.get(run.record.schedule)) is None:
            return "removed"
        if not self._turn.cursors[current.name].active:
            return "disabled"
        return "rescheduled" if retries.is_overtaken(run.schedule, current) else None

    def _conclude_step(self, run: Run, report: Finished) -> Finished | None:
        """The attempt's result, or None if it goes on or was no run after all."""
        step = run.step
        if report.branch_removed:
            run.record = self._turn.write(replace(run.record, branch=None))
        if checks.finds_nothing_to_do(step, report):
            self._alarms.pop(report.id, None)
            owner = run.record.owner  # so that it keeps the ticket of its output
            self.withdraw(run, "skipped", "precheck", "trigger.skipped", owner)
            return None
        if report.error_code == CONVERSATION_LOST and run.record.conversation != "restarted":
            self._conversations.forget(run.lane)
            run.record = self._turn.write(replace(run.record, conversation="restarted"))
            return self._go_on(run, step)
        run.input, run.answer = report.input or run.input, report.answer or run.answer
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
        self._charge(run, report.cost_usd, report.tokens)
        record, run.charged_usd, run.charged_tokens = run.record, 0.0, 0
        if report.conversation is not None:
            known = self._conversations.get(run.lane, run.job)
            if run.record.schedule in self._turn.cursors:  # a deleted stored entry has none
                self._conversations.set(run.lane, run.job, report.conversation)
            how = record.conversation or ("continued" if known else "new")
            record = replace(record, conversation=how)
        if report.answer_at is not None:
            record = replace(record, answer_at=report.answer_at)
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
            if_lost=None,
        )
        return self._turn.write(record, event)

    def cancel(self, run: Run, reason: str) -> None:
        if run.phase is not Phase.CANCELLED:
            run.phase, run.aborted_for = Phase.CANCELLED, reason
            self._turn.orders.append(Abort(run.record.id))
        if reason == "cancelled" and run.record.if_lost is not None:
            run.aborted_for = reason
            run.record = self._turn.write(replace(run.record, if_lost=None))

    def fire_alarms(self) -> None:
        now_s = self._turn.monotonic_s
        if now_s < self.alarm_s:
            return
        for run_id in [run_id for run_id, at_s in self._alarms.items() if at_s <= now_s]:
            del self._alarms[run_id]
            if (run := self.runs[run_id]).phase is Phase.ACTIVE:
                run.phase, run.aborted_for = Phase.TIMED_OUT, "timeout"
                self._turn.orders.append(Abort(run_id))
        self.alarm_s = min(self._alarms.values(), default=math.inf)

    def _set_alarm(self, run: Run, after_s: float) -> None:
        at_s = self._alarms[run.record.id] = self._turn.monotonic_s + after_s
        self.alarm_s = min(self.alarm_s, at_s)


def _next_attempt(run: Run, wait_ms: int) -> RetryWait:
    return RetryWait(0, wait_ms, run.lane, "indeterminate", run.step is Step.PRECHECK, run.input)


def _time_left_ms(run: Run) -> int | None:
    scope = run.job.scope
    if scope is None or scope.until_ms is None:
        return None
    return scope.until_ms - run.spent_ms - run.record.waited_ms
