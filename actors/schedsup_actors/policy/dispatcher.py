"""Starts, queues or drops each occurrence, and starts what has waited once its limits allow."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from schedsup_actors.model.definitions import Overlap, Rules, Schedule
from schedsup_actors.model.jobs import NoRunner
from schedsup_actors.model.messages import Cause, Occurrence
from schedsup_actors.model.records import Disposition, Record, Source
from schedsup_actors.model.wire import ABORTED, Finished, Returned
from schedsup_actors.policy.backfills import second_instant
from schedsup_actors.policy.limits import (
    BACKFILL,
    CATCH_UP,
    CONCURRENCY,
    OVERLAP,
    WORKERS,
    Limit,
    Limiter,
    first_full,
)
from schedsup_actors.policy.planning import MAX_CATCH_UP, deadline_ms, series_of
from schedsup_actors.policy.queues import LaneQueues
from schedsup_actors.policy.retries import RetryWaits
from schedsup_actors.policy.runs import ActiveRuns, Phase
from schedsup_actors.policy.turn import MISSED, START, TurnBuilder, Verdict

MAX_WAITING_STEPS = 10_000  # occurrences of one step

_WAIT_IN_ORDER = Verdict("queued", CATCH_UP)
_WAIT_LAST = Verdict("queued", BACKFILL)
_NO_SESSION = Verdict("rejected", "session_unavailable")
_NO_ATTEMPT_LEFT = Verdict("skipped")  # an edit has lowered `retries`
_OVER_BUDGET = Verdict("skipped", "budget")

_IN_A_BUSY_SESSION: dict[Overlap, Disposition] = {
    "skip": "skipped",
    "reject": "rejected",
    "queue-one": "queued",
}


def overlap_verdict(cause: Cause, overlap: Overlap, reason: str) -> Verdict:
    """For an occurrence that cannot start now. `reason` is that of the limit in its way."""
    if cause == "catch_up":
        return _WAIT_IN_ORDER
    return Verdict(_IN_A_BUSY_SESSION[overlap] if reason == OVERLAP else "queued", reason)


def _waited_too_long(rules: Rules, record: Record, now_ms: int) -> bool:
    return (
        rules.catch_up == "skip"
        and record.source != "manual"
        and record.reason != CONCURRENCY
        and record.retry is None
        and now_ms > deadline_ms(rules, record.scheduled_ms)
    )


class Dispatcher:
    def __init__(
        self,
        turn: TurnBuilder,
        running: ActiveRuns,
        limiter: Limiter,
        schedules: Mapping[str, Schedule],
        source: Source,
    ) -> None:
        self.queues = LaneQueues()
        self.retries = RetryWaits(turn, limiter)
        self.only: set[str] | None = None  # while timers are off: the lanes that may move
        self.settle: Callable[[Schedule], None]  # the staged run in its lane
        self._turn = turn
        self._running = running
        self._limiter = limiter
        self._schedules = schedules
        self._source = source

    @property
    def any_waiting(self) -> bool:
        """With no run in progress: whether anything is about to start."""
        lines, is_held = self.queues.lines, self._limiter.if_held
        lanes = lines if self.only is None else self.only & lines.keys()
        return self.retries.any_short(self.only) or not all(map(is_held, lanes))

    @property
    def may_catch_up(self) -> bool:
        window, total = self._limiter.catch_up, self._limiter.total
        return bool(window.waiting) and window.free > 0 and not total.waiting and total.free > 0

    def admit(self, occurrence: Occurrence, floor_ms: int | None = None) -> Record:
        """Start, queue or drop an occurrence. The cursor's floor moves with it, if one is given."""
        schedule, turn = occurrence.schedule, self._turn
        self.settle(schedule)
        limits = self._limiter.needed_by(schedule)
        verdict = self._judge(occurrence, limits)
        source = "manual" if occurrence.cause in ("manual", "backfill") else self._source
        record = turn.open_record(
            schedule, occurrence.instant_ms, source, verdict, occurrence.count, floor_ms
        )
        narrowed, backfill, only = occurrence.narrowed, occurrence.backfill, occurrence.only
        if narrowed or backfill or only or schedule.after:
            backfill = backfill and replace(backfill, id=backfill.id or record.id)
            upstream = () if schedule.after else None
            record = turn.amend(
                replace(record, narrowed=narrowed, backfill=backfill, only=only, upstream=upstream)
            )
        if verdict is START:
            self._running.start(record, schedule, limits)
        elif verdict.disposition == "queued":
            self.enqueue(schedule, record)
        return record

    def would_start(self, occurrence: Occurrence) -> bool:
        return self._judge(occurrence, self._limiter.needed_by(occurrence.schedule)) is START

    def obstacle(self, schedule: Schedule | None) -> str | None:
        """The reason of the limit that is in its way now, if one is."""
        if schedule is None:
            return None
        self.settle(schedule)
        limit = first_full(self._limiter.needed_by(schedule))
        return limit.reason if limit else None

    def _judge(self, occurrence: Occurrence, limits: tuple[Limit, ...]) -> Verdict:
        schedule, lane, total = occurrence.schedule, limits[0].key, self._limiter.total
        if type(schedule.job.runner) is NoRunner:
            return _NO_SESSION
        if occurrence.backfill is not None:
            return _WAIT_LAST
        if (limit := limits[0] if self.queues.has_retry(lane) else first_full(limits)) is None:
            if not (total.waiting or self.queues.lines.get(lane) or occurrence.count):
                return START if schedule.guards is None else self._refusal(schedule) or START
            limit = total  # it goes behind those that wait already
        overlap = "queue-one" if self._is_backfilling(lane) else schedule.rules.overlap
        verdict = overlap_verdict(occurrence.cause, overlap, limit.reason)
        if verdict is _WAIT_IN_ORDER and self.queues.catching_up[schedule.name] > MAX_CATCH_UP:
            return MISSED
        return verdict

    def _is_backfilling(self, lane: str) -> bool:
        """Then it is busy all the time, which must not cost its schedules their occurrences."""
        if self.queues.has_retry(lane):
            return self.queues.first(lane).backfill is not None
        return lane in self._running.backfilling

    def _refusal(self, schedule: Schedule, *, is_retry: bool = False) -> Verdict | None:
        """Why it may not start although it has its slots. Nothing waits for a budget."""
        if type(schedule.job.runner) is NoRunner:
            return _NO_SESSION
        guards, budgets = schedule.guards, self._running.budgets
        is_spent = budgets.is_out_of_money if is_retry else budgets.is_spent
        if guards is not None and is_spent(schedule.lane, guards):
            return _OVER_BUDGET
        return None

    def enqueue(self, schedule: Schedule, record: Record, *, front: bool = False) -> None:
        self.settle(schedule)
        lane, limiter = schedule.lane, self._limiter
        if record.retry is not None:
            self.retries.begin(lane, record.id, record.retry)
            front = True
        if record.retry is not None or not self.queues.lines.get(lane):
            if busy := limiter.if_held(lane):
                self._wait_for_lane(busy)
            elif limiter.reserve(lane, schedule):
                limiter.wait(lane, limiter.total)
        if (older := self.queues.push(lane, record, front=front)) is not None:
            self._turn.skip(older, "coalesced")

    def _wait_for_lane(self, lane: Limit) -> None:
        self._limiter.unreserve(lane.key)
        self._limiter.wait(lane.key, lane)

    def allow_lane(self, lane: str) -> None:
        """Let what waits in it start, although timers are off."""
        if self.only is not None:
            self.only.add(lane)
            self._limiter.wait(lane, self._limiter.total)

    def allow_lane_after(self, lane: str, origin: Schedule | None) -> None:
        """A command that was asked to run the origin of a pass runs its steps too."""
        if self.only is not None and origin is not None and origin.lane in self.only:
            self.allow_lane(lane)

    def allow_all_lanes(self) -> None:
        self.only = None
        for lane in self.queues.lines:
            self._limiter.wait(lane, self._limiter.total)

    def start_waiting(self, most: int, due: int = 0) -> None:
        """Start what waits, oldest first. Catch-ups come last, and leave room for what is `due`."""
        total, window = self._limiter.total, self._limiter.catch_up
        for _ in range(most):
            if not total.waiting or total.free <= 0:
                break
            self._serve(next(iter(total.waiting)), total)
        for _ in range(most):
            if not self.may_catch_up or total.free <= due:
                break
            self._serve(next(iter(window.waiting)), window)
        self._limiter.relax_pools()

    def _serve(self, lane: str, served: Limit) -> None:
        """Start or drop the first in the lane's queue, until one has to wait or none is left."""
        limiter, queues = self._limiter, self.queues
        while lane in queues.lines and (self.only is None or lane in self.only):
            if busy := limiter.if_held(lane):
                return self._wait_for_lane(busy)
            record = queues.first(lane)
            schedule = self._schedules[record.schedule]
            limits = limiter.needed_by(schedule)
            if can_wait := record.reason in (CATCH_UP, BACKFILL):
                limits += (limiter.catch_up,)
            if _waited_too_long(schedule.rules, record, self._turn.now_ms):
                self._turn.drop(queues.remove(lane, record), MISSED)
            elif record.retry is not None and (record.attempts or 1) > schedule.rules.retries:
                self._turn.drop(queues.remove(lane, record), _NO_ATTEMPT_LEFT)
            elif refusal := self._refusal(schedule, is_retry=record.retry is not None):
                self._turn.drop(queues.remove(lane, record), refusal)
            elif not limiter.reserve(lane, schedule):
                return None
            elif can_wait and served is not limiter.catch_up:
                return limiter.wait(lane, limiter.catch_up)
            elif full := first_full(each for each in limits if each.reason != CONCURRENCY):
                return limiter.wait(lane, full)
            else:
                self._start(queues.remove(lane, record), schedule, limits)
        limiter.stop_waiting(lane)
        return limiter.unreserve(lane)

    def _start(self, record: Record, schedule: Schedule, limits: tuple[Limit, ...]) -> None:
        if record.retry is not None:
            return self._running.resume(record, schedule, limits)
        if record.count is not None and record.count > 1:
            self._queue_rest(record, schedule, record.count - 1)
        record = replace(
            record,
            count=None,
            session=schedule.session_name,
            disposition="admitted",
            state="running",
            owner=self._turn.owner,
            reason=None,
            backfill=record.backfill and replace(record.backfill, gaps=b""),
        )
        return self._running.start(self._turn.write(record), schedule, limits)

    def _queue_rest(self, stretch: Record, schedule: Schedule, count: int) -> None:
        """Of a stretch whose first occurrence starts."""
        turn, next_ms = self._turn, None
        if stretch.backfill is not None and stretch.backfill.gaps:
            next_ms = second_instant(stretch)
        else:
            next_ms = series_of(schedule, turn.cursors[schedule.name]).after(stretch.scheduled_ms)
        if next_ms is not None:
            verdict = Verdict("queued", stretch.reason)
            rest = turn.open_record(schedule, next_ms, stretch.source, verdict, count)
            turn.events.pop()  # it has been logged as queued already
            asked = replace(rest, narrowed=stretch.narrowed, backfill=stretch.backfill)
            rest = turn.write(replace(asked, only=stretch.only, upstream=stretch.upstream))
            self.queues.push(schedule.lane, rest, front=True)

    def on_returned(self, report: Returned) -> None:
        """A pool has handed a run back unstarted."""
        run = self._running.runs[report.id]
        if report.is_full:
            self._limiter.enforce_pool(run.job.runner)
        if run.phase is not Phase.ACTIVE:
            self._running.on_finished(Finished(report.id, "failed", ABORTED))
        elif run.record.late_ms is not None or run.attempts > 1:
            self._running.launch(run)  # it cannot go back to being an occurrence that waits
        elif outdated := self._running.why_outdated(run):
            self._running.withdraw(run, "skipped", outdated, "trigger.skipped")
        else:
            schedule = self._schedules[run.record.schedule]
            # Where others of its schedule wait behind it, it must not coalesce with them.
            reason = CATCH_UP if self.queues.lines.get(schedule.lane) else WORKERS
            reason = reason if run.record.backfill is None else BACKFILL
            record = self._running.withdraw(run, "queued", reason, "trigger.queued")
            self.enqueue(schedule, record, front=True)
