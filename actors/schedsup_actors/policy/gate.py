"""Admission as a state machine: messages and the time go in, a turn's effects come out."""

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
    Define,
    Due,
    Identify,
    Instruction,
    Keep,
    Release,
    Reports,
    Reset,
    StartTimers,
    Stop,
    Trigger,
    Warm,
)
from schedsup_actors.model.records import Item, Record, Snapshot, orphaned
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.model.wire import Finished, Output, Returned, Spent, Started
from schedsup_actors.policy import handover
from schedsup_actors.policy.alert_rules import AlertRules
from schedsup_actors.policy.budgets import Budgets
from schedsup_actors.policy.clock_readings import ClockReadings, stored_readings
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.lanes import Lanes
from schedsup_actors.policy.ledger import Ledger, Turn
from schedsup_actors.policy.pacer import Pacer
from schedsup_actors.policy.roster import Roster
from schedsup_actors.policy.running import Running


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
        self.ledger = Ledger(snapshot, owner)
        budgets = Budgets(self.ledger)
        budgets.load(snapshot.items)
        self._conversations = Conversations(self.ledger)
        self._conversations.load(snapshot.items)
        self.running = Running(
            self.ledger, budgets, self._conversations, secret, clock_held=run_mode.clock_held
        )
        self.lanes = Lanes(self.ledger, self.running, self._schedules, limits)
        self.lanes.only = None if run_mode.timers else set()
        self.roster = Roster(self.ledger, self.lanes, self._schedules, run_mode)
        self._alert_rules = AlertRules(self.ledger, self.roster, self._schedules)
        self.pacer = Pacer(
            self.ledger, self.running, self.lanes, self.roster, self._schedules, run_mode.source
        )
        self._expired_ms = expired_ms  # history from before then is past its age
        self._readings = stored_readings(snapshot.items)
        self._run_mode = run_mode
        self._on_report: dict[type, Callable[[Any], None]] = {
            Started: self.running.on_started,
            Output: self.running.on_output,
            Spent: self.running.on_spent,
            Finished: self.running.on_finished,
            Returned: self.lanes.on_returned,
        }

    def set_time(self, now_ms: int, monotonic_s: float) -> None:
        self.ledger.now_ms, self.ledger.monotonic_s = now_ms, monotonic_s

    def advance(self) -> None:
        """Do one slice of what has become possible."""
        self.running.ring()
        self.roster.watch_clock()
        self._alert_rules.follow()  # a pause comes before the schedule's next start
        self.pacer.advance()

    def take(self) -> Turn:
        self._alert_rules.follow()
        return self.ledger.take()

    def recover(self, open_records: Iterable[Record], schedules: Collection[Schedule]) -> None:
        """Start from what an earlier engine left. Its processes must be gone by now."""
        is_new = self._readings is None
        absent = self.ledger.cursors.keys() - {schedule.name for schedule in schedules}
        self._take_up(open_records, schedules, absent, boot=self._run_mode.boot, at_start=True)
        if is_new:
            self.ledger.keep(ClockReadings(self.ledger.now_ms, self.ledger.now_ms).as_item())

    def _adopt(self, request: Adopt) -> None:
        snapshot, schedules = request.snapshot, request.schedules
        lanes = {schedule.lane for schedule in schedules} - self.running.lanes
        self.ledger.cursors.update(snapshot.cursors)
        self.running.budgets.load(snapshot.items, lanes)
        self._conversations.load(snapshot.items, lanes - request.held_lanes)
        boot = request.boot
        self._take_up(snapshot.open_records, schedules, request.absent, boot=boot, at_start=boot)
        self.ledger.orders.append(Warm([s.job for s in schedules if s.enabled]))

    def without(self, lost: Collection[str], turn: Turn) -> Turn:
        return handover.without(lost, turn, self.roster, self.running)

    def _take_up(
        self,
        open_records: Iterable[Record],
        schedules: Collection[Schedule],
        absent: Collection[str],
        *,
        boot: bool,
        at_start: bool,
    ) -> None:
        seen_ms = self._readings.latest_ms if at_start and self._readings else None
        for record in open_records:
            if record.state == "running":
                self.ledger.end(orphaned(record))
            else:
                self.roster.hold(record)
        self.roster.define(schedules, boot=boot, seen_ms=seen_ms)
        self.roster.note_absences(absent, self._expired_ms(), seen_ms)

    def on_due(self, message: Due) -> None:
        if self._run_mode.timers:
            self.pacer.undecided.extend(message.arms)

    def on_reports(self, message: Reports) -> None:
        handlers = self._on_report
        for report in message.reports:
            handlers[type(report)](report)

    def on_request(self, request: Instruction) -> object:
        """Raises RequestError, having changed nothing."""
        match request:
            case Trigger(name, narrowed, receipt):
                record = self._trigger(name, narrowed)
                self._keep([replace(receipt, body=msgpack.encode(record))] if receipt else ())
                return record
            case Identify(token):
                return self._identify(token.text)
            case Cancel(record_id):
                return self._cancel(record_id)
            case Stop(runs):
                return self._stop(cancel=runs == "cancel")
            case Release():
                self._alert_rules.follow()
                return handover.release(request, self.roster, self.running)
        self._apply(request)
        return None

    def _apply(self, edit: Define | Adopt | Keep | Reset | StartTimers) -> None:
        match edit:
            case Define():
                self._define(edit)
            case Adopt():
                self._adopt(edit)
            case Keep(items):
                self._keep(items)
            case Reset(name):
                self._reset(name)
            case StartTimers():
                self._start_timers()

    def _define(self, edit: Define) -> None:
        self.roster.forget_removed(self._expired_ms())
        for name in edit.removed:
            if name in self._schedules and self._schedules[name].origin == "resource":
                self._conversations.forget("/" + name)  # its ID may be given to somebody else
            self.roster.remove(name)
        self.roster.leaving.difference_update(schedule.name for schedule in edit.schedules)
        self.roster.define(edit.schedules, boot=False)
        for schedule in edit.schedules if edit.paused is not None else ():
            self.roster.pause(schedule, bool(edit.paused))
        self._keep(edit.items)
        self.ledger.orders.append(Warm([s.job for s in edit.schedules if s.enabled]))

    def _keep(self, items: Iterable[Item]) -> None:
        for item in items:
            self.ledger.keep(item)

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
            self.lanes.only = None
            self.lanes.ready.extend(self.lanes.queues.lines)
            for name in self._schedules:
                self.roster.wake(name)

    def _identify(self, token: str) -> Schedule:
        if (run := self.running.holder_of(token)) is None:
            raise RequestError("the run token is wrong, or its run has ended", code="unauthorized")
        return replace(run.schedule, job=run.job)

    def _trigger(self, name: str, narrowed: Narrowing | None) -> Record:
        schedule = self._defined(name)
        self._check_not_stopping()
        if not self.ledger.cursors[name].active:
            raise RequestError(f"{name!r} is disabled: enable it first", code="schedule_disabled")
        if self.lanes.only is not None:
            self.lanes.only.add(schedule.lane)
            self.lanes.ready.append(schedule.lane)
        self.lanes.release(len(self.lanes.ready))
        return self.lanes.admit(schedule, self.ledger.now_ms, "manual", narrowed=narrowed)

    def _reset(self, name: str) -> None:
        self._defined(name)
        cursor, now_ms = self.ledger.cursors[name], self.ledger.now_ms
        extra_ms = cursor.extra_ms and min(cursor.extra_ms, now_ms)
        self.ledger.move(replace(cursor, floor_ms=min(cursor.floor_ms, now_ms), extra_ms=extra_ms))
        self.roster.wake(name)

    def _cancel(self, record_id: int) -> Record:
        if (run := self.running.runs.get(record_id)) is not None:
            self.running.cancel(run, "cancelled")
            return run.record
        if (record := self.roster.take_one_waiting(record_id)) is not None:
            return self.ledger.skip(record, "cancelled")
        raise RequestError("that run has already ended", code="run_ended")

    def _stop(self, *, cancel: bool) -> list[Record]:
        self.running.stop()
        runs = list(self.running.runs.values())
        for run in runs if cancel else ():
            self.running.cancel(run, "shutdown")
        return [run.record for run in runs]
