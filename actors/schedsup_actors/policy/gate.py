"""The gate: the state machine that decides what runs. It does no I/O and reads no clock.

A scheduler must never start an occurrence twice, and never lose one, wherever it crashes. So
deciding is kept apart from acting. The admission actor tells the gate the time, and what has
happened: plans that are due, workers' reports, users' requests. The gate changes only its own
memory, and `take` returns a `Turn`: a batch of writes, and the launches, log events and requests
for new plans that follow from them. The actor commits the batch, and only then does the rest.
Nothing is seen that is not on disk, and any history can be replayed with a made-up clock.

One occurrence passes through the parts in this order:

    planning         works out a schedule's next `Plan`, which the clock holds until it is due
    due_queue        takes the due plans a slice at a time, and drops those that an edit outdated
    staging          launches a burst's simple runs, and gives them to the rest once it is over
    dispatcher       starts, queues or drops each `Occurrence`; a manual run enters here
    backfills        keeps a manual run's past occurrences in one record, which waits last
    limits, queues   hold it until its lane and each of its other limits has a slot
    runs             follows its run through checks and timeouts to the end of an attempt
    retries          puts a run that gets another attempt back in its queue, for a while
    steps            gives the steps after it their occurrences, once it is over
    deadlines        notices a run that is slow, one that is overdue, and the end of a disable
    alert_rules      turns what became of it into alerts and pauses
    digests          makes one alert of a flood of them

A lane is what runs exclude one another in: a session, or a schedule's own copy of one. Edits go
through `schedule_table`, by the rules in `edits`. Every part writes to the one `TurnBuilder`.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.model.jobs import Narrowing
from schedsup_actors.model.messages import (
    Adopt,
    Cancel,
    CloseDigest,
    Define,
    Due,
    Identify,
    Instruction,
    Keep,
    Occurrence,
    Past,
    Recover,
    Release,
    Reports,
    Reset,
    ResetConversation,
    StartTimers,
    Stop,
    Trigger,
    Unload,
    Warm,
)
from schedsup_actors.model.records import CONVERSATION, STAGE_LOG, Item, Record, Snapshot
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.model.wire import Finished, Output, Returned, Spent, Started
from schedsup_actors.policy import edits, handover
from schedsup_actors.policy.alert_rules import AlertRules
from schedsup_actors.policy.backfills import MAX_BACKFILL, too_many
from schedsup_actors.policy.budgets import Budgets
from schedsup_actors.policy.clock_readings import ClockReadings, stored_readings
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.deadlines import Deadlines
from schedsup_actors.policy.digests import Digests
from schedsup_actors.policy.dispatcher import Dispatcher
from schedsup_actors.policy.due_queue import DueQueue
from schedsup_actors.policy.limits import Limiter
from schedsup_actors.policy.retries import after_loss
from schedsup_actors.policy.runs import ActiveRuns, Run
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.staging import Staging, settle_left
from schedsup_actors.policy.steps import Steps
from schedsup_actors.policy.survivors import Survivors
from schedsup_actors.policy.turn import Turn, TurnBuilder
from schedsup_actors.policy.unloading import unload


class Gate:
    def __init__(
        self,
        snapshot: Snapshot,
        owner: str,
        limits: Limits,
        run_mode: RunMode,
        expired_ms: Callable[[], int],
        secret: bytes = b"",
    ) -> None:
        self._schedules: dict[str, Schedule] = {}
        self.turn = TurnBuilder(snapshot, owner)
        budgets = Budgets(self.turn)
        budgets.load(snapshot.items)
        self._conversations = Conversations(self.turn)
        self._conversations.load(snapshot.items)
        turn, schedules, source = self.turn, self._schedules, run_mode.source
        self.limiter = limiter = Limiter(limits)
        self.running = running = ActiveRuns(
            turn,
            limiter,
            budgets,
            self._conversations,
            schedules,
            secret,
            clock_held=run_mode.clock_held,
        )
        self._dispatcher = dispatcher = Dispatcher(turn, running, limiter, schedules, source)
        dispatcher.only = None if run_mode.timers else set()
        self.table = ScheduleTable(turn, dispatcher, limiter, schedules, run_mode)
        self.survivors = Survivors(turn, limiter, self.table, schedules)
        running.requeue = self.table.requeue
        self._is_replica = snapshot.slot is not None
        self._steps = steps = Steps(
            turn, self.table, dispatcher, schedules, is_replica=self._is_replica
        )
        steps.load(snapshot.items)
        self._digests = Digests(limits.history_age_ms)
        self.deadlines = Deadlines(turn, self.table, schedules, has_timers=run_mode.timers)
        self.table.on_defined = self.deadlines.on_defined
        self._alert_rules = AlertRules(
            turn, self.table, steps, schedules, self._digests.absorbs, self.deadlines
        )
        self._staging = Staging(turn, running, limiter, self.table, dispatcher.queues, source)
        dispatcher.settle = self._staging.settle
        self.due = DueQueue(
            *(turn, running, dispatcher, self.table, limiter.total, self._staging),
            *(schedules, source),
            # A replica's commits are fenced by the schedules of their records.
            may_stage=not (self._is_replica or run_mode.clock_held),
        )
        self._left = snapshot.staged, [i.key for i in snapshot.items if i.kind == STAGE_LOG]
        self._expired_ms = expired_ms  # history from before then is past its age
        self._readings = stored_readings(snapshot.items)
        self._run_mode = run_mode
        self._on_report: dict[type, Callable[[Any], None]] = {
            Started: self.running.on_started,
            Output: self.running.on_output,
            Spent: self.running.on_spent,
            Finished: self.running.on_finished,
            Returned: dispatcher.on_returned,
        }

    def set_time(self, now_ms: int, monotonic_s: float) -> None:
        self.turn.now_ms, self.turn.monotonic_s = now_ms, monotonic_s

    def advance(self) -> None:
        """Do one slice of what has become possible."""
        self.running.fire_alarms()
        self.table.watch_clock()
        self._follow()  # a pause comes before the schedule's next start
        self.deadlines.advance(self.running.runs)
        self.due.advance()

    def _follow(self) -> None:
        """Draw the consequences of the turn's events. Each of the two may add more."""
        self._steps.follow()
        self._alert_rules.follow()
        while self._steps.follow():
            self._alert_rules.follow()

    def take(self) -> Turn:
        self._follow()
        self._steps.end_turn()
        self._staging.end_turn()
        self._keep(self._digests.take())
        if stored := self.table.stored:
            names = (record.schedule for record in self.turn.records.values())
            self.table.may_be_idle.update((name, None) for name in names if name in stored)
        return self.turn.take()

    def lacks_cursors(self, edit: Define) -> list[str]:
        """The names whose cursors the journal may have. Those of stored entries are not kept."""
        return [s.name for s in edit.schedules if s.name not in self.turn.cursors]

    def recover(self, open_records: Collection[Record], schedules: Collection[Schedule]) -> None:
        """Start from what an earlier engine left. Its processes must be gone by now."""
        is_new = self._readings is None
        absent = {name for name, cursor in self.turn.cursors.items() if cursor.origin != "stored"}
        absent -= {schedule.name for schedule in schedules}
        (staged, logs), self._left = self._left, ((), [])
        self._keep(Item(STAGE_LOG, key, None) for key in ([] if self._is_replica else logs))
        open_records = [*open_records, *settle_left(staged, self.turn)]
        self._restore(open_records, schedules, absent, boot=self._run_mode.boot, at_start=True)
        if is_new:
            self.turn.put_item(ClockReadings(self.turn.now_ms, self.turn.now_ms).as_item())

    def _adopt(self, request: Adopt) -> None:
        snapshot, schedules = request.snapshot, request.schedules
        lanes = {s.lane for s in schedules if not self.limiter.if_held(s.lane)}
        self.turn.cursors.update(snapshot.cursors)
        self.running.budgets.load(snapshot.items, lanes)
        self._conversations.load(snapshot.items, lanes - request.held_lanes)
        self._steps.load(snapshot.items, snapshot.cursors)
        boot = request.boot
        open_records = [*snapshot.open_records, *settle_left(snapshot.staged, self.turn)]
        self._restore(open_records, schedules, request.absent, boot=boot, at_start=boot)
        self.turn.orders.append(Warm([s.job for s in schedules if s.enabled]))

    def without(self, lost: Collection[str], turn: Turn) -> Turn:
        turn = handover.without(lost, turn, self.table, self.running)
        self._steps.forget(lost)
        items = self._digests.without(lost, turn.batch.items)
        return replace(turn, batch=replace(turn.batch, items=items))

    def _restore(
        self,
        open_records: Collection[Record],
        schedules: Collection[Schedule],
        absent: Collection[str],
        *,
        boot: bool,
        at_start: bool,
    ) -> None:
        seen_ms = self._readings.latest_ms if at_start and self._readings else None
        for record in open_records:
            if not record.in_attempt:
                self.table.hold(record)
            elif (left := after_loss(record, self.turn.now_ms)).is_open:
                self.table.hold(self.turn.write(left, "run.retrying"))
            else:
                self.turn.end(left)
        self.deadlines.on_restored(schedules, open_records)
        self.table.define(schedules, boot=boot, seen_ms=seen_ms)
        self.table.note_absences(absent, self._expired_ms(), seen_ms)

    def on_due(self, message: Due) -> None:
        if self._run_mode.timers:
            self.due.add(message.plans)

    def on_reports(self, message: Reports) -> None:
        handlers = self._on_report
        for report in self._staging.others(message.reports):
            handlers[type(report)](report)

    def unstarted_runs(self, edit: Define) -> list[Run]:
        """Of the definitions that an edit has replaced. Its answer waits for them to start."""
        if not (unstarted := self.running.unstarted):
            return []
        names = {*edit.removed, *(schedule.name for schedule in edit.schedules)}
        return [run for run in unstarted.values() if run.record.schedule in names]

    def on_request(self, request: Instruction) -> object:
        """Raises RequestError, having changed nothing."""
        match request:
            case Trigger(name, narrowed, receipt, past, only):
                record = self._trigger(name, narrowed, past, only)
                self._keep([replace(receipt, body=msgpack.encode(record))] if receipt else ())
                return record
            case Identify(token):
                return self._identify(token.text)
            case Cancel(record_id, name):
                return (name and self._cancel_backfills(name)) or self._cancel(record_id)
            case Stop(runs):
                return self._stop(cancel=runs == "cancel")
            case Release():
                self._follow()
                released = handover.release(request, self.table, self.running)
                self._steps.forget(set(released))
                return released
            case Unload():
                return self._unload(request)
            case ResetConversation(lane):
                self._conversations.reset(lane)
            case _:
                self._apply(request)
        return None

    def _unload(self, request: Unload) -> list[str]:
        self._follow()
        self.running.budgets.forget_idle_lanes()
        conversations, has_run = self._conversations, self._staging.with_any_run()
        names = unload(request, self._schedules, self.table, has_run, conversations, self.turn)
        if self._is_replica:  # it reads them again with each adoption
            conversations.unload("/" + name for name in names)
        return names

    def _apply(
        self, edit: Define | Adopt | Recover | Keep | CloseDigest | Reset | StartTimers
    ) -> None:
        match edit:
            case Define():
                self._define(edit)
            case Adopt():
                self._adopt(edit)
            case Keep(items, dues):
                self._keep(items)
                self.turn.dues += dues
                self.table.keep_loaded(due.name for due in dues)
            case Recover(ids):
                self.survivors.recover(ids)
            case CloseDigest(key):
                self._digests.close(key)
            case Reset(name):
                self._reset(name)
            case StartTimers():
                self._start_timers()

    def _define(self, edit: Define) -> None:
        self.table.forget_removed(self._expired_ms())
        for name in edit.removed:
            if name in edit.absent:
                self.table.withdraw(name)
                continue
            if name in self._schedules and self._schedules[name].origin in ("resource", "stored"):
                self._conversations.forget("/" + name)  # its ID may be given to somebody else
            self.table.remove(name)
        self.table.draining.difference_update(schedule.name for schedule in edit.schedules)
        self.table.define(edit.schedules, boot=False)
        for schedule in edit.schedules if edit.paused is not None else ():
            self.table.pause(schedule, bool(edit.paused), edit.disable)
        self._keep(edit.items)
        self._conversations.unload(item.key for item in edit.items if item.kind == CONVERSATION)
        self.turn.definitions.update((row.name, row) for row in edit.definitions)
        self.turn.orders.append(Warm([s.job for s in edit.schedules if s.enabled]))

    def _keep(self, items: Iterable[Item]) -> None:
        for item in items:
            self.turn.put_item(item)

    def _defined(self, name: str) -> Schedule:
        if name not in self._schedules:
            raise unknown_schedule(name)
        return self._schedules[name]

    def _check_not_stopping(self) -> None:
        if self.running.stopping:
            raise RequestError("the scheduler is stopping, and starts nothing new", code="stopping")

    def _start_timers(self) -> None:
        self._check_not_stopping()
        if not self._run_mode.timers:
            self._run_mode = replace(self._run_mode, timers=True)
            self._dispatcher.allow_all_lanes()
            self.deadlines.has_timers = True
            for name in self._schedules:
                self.table.replan(name)

    def _identify(self, token: str) -> Schedule:
        if (run := self.running.holder_of(token)) is None:
            raise RequestError("the run token is wrong, or its run has ended", code="unauthorized")
        return replace(run.schedule, job=run.job)

    def _trigger(
        self, name: str, narrowed: Narrowing | None, past: Past | None, only: bool
    ) -> Record:
        schedule = self._defined(name)
        self._check_not_stopping()
        if not self.turn.cursors[name].active:
            raise RequestError(f"{name!r} is disabled: enable it first", code="schedule_disabled")
        occurrence = Occurrence(schedule, self.turn.now_ms, "manual", narrowed=narrowed, only=only)
        if past is not None:
            if (waiting := self._dispatcher.queues.backfilling[name] + past.count) > MAX_BACKFILL:
                raise too_many(name, waiting)
            count = past.count if past.count > 1 else None
            occurrence = replace(
                occurrence,
                instant_ms=past.first_ms,
                cause="backfill",
                count=count,
                backfill=past.backfill,
            )
        self._dispatcher.allow_lane(schedule.lane)
        self._dispatcher.start_waiting(len(self.limiter.total.waiting))
        return self._dispatcher.admit(occurrence)

    def _reset(self, name: str) -> None:
        self._staging.settle(self._defined(name))
        self.turn.move_cursor(edits.reset(self.turn.cursors[name], self.turn.now_ms))
        self.table.replan(name)

    def _cancel(self, record_id: int) -> Record:
        if (run := self.running.runs.get(record_id)) is not None:
            self.running.cancel(run, "cancelled")
            return run.record
        if (record := self.table.take_one_waiting(record_id)) is not None:
            return self.turn.skip(record, "cancelled")
        raise RequestError("that run has already ended", code="run_ended")

    def _cancel_backfills(self, name: str) -> Record | None:
        """Answers with the run that is ended, or else with the first that is dropped."""
        dropped = [self.turn.skip(r, "cancelled") for r in self.table.take_backfills(name)]
        for run in self.running.backfilling.values():
            if run.record.schedule == name:
                self.running.cancel(run, "cancelled")
                return run.record
        return dropped[0] if dropped else None

    def _stop(self, *, cancel: bool) -> list[Record]:
        self.running.stopping = True
        self._staging.settle_all()
        runs = list(self.running.runs.values())
        for run in runs if cancel else ():
            self.running.cancel(run, "shutdown")
        return [run.record for run in runs]
