"""The admission actor: a loop of decide, commit, act, around the pure gate.

All that arrives during one commit is decided in the next turn: that is the group commit.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from itertools import count
from typing import Any, NamedTuple

import trio

from schedsup_actors.channels import Reply, pending, send
from schedsup_actors.clock import WallClock
from schedsup_actors.journal import Commit
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, Unavailable
from schedsup_actors.model.messages import (
    Await,
    Barrier,
    Cancel,
    Define,
    Due,
    Orders,
    Recall,
    Replans,
    Reports,
    Request,
    Reset,
    Trigger,
    Upcoming,
)
from schedsup_actors.model.records import Cursor, Item
from schedsup_actors.model.wire import MAX_LEAD_MS, Launch
from schedsup_actors.policy.gate import Gate
from schedsup_actors.policy.runs import Run
from schedsup_actors.policy.turn import Turn

# A turn with this many records is part of a burst, and lesser work stands back for it.
BURST_RECORDS = 8
BURST_GAP_S = 0.02
LAUNCH_GAP_S = 0.003
RECALL_S = 0.1  # how often the runs that an edit waits for are asked back from the pools
# By then a worker that is stuck has been killed. Only a frozen program is waited for no longer.
MAX_HELD_S = 25.0


class Ask(NamedTuple):
    request: Request
    reply: Reply[Any]


class _Watch(NamedTuple):
    until: str
    reply: Reply[Any]
    generation: int  # when its barrier left


class _Held(NamedTuple):
    """The answer to an edit that is durable."""

    reply: Reply[Any]
    runs: list[Run]  # one that is taken back and launched again is another `Run`
    until_s: float


Inbound = Due | Upcoming | Reports | Barrier | Ask


class Admission:
    def __init__(
        self,
        gate: Gate,
        wall: WallClock,
        inbox: trio.MemoryReceiveChannel[Inbound],
        journal: trio.MemorySendChannel[Commit],
        workers: trio.MemorySendChannel[Orders],
        schedules: trio.MemorySendChannel[Replans | Barrier],
        on_kept: Callable[[Sequence[Item]], None],
        read_cursors: Callable[[list[str]], Awaitable[dict[str, Cursor]]],
        log: Log,
    ) -> None:
        self._gate = gate
        self._wall = wall
        self._inbox = inbox
        self._journal = journal
        self._workers = workers
        self._schedules = schedules
        self._on_kept = on_kept
        self._read_cursors = read_cursors
        self._log = log
        self._answers: list[tuple[Ask, object]] = []
        self._held: list[_Held] = []
        self._recall_s = 0.0
        self._watches: list[_Watch] = []
        self._in_flight: dict[int, _Watch] = {}
        self._barrier_ids = count()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._act(self._gate.take())  # what recovery decided
        task_status.started()
        while True:
            messages = await self._receive()
            self._gate.set_time(int(self._wall()), trio.current_time())
            for message in messages:
                if type(message) is Ask and type(message.request) is Define:
                    await self._restore_cursors(message.request)
                self._take(message)
            self._gate.advance()
            self._recall()
            await self._act(self._gate.take())
            await self._check_watches()

    async def _receive(self) -> list[Inbound]:
        messages = list(pending(self._inbox))
        deadline_s = min(self._gate.due.next_turn_s, self._gate.deadlines.next_turn_s)
        if self._held:
            deadline_s = min(deadline_s, self._recall_s)
        if messages or deadline_s <= trio.current_time():
            await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_at(deadline_s):
                messages.append(await self._inbox.receive())
        return [*messages, *pending(self._inbox)]

    async def _restore_cursors(self, edit: Define) -> None:
        if names := self._gate.lacks_cursors(edit):
            found = await self._read_cursors(names)
            for name in names:
                self._gate.turn.restore_cursor(name, found.get(name))
            self._gate.set_time(int(self._wall()), trio.current_time())

    def _take(self, message: Inbound) -> None:
        match message:
            case Reports():
                self._gate.on_reports(message)
            case Due():
                self._gate.on_due(message)
            case Upcoming(plans):
                self._gate.due.expect(plans)
            case Barrier(barrier_id):
                self._watches.append(self._in_flight.pop(barrier_id))
            case Ask(request, reply):
                self._answer(request, reply)

    def _answer(self, request: Request, reply: Reply[Any]) -> None:
        if isinstance(request, Await):
            self._watches.append(_Watch(request.until, reply, -1))
            return
        try:
            self._answers.append((Ask(request, reply), self._gate.on_request(request)))
        except RequestError as error:
            reply.fail(error)

    async def _act(self, turn: Turn) -> None:
        lead_s = MAX_LEAD_MS / 1000 if turn.orders else 0
        if len(turn.batch.records) + len(turn.orders) >= BURST_RECORDS:
            self._log.bursts.extend(BURST_GAP_S + lead_s)
        elif turn.orders and not self._log.bursts.remaining_s:
            is_ahead = any(type(order) is Launch and order.not_before_ms for order in turn.orders)
            self._log.bursts.extend(LAUNCH_GAP_S + (lead_s if is_ahead else 0))
        while turn.batch and (lost := await self._commit(turn)):
            turn = self._undo(lost, turn)
        if turn.orders:
            await send(self._workers, Orders(turn.orders))
        if turn.replans.requests:
            await send(self._schedules, turn.replans)
        if turn.batch.items:
            self._on_kept(turn.batch.items)
        if turn.events:
            self._log.extend(turn.events)
        self._give_answers()

    def _recall(self) -> None:
        if not self._held or trio.current_time() >= self._recall_s:
            self._recall_s = trio.current_time() + RECALL_S
            if runs := frozenset(run.record.id for each in self._held for run in each.runs):
                self._gate.turn.orders.append(Recall(runs))

    def _give_answers(self) -> None:
        """An edit's waits until each run of the old definition has started, or is taken back."""
        now_s, gate = trio.current_time(), self._gate
        while self._answers:
            ask, answer = self._answers.pop()
            if type(ask.request) is Define and (runs := gate.unstarted_runs(ask.request)):
                self._held.append(_Held(ask.reply, runs, now_s + MAX_HELD_S))
            else:
                ask.reply.give(answer)
        held, self._held = self._held, []
        for each in held:
            left = [run for run in each.runs if gate.running.unstarted.get(run.record.id) is run]
            if left and now_s < each.until_s:
                self._held.append(each._replace(runs=left))
            else:
                each.reply.give(None)

    async def _commit(self, turn: Turn) -> Collection[str]:
        durable = Reply[Collection[str]]()
        await send(self._journal, Commit(turn.batch, durable))
        return await durable.wait()

    def _undo(self, lost: Collection[str], turn: Turn) -> Turn:
        """Some schedules have gone to another replica, and their part of the turn with them."""
        for entry in [entry for entry in self._answers if _concerns(entry[0].request, lost)]:
            self._answers.remove(entry)
            entry[0].reply.fail(Unavailable("the schedule has moved to another replica"))
        return self._gate.without(lost, turn)

    async def _check_watches(self) -> None:
        """All that is due is decided once a barrier has gone round with no replan behind it."""
        gate = self._gate
        watches, self._watches = self._watches, []
        for watch in watches:
            if watch.until == "armed" and watch.generation >= 0:
                watch.reply.give(None)
            elif watch.until == "idle" and (gate.deadlines.any_due or not gate.due.is_idle):
                self._watches.append(watch._replace(generation=-1))
            elif watch.generation == gate.table.generation or gate.running.stopping:
                watch.reply.give(None)
            else:
                barrier = Barrier(next(self._barrier_ids))
                self._in_flight[barrier.id] = watch._replace(generation=gate.table.generation)
                await send(self._schedules, barrier)


def _concerns(request: Request, lost: Collection[str]) -> bool:
    match request:
        case Trigger(name) | Reset(name):
            return name in lost
        case Define(schedules, paused=bool()):
            return any(schedule.name in lost for schedule in schedules)
    return isinstance(request, Cancel)
