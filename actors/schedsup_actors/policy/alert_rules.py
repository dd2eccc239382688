"""Alert rules: from a turn's events to failure streaks, pauses, and alerts for the outbox.

An alert is committed with the record that it tells of, so a crash loses neither without the other.
"""

from collections.abc import Callable, Mapping
from typing import Literal, get_args

from msgspec import Struct, msgpack
from msgspec.structs import replace

from schedsup_actors.model.definitions import Alerts, Disable, Schedule, Topic
from schedsup_actors.model.jobs import Agent, Secret
from schedsup_actors.model.records import DELIVERY, UPSTREAM, Delivery, Fate, Item, Record
from schedsup_actors.model.wire import AUTH_FAILED
from schedsup_actors.policy.deadlines import Deadlines
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.steps import Steps
from schedsup_actors.policy.turn import TurnBuilder

OUTBOX = "outbox"

SILENT = "[SILENT]"  # the answer of an agent that has no news

# These are sent whatever `notify_on` says.
Always = Literal["paused", "clock", "stale", "slow", "answer"]
Ping = Literal["start", "success", "fail"]

_NO_ALERTS = Alerts()
_OVERDUE: dict[str, Always] = {"schedule.stale": "stale", "run.slow": "slow"}
_FAILURES = ("failure", "indeterminate")
_TOPICS: dict[str | None, Topic] = {
    "completed": "success",
    "failed": "failure",
    "indeterminate": "indeterminate",
}


class Digest(Struct, frozen=True):
    """What an alert stands for, if it is many of one topic."""

    count: int
    names: tuple[str, ...]  # of the first few schedules
    last_ms: int


class Alert(Struct, frozen=True):
    """One thing to tell one URL."""

    key: str  # sorts by age
    url: Secret
    event: Topic | Ping | Always
    is_ping: bool
    record: Record
    with_output: bool
    made_ms: int
    attempts: int = 0
    retry_ms: int = 0
    digest: Digest | None = None  # then `record` is that of the first
    description: str | None = None  # its schedule's
    skipped: tuple[str, ...] = ()  # the steps that do not run because of it
    logged_out: str | None = None  # the CLI whose login has failed
    answer: Secret | None = None

    def as_item(self) -> Item:
        return Item(OUTBOX, self.key, msgpack.encode(self))

    @property
    def kind(self) -> Literal["notify", "ping"]:
        return "ping" if self.is_ping else "notify"

    @property
    def topic(self) -> str:
        return "digest" if self.digest else self.event

    def delivery(self, fate: Fate, error: str | None, expires_ms: int) -> Item:
        """What its record's history says of it."""
        body = msgpack.encode(Delivery(self.kind, self.topic, fate, self.attempts, error))
        key = f"{self.record.id} {self.key}{' digest' if self.digest else ''}"
        return Item(DELIVERY, key, body, expires_ms)


def failures_after(failures: int, record: Record) -> int:
    """A run that somebody stopped says nothing about the job."""
    if record.state == "completed":
        return 0
    return failures if record.error_code in ("cancelled", "shutdown") else failures + 1


def topic_of_end(record: Record, failures_before: int, alerts: Alerts) -> Topic:
    recovered = record.state == "completed" and failures_before > 0
    return "recovery" if recovered and "recovery" in alerts.on else _TOPICS[record.state]


def may_be_digested(event: Topic | Always, alerts: Alerts) -> bool:
    """Whoever asks for successes or answers wants each one. A recovery stands in for one."""
    if event == "recovery":
        return "success" not in alerts.on
    return event not in ("success", "answer")


class AlertRules:
    def __init__(
        self,
        turn: TurnBuilder,
        table: ScheduleTable,
        steps: Steps,
        schedules: Mapping[str, Schedule],
        digested: Callable[[Alert, float], bool],
        deadlines: Deadlines,
    ) -> None:
        self._deadlines = deadlines
        self._digested = digested
        self._turn = turn
        self._table = table
        self._steps = steps
        self._schedules = schedules
        self._posted = 0

    def follow(self) -> None:
        turn, schedules = self._turn, self._schedules
        while self._table.newly_held_back:
            self._on_held_back(self._table.newly_held_back.pop())
        while turn.followed < len(turn.events):  # a pause adds events of its own
            events, turn.followed = turn.events[turn.followed :], len(turn.events)
            for event, record, _ in events if self._table.any_alerts_or_guards else ():
                schedule = schedules.get(record.schedule)
                if schedule is not None and (schedule.alerts or schedule.guards):
                    self._follow(event, record, schedule, schedule.alerts or _NO_ALERTS)

    def _follow(self, event: str, record: Record, schedule: Schedule, alerts: Alerts) -> None:
        self._deadlines.on_event(event, record, schedule)
        if event in _OVERDUE:
            self._notify(alerts, _OVERDUE[event], record)
        elif event == "run.started":
            self._set_missing(record, False)
            self._ping(alerts, "start", record)
        elif event == "run.finished":
            self._on_end(record, schedule, alerts)
        elif record.reason == "precheck":  # nothing to do is a sign of life
            self._ping(alerts, "success", record)
        elif record.pass_id is not None and record.reason in (UPSTREAM, "disabled"):
            return  # its cause has had its own alert, or was somebody's wish
        elif event in ("trigger.skipped", "trigger.rejected") and self._set_missing(record, True):
            self._notify(alerts, "missed", record)

    def _on_held_back(self, schedule: Schedule) -> None:
        record = self._turn.notice(schedule, self._turn.cursors[schedule.name].floor_ms, "clock")
        self._notify(schedule.alerts or _NO_ALERTS, "clock", record)

    def _set_missing(self, record: Record, missing: bool) -> bool:
        cursor = self._turn.cursors[record.schedule]
        if cursor.missing != missing:
            self._turn.move_cursor(replace(cursor, missing=missing))
        return cursor.missing != missing

    def _on_end(self, record: Record, schedule: Schedule, alerts: Alerts) -> None:
        cursor = self._turn.cursors[schedule.name]
        self._notify(alerts, topic_of_end(record, cursor.failures, alerts), record)
        answer = self._turn.answers.get(record.id) if alerts.answer else None
        if answer and record.state == "completed" and answer.text not in ("", SILENT):
            self._notify(alerts, "answer", record)
        self._ping(alerts, "success" if record.state == "completed" else "fail", record)
        if (failures := failures_after(cursor.failures, record)) != cursor.failures:
            self._turn.move_cursor(replace(cursor, failures=failures))
        limit = schedule.guards.pause_after_failures if schedule.guards else None
        if limit is not None and failures >= limit and not cursor.paused:
            reason = f"{failures} failures in a row" if failures > 1 else "a failure"
            self._table.pause(schedule, True, Disable(reason=reason, by_failures=True))
            self._turn.events.append(("schedule.paused", record, None))
            self._notify(alerts, "paused", record)

    def _notify(self, alerts: Alerts, event: Topic | Always, record: Record) -> None:
        for url in alerts.notify if event in get_args(Always) or event in alerts.on else ():
            if event in _FAILURES and self._was_told(url, record):
                continue
            alert = Alert(self._key(), url, event, False, record, alerts.output, self._now_ms)
            if event in (*_FAILURES, "missed") and not record.only:
                alert = replace(
                    alert, skipped=self._table.graph.needing_success_of(record.schedule)
                )
            if event == "answer":
                alert = replace(alert, with_output=False, answer=self._turn.answers[record.id])
            if (schedule := self._schedules.get(record.schedule)) and schedule.description:
                alert = replace(alert, description=schedule.description)
            runner = schedule.job.runner if schedule else None
            if record.error_code == AUTH_FAILED and isinstance(runner, Agent):
                alert = replace(alert, logged_out=runner.cli)
            if not (
                may_be_digested(event, alerts) and self._digested(alert, self._turn.monotonic_s)
            ):
                self._post(alert)

    def _was_told(self, url: Secret, record: Record) -> bool:
        """Of an earlier failure in the same pass."""
        for failed in self._steps.failed_before(record):
            schedule = self._schedules.get(failed.name)
            alerts = (schedule and schedule.alerts) or _NO_ALERTS
            if url in alerts.notify and _TOPICS[failed.state] in alerts.on:
                return True
        return False

    def _ping(self, alerts: Alerts, event: Ping, record: Record) -> None:
        if alerts.ping is not None:
            self._post(Alert(self._key(), alerts.ping, event, True, record, False, self._now_ms))

    @property
    def _now_ms(self) -> int:
        return self._turn.now_ms

    def _key(self) -> str:
        self._posted += 1
        return f"{self._now_ms:015}-{self._turn.owner}-{self._posted:012}"

    def _post(self, alert: Alert) -> None:
        self._turn.put_item(alert.as_item())


def engine_of(alert: Item) -> str:
    return alert.key.split("-")[1]
