"""Schedules that come from, or go to, another engine on the same journal."""

from collections.abc import Collection

from msgspec import msgpack

from schedsup_actors.model.messages import Decided, Release
from schedsup_actors.model.records import RECEIPT, SPEND, Batch, Item, Record
from schedsup_actors.model.wire import Launch
from schedsup_actors.policy.alert_rules import OUTBOX, Notice
from schedsup_actors.policy.ledger import Turn
from schedsup_actors.policy.roster import Roster
from schedsup_actors.policy.running import Running


def release(request: Release, roster: Roster, running: Running) -> list[str]:
    """Returns those that are let go. What they have waiting stays queued in the journal."""
    has_run = {run.record.schedule for run in running.runs.values()}
    released = []
    for name in request.names:
        if request.only_idle and (name in has_run or roster.lane_of(name) in running.lanes):
            continue
        if name in has_run:
            roster.wind_down(name)
        else:
            roster.let_go(name)
            released.append(name)
    return released


def without(lost: Collection[str], turn: Turn, roster: Roster, running: Running) -> Turn:
    """Undo a turn's part in schedules that were taken away before it could be committed.

    None of them has a run that was launched, since a lane with such a run is not taken away.
    """
    for run in [run for run in running.runs.values() if run.record.schedule in lost]:
        running.budgets.forget(run.lane, run.record.id)  # the new holder may have charged it
        running.forget(run)
    for name in lost:
        roster.let_go(name)
    batch = turn.batch
    undone = {str(record.id) for record in batch.records if record.schedule in lost}

    def stands(item: Item) -> bool:
        if item.kind == OUTBOX and item.body is not None:
            return msgpack.decode(item.body, type=Notice).record.schedule not in lost
        if item.kind == RECEIPT and item.body is not None:
            return msgpack.decode(item.body, type=Record).schedule not in lost
        return item.kind != SPEND or item.key not in undone

    return Turn(
        Batch(
            [record for record in batch.records if record.schedule not in lost],
            [cursor for cursor in batch.cursors if cursor.name not in lost],
            list(filter(stands, batch.items)),
        ),
        [o for o in turn.orders if not (isinstance(o, Launch) and o.schedule in lost)],
        Decided([w for w in turn.decided.wakes if w.name not in lost], turn.decided.needed_ms),
        [event for event in turn.events if event[1].schedule not in lost],
        turn.not_before_ms,
    )
