"""The staged runs of a burst: on disk and launched, but not yet in the history.

To open a run's record, move its cursor and close the record again costs several times what a short
function does. So while a burst lasts, each turn commits one `StageLog` instead: the records of the
runs that it launches, and the workers' reports on earlier ones. Afterwards the gate settles them,
which is to follow each run as if it had only now been admitted and reported on. Recovery does the
same with the logs that it finds.

A staged run holds its lane and a slot of `max_running`, and gives the slot back in the commit that
holds its end. So a crash leaves no more runs in doubt than it otherwise would.

The gate calls `settle` before it touches a lane, so its other rules see only ordinary runs.
"""

import math
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Raw, Struct, msgpack

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Command, Python, SharedPython, Url
from schedsup_actors.model.messages import Plan
from schedsup_actors.model.records import STAGE_LOG, Item, Record, Source
from schedsup_actors.model.stage_log import StageLog
from schedsup_actors.model.wire import (
    MAX_LEAD_MS,
    Finished,
    Launch,
    Output,
    Prepare,
    Report,
    Started,
)
from schedsup_actors.policy.launches import launch_order
from schedsup_actors.policy.limits import Limiter
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.policy.queues import LaneQueues
from schedsup_actors.policy.runs import ActiveRuns
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.turn import START, TurnBuilder

# A burst is over once no run of it has been launched or started for this long.
PAUSE_S = 0.05
# A run that lasts is settled, so that its timeout counts and users can see it.
MAX_UNSEEN_MS = 100
MAX_LOG_AGE_S = 5.0
PREPARE_SLICE = 100  # in one turn, which other timers wait for
MAX_PREPARED_MS = 15_000  # from the instant, either way
# A schedule is planned again only once its run is settled, which must be in time for the next.
MIN_GAP_MS = 500
GAP_MS_PER_RUN = 0.05

_RUNNERS = frozenset((Python, SharedPython, Command, Url))
_encode = msgpack.Encoder().encode


class _Staged(Struct, gc=False):
    plan: Plan
    record: Record
    lane: str
    started: Started | None = None
    output: Output | None = None
    finished: Finished | None = None


class _Prepared(Struct, gc=False):
    run: _Staged
    encoded: Raw  # its record
    launch: Launch


class _Log(Struct, gc=False):
    """A `StageLog` that is on disk. It stays there until its runs, and all before, are settled."""

    key: str
    ids: list[int]
    written_s: float


def _needs_only_a_launch(schedule: Schedule) -> bool:
    """For the others, `ActiveRuns.start` has more to charge, reserve or write down."""
    job = schedule.job
    return (
        type(job.runner) in _RUNNERS
        and schedule.guards is None
        and schedule.concurrency is None
        and job.prompt is None
        and not (job.continues or job.schedule_self)
        and "indeterminate" not in schedule.rules.retry_on
    )


class Staging:
    def __init__(
        self,
        turn: TurnBuilder,
        running: ActiveRuns,
        limiter: Limiter,
        table: ScheduleTable,
        queues: LaneQueues,
        source: Source,
    ) -> None:
        self.upcoming: deque[Plan] = deque()  # to be prepared
        self.runs: dict[int, _Staged] = {}
        self.lanes: dict[str, _Staged] = {}
        self._turn = turn
        self._running = running
        self._limiter = limiter
        self._table = table
        self._queues = queues
        self._source = source
        self._under_way: dict[int, Started] = {}  # oldest first
        self._unstarted = 0
        self._progress_s = -math.inf
        self._logs: deque[_Log] = deque()
        self._log_count = 0
        self._next_ms = NEVER_MS  # the earliest next occurrence of the logs' schedules
        self._prepared: dict[int, dict[int, _Prepared]] = {}  # by when they fire, and generation
        self._launched: list[_Prepared] = []  # these three are the turn's
        self._started: list[Started] = []
        self._finished: list[Finished] = []

    def _prepare(self, plan: Plan) -> _Prepared | None:
        """All of a run that can be known beforehand, if it is one to stage."""
        if not plan.is_plain or not _needs_only_a_launch(schedule := plan.occurrences[0].schedule):
            return None
        turn = self._turn
        record = turn.new_record(schedule, plan.floor_ms, self._source, START, at_ms=plan.fire_ms)
        dates = self._running.dates.of(schedule, turn.cursors[plan.name], plan.floor_ms)
        launch = launch_order(record, schedule.job, dates, plan.fire_ms)
        return _Prepared(_Staged(plan, record, schedule.lane), Raw(_encode(record)), launch)

    def _prepare_upcoming(self, most: int) -> None:
        plans, generations, launches = self.upcoming, self._table.generations, []
        prepared = self._prepared.setdefault(plans[0].fire_ms, {})
        for plan in (plans.popleft() for _ in range(min(most, len(plans)))):
            is_new = generations.get(plan.name) == plan.generation not in prepared
            if is_new and (ready := self._prepare(plan)):
                prepared[plan.generation] = ready
                launches.append(ready.launch)
        if launches:
            self._turn.orders.append(Prepare(launches))

    def stage(self, plans: deque[Plan], most: int, awaited_lanes: Container[str]) -> int:
        """Launch the first of these plans, up to one that needs a full decision. Counts them."""
        turn, total, lanes, runs = self._turn, self._limiter.total, self.lanes, self.runs
        if total.waiting or self._limiter.any_pool_enforced:
            return 0
        generations, cursors, now_ms = self._table.generations, turn.cursors, turn.now_ms
        lines, in_use = self._queues.lines, self._limiter.in_use
        prepared = self._prepared.get(plans[0].fire_ms, {})
        needed_ms = now_ms + MIN_GAP_MS + GAP_MS_PER_RUN * (len(plans) + len(runs))
        staged = []
        for plan in islice(plans, max(0, min(most, total.free))):
            if generations.get(plan.name) != plan.generation:
                break
            if not plan.fire_ms <= now_ms < plan.stale_ms or plan.next_ms < needed_ms:
                break
            ready = prepared.pop(plan.generation, None)
            if ready is None or ready.run.record.prev != cursors[plan.name].last_id:
                ready = self._prepare(plan)
            if ready is None or (lane := ready.run.lane) in lanes:
                break
            if lane in in_use or lane in lines or lane in awaited_lanes:
                break
            runs[ready.launch.id] = lanes[lane] = ready.run
            staged.append(ready)
        for ready in staged:
            plans.popleft()
            turn.orders.append(ready.launch)
        if staged:
            self._launched += staged
            self._progress_s = turn.monotonic_s
        total.capacity -= len(staged)
        self._unstarted += len(staged)
        return len(staged)

    def others(self, reports: Iterable[Report]) -> Iterator[Report]:
        """Keep the reports on staged runs that are going well, and yield the rest."""
        runs = self.runs
        for report in reports:
            if (run := runs.get(getattr(report, "id", 0))) is None:
                yield report
            elif type(report) is Started and run.started is None:
                run.started = self._under_way[report.id] = report
                self._started.append(report)
                self._unstarted -= 1
                self._progress_s = self._turn.monotonic_s
            elif type(report) is Finished and report.state == "completed" and run.started:
                run.finished = report
                self._finished.append(report)
                del self._under_way[report.id]
                self._limiter.total.capacity += 1
            elif type(report) is Output and run.output is None:
                run.output = report
            else:
                self._settle(run)
                yield report

    def settle(self, schedule: Schedule | None) -> None:
        """The staged run that holds its lane, if one does."""
        if self.lanes and schedule is not None and (run := self.lanes.get(schedule.lane)):
            self._settle(run)

    def settle_all(self) -> None:
        self.upcoming.clear()
        for run in list(self.runs.values()):
            self._settle(run)

    def with_any_run(self) -> set[str]:
        """The schedules that have one, staged or not."""
        active = {run.record.schedule for run in self._running.runs.values()}
        return active | {run.record.schedule for run in self.runs.values()}

    @property
    def is_settled(self) -> bool:
        return not (self.runs or self._logs)

    def _settle(self, run: _Staged) -> None:
        plan, record, running = run.plan, run.record, self._running
        del self.runs[record.id], self.lanes[run.lane]
        self._limiter.total.capacity += run.finished is None
        self._unstarted -= run.started is None
        self._under_way.pop(record.id, None)
        schedule = plan.occurrences[0].schedule
        self._turn.append(record, plan.floor_ms)
        running.add_launched(record, schedule, self._limiter.needed_by(schedule))
        self._table.replan(plan.name, plan.next_ms)
        if run.started is not None:
            running.on_started(run.started)
        if run.output is not None:
            running.on_output(run.output)
        if run.finished is not None:
            running.on_finished(run.finished)

    def advance(self, most: int, *, has_more: bool) -> None:
        """Settle a slice of the runs, but only those that cannot wait while the burst goes on."""
        self._forget_unused()
        if self.upcoming and not has_more:
            self._prepare_upcoming(min(most, PREPARE_SLICE))
        if not self._logs:
            return
        now_s, seen_ms = self._turn.monotonic_s, self._turn.now_ms - MAX_UNSEEN_MS
        lasting: list[_Staged] = []
        for started in self._under_way.values():
            if started.at_ms > seen_ms or len(lasting) == most:
                break
            lasting.append(self.runs[started.id])
        for run in lasting:
            self._settle(run)
        needed_ms = self._turn.now_ms + MIN_GAP_MS / 2 + GAP_MS_PER_RUN * len(self.runs)
        is_over = self._ends_s(has_more) <= now_s or self._next_ms < needed_ms
        self._settle_logs(most - len(lasting), math.inf if is_over else now_s - MAX_LOG_AGE_S)

    def _forget_unused(self) -> None:
        now_ms = self._turn.now_ms
        if self.upcoming and self.upcoming[0].fire_ms <= now_ms + MAX_LEAD_MS:
            self.upcoming.clear()
        for fire_ms in [ms for ms in self._prepared if abs(ms - now_ms) > MAX_PREPARED_MS]:
            del self._prepared[fire_ms]

    def _ends_s(self, has_more: bool) -> float:
        return self._progress_s + PAUSE_S if has_more or self._unstarted else -math.inf

    def _settle_logs(self, most: int, until_s: float) -> None:
        while self._logs and most > 0 and self._logs[0].written_s <= until_s:
            log = self._logs.popleft()
            for run in filter(None, map(self.runs.get, log.ids)):
                self._settle(run)
            self._turn.put_item(Item(STAGE_LOG, log.key, None))
            most -= len(log.ids)
        if not self.runs:  # a dict keeps its table
            self.runs, self.lanes = {}, {}
        if not self._logs:
            self._next_ms = NEVER_MS

    def end_turn(self) -> None:
        if not (self._launched or self._started or self._finished):
            return
        turn, launched = self._turn, self._launched
        log = StageLog([each.encoded for each in launched], self._started, self._finished)
        self._launched, self._started, self._finished = [], [], []
        if self.runs:
            self._log_count += 1
            self._next_ms = min([self._next_ms, *[each.run.plan.next_ms for each in launched]])
            key = f"{turn.owner} {self._log_count}"
            turn.put_item(Item(STAGE_LOG, key, _encode(log)))
            self._logs.append(_Log(key, [each.launch.id for each in launched], turn.monotonic_s))

    def next_turn_s(self, *, has_more: bool) -> float:
        if self.upcoming and not has_more:
            return -math.inf
        return self._ends_s(has_more) if self._logs else math.inf


def settle_left(staged: Sequence[Record], turn: TurnBuilder) -> list[Record]:
    """Give an earlier engine's staged runs their records. Returns those that had not ended."""
    for run in staged:
        turn.append(run, run.scheduled_ms)
        if not run.is_open:
            turn.end(run)
    return [run for run in staged if run.is_open]
