"""The staged runs of a burst: on disk and launched, but not yet in the history.

To open a run's record, move its cursor and close the record again costs several times what a short
function does. So while a burst lasts, each turn commits one `StageLog` instead: the records of the
runs that it launches, and the workers' reports on earlier ones. Afterwards the gate settles them,
which is to follow each run as if it had only now been admitted and reported on. Recovery does the
same with the logs that it finds.

A staged run holds its lane and a slot of `max_running`, and gives the slot back in the commit that
holds its end. So a crash leaves no more runs in doubt than it otherwise would.

Nothing else in the gate knows of staged runs. It calls `settle` before it touches a lane.
"""

import math
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence

from msgspec import Struct, msgpack

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Command, Python, SharedPython, Url
from schedsup_actors.model.messages import Plan
from schedsup_actors.model.records import STAGE_LOG, Item, Record, Source
from schedsup_actors.model.stage_log import StageLog
from schedsup_actors.model.wire import Finished, Output, Report, Started
from schedsup_actors.policy.launches import launch_order
from schedsup_actors.policy.limits import Limiter
from schedsup_actors.policy.queues import LaneQueues
from schedsup_actors.policy.runs import ActiveRuns
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.turn import START, TurnBuilder

# A burst is over once no run of it has been launched or started for this long.
PAUSE_S = 0.05
# A run that lasts is settled, so that its timeout counts and users can see it.
MAX_UNSEEN_MS = 100
MAX_LOG_AGE_S = 5.0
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
    output: list[Output] | None = None
    finished: Finished | None = None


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
        self.runs: dict[int, _Staged] = {}
        self.lanes: dict[str, _Staged] = {}
        self._turn = turn
        self._running = running
        self._limiter = limiter
        self._table = table
        self._queues = queues
        self._source = source
        self._dates = running.dates
        self._under_way: dict[int, Started] = {}  # oldest first
        self._unstarted = 0
        self._progress_s = -math.inf
        self._logs: deque[_Log] = deque()
        self._log_count = 0
        self._unwritten = StageLog([], [], [])

    def stage(self, plans: deque[Plan], most: int, awaited_lanes: Container[str]) -> int:
        """Launch the first of these plans, up to one that needs a full decision. Counts them."""
        turn, limiter, total, lanes = self._turn, self._limiter, self._limiter.total, self.lanes
        if total.waiting or limiter.any_pool_enforced:
            return 0
        generations, lines = self._table.generations, self._queues.lines
        records, before = self._unwritten.records, len(self._unwritten.records)
        needed_ms = turn.now_ms + MIN_GAP_MS + GAP_MS_PER_RUN * (len(plans) + len(self.runs))
        for _ in range(min(most, total.free, len(plans))):
            plan = plans[0]
            if not (plan.is_plain and generations.get(plan.name) == plan.generation):
                break
            schedule = plan.occurrences[0].schedule
            if (
                not plan.fire_ms <= turn.now_ms < plan.stale_ms
                or plan.next_ms < needed_ms
                or not _needs_only_a_launch(schedule)
                or (lane := schedule.lane) in lanes
                or lane in lines
                or lane in awaited_lanes
                or limiter.if_held(lane)
            ):
                break
            record = turn.new_record(schedule, plan.floor_ms, self._source, START)
            self.runs[record.id] = lanes[lane] = _Staged(plans.popleft(), record, lane)
            records.append(record)
            dates = self._dates.of(schedule, turn.cursors[plan.name], plan.floor_ms)
            turn.orders.append(launch_order(record, schedule.job, dates, turn.not_before_ms))
        if count := len(records) - before:
            total.capacity -= count
            self._unstarted += count
            self._progress_s = turn.monotonic_s
        return count

    def others(self, reports: Iterable[Report]) -> Iterator[Report]:
        """Keep the reports on staged runs that are going well, and yield the rest."""
        runs, log = self.runs, self._unwritten
        for report in reports:
            if (run := runs.get(getattr(report, "id", 0))) is None:
                yield report
            elif type(report) is Started and run.started is None:
                run.started = self._under_way[report.id] = report
                log.started.append(report)
                self._unstarted -= 1
                self._progress_s = self._turn.monotonic_s
            elif type(report) is Finished and report.state == "completed" and run.started:
                run.finished = report
                log.finished.append(report)
                del self._under_way[report.id]
                self._limiter.total.capacity += 1
            elif type(report) is Output and run.output is None:
                run.output = [report]
            else:
                self._settle(run)
                yield report

    def settle(self, schedule: Schedule | None) -> None:
        """The staged run that holds its lane, if one does."""
        if self.lanes and schedule is not None and (run := self.lanes.get(schedule.lane)):
            self._settle(run)

    def settle_all(self) -> None:
        for run in list(self.runs.values()):
            self._settle(run)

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
        for output in run.output or ():
            running.on_output(output)
        if run.finished is not None:
            running.on_finished(run.finished)

    def advance(self, most: int, *, has_more: bool) -> None:
        """Settle a slice of the runs, but only those that cannot wait while the burst goes on."""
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
        is_over = self._ends_s(has_more) <= now_s
        self._settle_logs(most - len(lasting), math.inf if is_over else now_s - MAX_LOG_AGE_S)

    def _ends_s(self, has_more: bool) -> float:
        return self._progress_s + PAUSE_S if has_more or self._unstarted else -math.inf

    def _settle_logs(self, most: int, until_s: float) -> None:
        while self._logs and most > 0 and self._logs[0].written_s <= until_s:
            log = self._logs.popleft()
            for run in filter(None, map(self.runs.get, log.ids)):
                self._settle(run)
            self._turn.put_item(Item(STAGE_LOG, log.key, None))
            most -= len(log.ids)

    def end_turn(self) -> None:
        log, turn = self._unwritten, self._turn
        if log.records or log.started or log.finished:
            self._unwritten = StageLog([], [], [])
            if self.runs:
                self._log_count += 1
                key = f"{turn.owner} {self._log_count}"
                turn.put_item(Item(STAGE_LOG, key, _encode(log)))
                self._logs.append(_Log(key, [r.id for r in log.records], turn.monotonic_s))

    def next_turn_s(self, *, has_more: bool) -> float:
        return self._ends_s(has_more) if self._logs else math.inf


def settle_left(staged: Sequence[Record], turn: TurnBuilder) -> list[Record]:
    """Give an earlier engine's staged runs their records. Returns those that had not ended."""
    for run in staged:
        turn.append(run, run.scheduled_ms)
        if not run.is_open:
            turn.end(run)
    return [run for run in staged if run.is_open]
