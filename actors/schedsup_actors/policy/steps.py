"""Pipelines: gives each step its occurrence, in the turn that ends the last of its upstreams.

A pass is the way of one occurrence through the steps after it. It begins when that occurrence's
record closes, and is known by that record's ID, so two passes of one instant never mix. It is
kept as an item until its last step is over, and follows the graph as it is at each moment.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile

from msgspec import Struct, msgpack
from msgspec.structs import replace

from schedsup_actors.model.definitions import AfterOn, Schedule
from schedsup_actors.model.jobs import Narrowing, Upstream
from schedsup_actors.model.records import PASS, UPSTREAM, Backfill, Item, Record, Source
from schedsup_actors.policy.dispatcher import MAX_WAITING_STEPS, Dispatcher
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.turn import TurnBuilder, Undefined, Verdict

_CLOSING = frozenset(("run.finished", "trigger.skipped", "trigger.rejected"))
_FAILURES = ("failed", "indeterminate")


class Pass(Struct, array_like=True):
    """Stored as an array: add fields only at the end."""

    id: int
    origin: str  # a root, or a step that was run by hand
    scheduled_ms: int
    source: Source
    count: int | None  # of a stretch that was dropped, which each step skips as one
    narrowed: Narrowing | None
    backfill: Backfill | None
    steps: dict[str, Upstream | None]  # those that have their occurrence; None until it is over
    ahead: list[str]  # the steps after the origin, when the graph was last looked at

    @property
    def key(self) -> str:
        return f"{self.origin} {self.id}"


def origin_of(item: Item) -> str:
    return item.key.rpartition(" ")[0]


def should_run(on: AfterOn, upstream: Collection[Upstream]) -> bool:
    if on == "success":
        return all(each.state == "completed" for each in upstream)
    return on == "done" or any(each.state in _FAILURES for each in upstream)


class Steps:
    def __init__(
        self,
        turn: TurnBuilder,
        table: ScheduleTable,
        dispatcher: Dispatcher,
        schedules: Mapping[str, Schedule],
        *,
        is_replica: bool,
    ) -> None:
        self._turn = turn
        self._table = table
        self._graph = table.graph
        self._dispatcher = dispatcher
        self._schedules = schedules
        self._is_replica = is_replica
        self._passes: dict[int, Pass] = {}
        self._changed: dict[int, Pass] = {}  # in this turn
        self._events_seen = 0  # likewise
        self._version = -1  # of the graph, when all passes were last brought in line with it

    def load(self, items: Iterable[Item], origins: Collection[str] | None = None) -> None:
        for item in items:
            if item.kind == PASS and item.body and (origins is None or origin_of(item) in origins):
                found = msgpack.decode(item.body, type=Pass)
                self._passes[found.id] = found
                self._version = -1

    def forget(self, names: Collection[str]) -> None:
        """Their passes go on under another replica, from what the journal has."""
        self._save()
        self._passes = {n: each for n, each in self._passes.items() if each.origin not in names}

    def follow(self) -> bool:
        """Take what has ended since the last call. False if nothing has happened."""
        events, seen = self._turn.events, self._events_seen
        if not (self._graph.steps or self._passes):
            return False
        if self._version != self._graph.version:
            self._version = self._graph.version
            for each in self._passes.values():
                self._rewire(each)
        while self._events_seen < len(events):  # a step that is skipped adds one
            event, record, _ = events[self._events_seen]
            self._events_seen += 1
            if event in _CLOSING:
                self._on_closed(record)
        return self._events_seen != seen

    def end_turn(self) -> None:
        self._save()
        self._events_seen = 0

    def _save(self) -> None:
        for each in self._changed.values():
            is_over = all(each.steps.get(name) for name in each.ahead)
            self._turn.put_item(Item(PASS, each.key, None if is_over else msgpack.encode(each)))
            if is_over:
                del self._passes[each.id]
        self._changed.clear()

    def failed_before(self, record: Record) -> list[Upstream]:
        """The failures that came before its end, in its pass."""
        each = self._passes.get(record.pass_id or 0)
        ended = filter(None, each.steps.values()) if each else ()
        earlier = takewhile(lambda one: one.name != record.schedule, ended)
        return [one for one in earlier if one.state in _FAILURES]

    def _on_closed(self, record: Record) -> None:
        name = record.schedule
        if record.pass_id is None and name in self._graph.downstream and not record.only:
            self._begin(record)
        if (each := self._passes.get(record.pass_id or record.id)) is None:
            return
        each.steps.pop(name, None)  # so that they stand in the order of their ends
        state = record.state or record.disposition
        answer_at = record.answer_at if state == "completed" else None
        each.steps[name] = Upstream(name, record.ticket, state, answer_at)
        self._changed[each.id] = each
        self._open_due(each, self._graph.downstream.get(name, ()))

    def _begin(self, first: Record) -> None:
        self._passes[first.id] = Pass(
            first.id,
            first.schedule,
            first.scheduled_ms,
            first.source,
            None if first.count == 1 else first.count,
            first.narrowed,
            first.backfill and replace(first.backfill, gaps=b""),
            steps={},
            ahead=[*self._steps_after(first.schedule)],
        )

    def _steps_after(self, origin: str) -> Collection[str]:
        cursor = self._turn.cursors.get(origin)
        is_removed = cursor is None or (cursor.absent_ms is not None and not cursor.active)
        return () if is_removed else self._graph.descendants(origin)

    def _rewire(self, each: Pass) -> None:
        """A step that has joined the pipeline joins the pass. One that has left is skipped."""
        ahead = self._steps_after(each.origin)
        for name in each.ahead:
            cursor = self._turn.cursors.get(name)
            if name not in ahead and name not in each.steps and cursor is not None:
                reason = "rescheduled" if name in self._schedules else "removed"
                self._open(each, name, (), Verdict("skipped", reason))
        if each.ahead != [*ahead]:
            each.ahead = [*ahead]
            self._changed[each.id] = each
        self._open_due(each, ahead)

    def _open_due(self, each: Pass, names: Iterable[str]) -> None:
        ahead = self._steps_after(each.origin)
        for name in names:
            if name in each.steps or name not in ahead:
                continue
            after = self._graph.steps[name]
            awaited = [n for n in after.upstreams if self._is_awaited(n, each.origin, ahead)]
            upstream = tuple(filter(None, map(each.steps.get, awaited)))
            if len(upstream) == len(awaited):
                self._open(each, name, upstream, self._judge(each, name, after.on, upstream))

    def _is_awaited(self, name: str, origin: str, ahead: Collection[str]) -> bool:
        """A pass that began at a step has no part in the branches beside it."""
        is_on_its_way = self._is_replica and name not in self._turn.cursors  # to this replica
        return name == origin or name in ahead or is_on_its_way

    def _judge(self, each: Pass, name: str, on: AfterOn, upstream: Collection[Upstream]) -> Verdict:
        if not self._turn.cursors[name].active:
            return Verdict("skipped", "disabled")
        if each.count or not should_run(on, upstream):
            return Verdict("skipped", UPSTREAM)
        if (
            self._table.count_waiting(name, backfills=each.backfill is not None)
            >= MAX_WAITING_STEPS
        ):
            return Verdict("skipped", "backlog")
        return Verdict("queued", self._dispatcher.obstacle(self._schedules.get(name)))

    def _open(
        self, each: Pass, name: str, upstream: tuple[Upstream, ...], verdict: Verdict
    ) -> None:
        """It always joins its queue, from which the dispatcher may start it in this very turn."""
        turn, schedule = self._turn, self._schedules.get(name)
        record = turn.open_record(
            schedule or Undefined(name), each.scheduled_ms, each.source, verdict, each.count
        )
        record = replace(
            record,
            narrowed=each.narrowed,
            backfill=each.backfill,
            pass_id=each.id,
            upstream=upstream,
        )
        turn.amend(record, quietly=verdict.reason is None)
        each.steps[name] = None
        self._changed[each.id] = each
        if verdict.disposition == "queued":
            self._table.requeue(record)
            if schedule is not None and each.source == "manual":
                self._dispatcher.allow_lane_after(schedule.lane, self._schedules.get(each.origin))
