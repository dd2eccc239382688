"""The forecast: what would become of coming occurrences, if each run took as long as is usual.

It has no overlap rules of its own. The gate's `Dispatcher` decides every occurrence, on a made-up
clock, with runs that are launched nowhere and end when their time is up.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice, takewhile
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.messages import Occurrence
from schedsup_actors.model.records import Cursor, Disposition, Record, Snapshot
from schedsup_actors.policy.budgets import Budgets
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.dispatcher import Dispatcher
from schedsup_actors.policy.launches import Dates
from schedsup_actors.policy.limits import CONCURRENCY, OVERLAP, Limit, Limiter
from schedsup_actors.policy.planning import NEVER_MS, fire_ms, series_of
from schedsup_actors.policy.queues import in_waiting_order
from schedsup_actors.policy.runs import ActiveRuns, Run
from schedsup_actors.policy.turn import TurnBuilder
from schedsup_actors.timing import Cron, Interval, Series

MAX_NAMED = 3  # of the schedules that are in one occurrence's way

_NO_DATES = Dates("", "", "")


class Subject(NamedTuple):
    """A schedule, and what a forecast needs to know of it."""

    schedule: Schedule
    cursor: Cursor
    usual_ms: int | None  # how long a run holds its lane; if that is not known, for a moment
    place: tuple[int, int] | None = None  # in line, if it waits now: see `place_in_line`


class Foreseen(Struct, frozen=True, gc=False):
    """An occurrence, as its record would end."""

    schedule: str
    instant_ms: int
    fire_ms: int  # with its jitter
    disposition: Disposition  # `queued` if it still waited when the forecast stopped
    reason: str | None  # why it is dropped, or else why it waits
    start_ms: int | None
    behind: tuple[str, ...]  # the schedules whose runs are in its way when it fires


class Forecast(NamedTuple):
    occurrences: list[Foreseen]  # by `fire_ms`
    until_ms: int  # all that fire up to here are in it
    steps: int  # the work that it took


def usual_ms(history: Sequence[Record]) -> int | None:
    """The median time for which these runs held their lane. A cancelled one says nothing of it."""
    held_ms = sorted(
        record.duration_ms + record.waited_ms
        for record in history
        if record.duration_ms is not None
        and record.state in ("completed", "failed")
        and record.error_code not in ("cancelled", "shutdown")
    )
    return held_ms[len(held_ms) // 2] if held_ms else None


def place_in_line(schedule: Schedule, history: Sequence[Record]) -> tuple[int, int] | None:
    """Since when it has waited, and an ID to break ties, given its records from the newest back.

    An occurrence inherits the place of the one that it coalesces with. A session's copy joins the
    line for `concurrency` only when its own run ends.
    """
    streak = list(
        takewhile(lambda r: r.disposition == "queued" or r.reason == "coalesced", history)
    )
    if not streak:
        return None
    runs = (record.ended_ms for record in history if record.state and schedule.per_schedule)
    return max(streak[-1].observed_ms, next(runs, 0)), streak[-1].id


def expected_end_ms(run: Record, subject: Subject | None, now_ms: int) -> int:
    """One that is overdue is taken to last as long again, or until its timeout."""
    began_ms = run.started_ms + run.waited_ms if run.retry is None else run.retry.due_ms
    end_ms = began_ms + ((subject and subject.usual_ms) or 0)
    if end_ms <= now_ms:
        end_ms = 2 * now_ms - began_ms
    if subject and (timeout_ms := subject.schedule.job.timeout_ms) is not None:
        end_ms = min(end_ms, began_ms + timeout_ms)
    return max(end_ms, now_ms + 1)


def cannot_collide(subjects: Sequence[Subject], open_records: Sequence[Record]) -> bool:
    """Whether it is plain that all would start on time, however many occurrences there are."""
    if open_records or len({s.schedule.lane for s in subjects}) < len(subjects):
        return False
    return all(
        (schedule.concurrency or NEVER_MS) >= len(subjects)
        and (held_ms or 0) + schedule.rules.jitter_ms < _least_gap_ms(schedule)
        for schedule, _, held_ms, _ in subjects
    )


def _least_gap_ms(schedule: Schedule) -> int:
    match schedule.when:
        case Interval(period_ms) if not (schedule.period and schedule.period.calendar):
            return period_ms
        case Cron(pattern=pattern) if pattern.seconds == b"\0":
            return 60_000
    return 1


def forecast(
    subjects: Sequence[Subject],
    open_records: Sequence[Record],
    limits: Limits,
    now_ms: int,
    until_ms: int,
    max_steps: int,
) -> Forecast:
    """For the schedules of one session, in the order of the config."""
    return _Simulation(subjects, limits, now_ms).run(open_records, until_ms, max_steps)


def _fires(subjects: Sequence[Subject], now_ms: int) -> Iterator[tuple[int, Schedule, int]]:
    """When each occurrence fires, its schedule, and its instant.

    As in the engine, a schedule is planned when its last occurrence is decided, and of those that
    fire together the one that was planned first goes first.
    """
    plans: list[tuple[int, int, int, Schedule, Series]] = []  # a heap
    generations = count()

    def plan(schedule: Schedule, instants: Series, after_ms: int, not_before_ms: int) -> None:
        if (instant_ms := instants.after(after_ms)) is not None:
            at_ms = max(fire_ms(schedule, instant_ms), not_before_ms)
            heapq.heappush(plans, (at_ms, next(generations), instant_ms, schedule, instants))

    timed = [(s, c, series_of(s, c)) for s, c, _, _ in subjects if c.active]
    decided = [(_last_decided_ms(s, c, i, now_ms), c.last_id, s, i) for s, c, i in timed]
    for after_ms, _, schedule, instants in sorted(decided, key=itemgetter(0, 1)):
        plan(schedule, instants, after_ms, now_ms)
    while plans:
        at_ms, _, instant_ms, schedule, instants = heapq.heappop(plans)
        yield at_ms, schedule, instant_ms
        plan(schedule, instants, instant_ms, at_ms)


def _last_decided_ms(schedule: Schedule, cursor: Cursor, instants: Series, now_ms: int) -> int:
    """What should have fired by now is taken as decided, whether or not an engine runs."""
    last_ms = max(cursor.floor_ms, instants.before(now_ms - schedule.rules.jitter_ms - 1) or 0)
    while (next_ms := instants.after(last_ms)) is not None and fire_ms(schedule, next_ms) < now_ms:
        last_ms = next_ms
    return last_ms


class _AssumedRuns(ActiveRuns):
    """Runs that only hold their slots."""

    def __init__(self, turn: TurnBuilder, limiter: Limiter, subjects: Mapping[str, Subject]):
        budgets, conversations = Budgets(turn), Conversations(turn)
        super().__init__(turn, limiter, budgets, conversations, {}, b"", clock_held=False)
        self.ends: list[tuple[int, int]] = []  # a heap of times and IDs
        self.started_ms: dict[int, int] = {}
        self.holders: dict[str, str] = {}  # by lane: the schedule that runs in it
        self._subjects = subjects

    def start(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        now_ms = self.started_ms[record.id] = self._turn.now_ms
        self.hold(record, schedule, limits, now_ms + (self._subjects[schedule.name].usual_ms or 1))

    def hold(
        self, record: Record, schedule: Schedule, limits: tuple[Limit, ...], end_ms: int
    ) -> None:
        lane = limits[0].key
        run = self.runs[record.id] = Run(record, schedule, schedule.job, lane, limits, _NO_DATES)
        if record.backfill is not None:
            self.backfilling[lane] = run
        self.holders[lane] = record.schedule
        self._limiter.take(limits)
        if self._limiter.catch_up.held:
            self.give_back(run, self._limiter.catch_up)
        heapq.heappush(self.ends, (end_ms, record.id))

    def end_first(self) -> None:
        self._turn.now_ms, run_id = heapq.heappop(self.ends)
        self.holders.pop(self.runs[run_id].lane, None)
        self.forget(self.runs[run_id])

    def in_the_way(self, lane: str, reason: str | None) -> tuple[str, ...]:
        if reason == CONCURRENCY:
            return tuple(sorted(islice(self.holders.values(), MAX_NAMED)))
        return (self.holders[lane],) if reason == OVERLAP and lane in self.holders else ()


class _Simulation:
    def __init__(self, subjects: Sequence[Subject], limits: Limits, now_ms: int) -> None:
        self._subjects = subjects
        self._by_name = {subject.schedule.name: subject for subject in subjects}
        schedules = {name: subject.schedule for name, subject in self._by_name.items()}
        cursors = {name: subject.cursor for name, subject in self._by_name.items()}
        # IDs above all real ones, so that a coming occurrence takes the place of one that waits.
        self._turn = turn = TurnBuilder(Snapshot(cursors, [], NEVER_MS), "")
        turn.now_ms = now_ms
        self._limiter = limiter = Limiter(limits)
        self._runs = _AssumedRuns(turn, limiter, self._by_name)
        self._dispatcher = Dispatcher(turn, self._runs, limiter, schedules, "timer")
        self._dispatcher.settle = lambda schedule: None
        for schedule in schedules.values():
            if schedule.per_schedule:
                limiter.set_concurrency(schedule)

    def run(self, open_records: Sequence[Record], until_ms: int, max_steps: int) -> Forecast:
        turn, runs, dispatcher = self._turn, self._runs, self._dispatcher
        fires = _fires(self._subjects, turn.now_ms)
        self._restore(open_records)
        decided: list[tuple[Record, tuple[str, ...]]] = []
        waiting: list[int] = []
        never = (NEVER_MS, None, 0)
        (at_ms, schedule, instant_ms), steps = next(fires, never), 0.0
        while steps < max_steps:
            # It goes on past the end while any waits, whose place a later one may yet take.
            while waiting and turn.records[waiting[-1]].disposition != "queued":
                waiting.pop()
            if at_ms > until_ms and not waiting:
                break
            if runs.ends and runs.ends[0][0] <= at_ms:
                runs.end_first()
                self._start_waiting()
                steps += 0.25
            elif schedule is None:
                break
            else:
                turn.now_ms = at_ms
                record = dispatcher.admit(Occurrence(schedule, instant_ms, "timer"))
                if at_ms <= until_ms:
                    decided.append((record, runs.in_the_way(schedule.lane, record.reason)))
                    if record.disposition == "queued":
                        waiting.append(record.id)
                (at_ms, schedule, instant_ms), steps = next(fires, never), steps + 1
        foreseen = [self._fate(record, behind) for record, behind in decided]
        return Forecast(foreseen, min(until_ms, at_ms - 1), int(steps))

    def _restore(self, open_records: Sequence[Record]) -> None:
        for record in (r for r in open_records if r.state == "running"):
            subject = self._by_name.get(record.schedule)
            # A run outlasts the removal of its schedule, and holds a shared lane until it ends.
            like = subject or next((s for s in self._subjects if s.schedule.lane[0] != "/"), None)
            if like is not None and like.schedule.lane not in self._runs.holders:
                end_ms = expected_end_ms(record, subject, self._turn.now_ms)
                limits = self._limiter.needed_by(like.schedule)
                self._runs.hold(record, like.schedule, limits, end_ms)
        queued = [r for r in open_records if r.state is None and r.schedule in self._by_name]
        places = {
            r.schedule: self._by_name[r.schedule].place or (r.observed_ms, r.id)
            for r in reversed(queued)
        }
        for record in sorted(in_waiting_order(queued), key=lambda record: places[record.schedule]):
            self._dispatcher.enqueue(self._by_name[record.schedule].schedule, record)
        self._start_waiting()

    def _start_waiting(self) -> None:
        """A lane may be served twice: for its own slot, and for one that another passes on."""
        self._dispatcher.start_waiting(2 * len(self._subjects))

    def _fate(self, first: Record, behind: tuple[str, ...]) -> Foreseen:
        last = self._turn.records[first.id]
        return Foreseen(
            first.schedule,
            first.scheduled_ms,
            first.observed_ms,
            last.disposition,
            last.reason or first.reason,
            self._runs.started_ms.get(first.id),
            behind,
        )
