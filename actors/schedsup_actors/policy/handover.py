"""Hands schedules over to another replica: on request, or because their lease was lost."""

from collections.abc import Collection

from msgspec import msgpack

from schedsup_actors.model.messages import Release, Replans
from schedsup_actors.model.records import PASS, RECEIPT, SPEND, Batch, Item, Record
from schedsup_actors.model.wire import Launch
from schedsup_actors.policy.alert_rules import OUTBOX, Alert
from schedsup_actors.policy.runs import ActiveRuns
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.steps import origin_of
from schedsup_actors.policy.turn import Turn


def release(request: Release, table: ScheduleTable, running: ActiveRuns) -> list[str]:
    """Returns those that are let go. What they have waiting stays queued in the journal."""
    has_run = {run.record.schedule for run in running.runs.values()}
    busy = {key for run in running.runs.values() for key in (run.lane, run.schedule.lease_key)}
    staying = has_run.intersection(request.names)
    if request.only_idle:
        staying.update(name for name in request.names if table.lease_key_of(name) in busy)
    # A pipeline goes whole, since the end of one step and the next one's record are one commit.
    staying.update(table.graph.pipelines_of(staying))
    released = []
    for name in request.names:
        if name in staying and request.only_idle:
            continue
        if name in staying:
            table.drain(name)
        else:
            table.forget(name)
            released.append(name)
    return released


def without(lost: Collection[str], turn: Turn, table: ScheduleTable, running: ActiveRuns) -> Turn:
    """Undo a turn's part in schedules that were taken away before it could be committed.

    None of them has a run that was launched, since a lane with such a run is not taken away.
    """
    for run in [run for run in running.runs.values() if run.record.schedule in lost]:
        running.budgets.forget(run.lane, run.record.id)  # the new holder may have charged it
        running.forget(run)
    for name in lost:
        table.forget(name)
    batch = turn.batch
    undone = {str(record.id) for record in batch.records if record.schedule in lost}

    def stands(item: Item) -> bool:
        if item.kind == OUTBOX and item.body is not None:
            return msgpack.decode(item.body, type=Alert).record.schedule not in lost
        if item.kind == RECEIPT and item.body is not None:
            return msgpack.decode(item.body, type=Record).schedule not in lost
        if item.kind == PASS:
            return origin_of(item) not in lost
        return item.kind != SPEND or item.key not in undone

    return Turn(
        Batch(
            [record for record in batch.records if record.schedule not in lost],
            [cursor for cursor in batch.cursors if cursor.name not in lost],
            list(filter(stands, batch.items)),
            dues=[due for due in batch.dues if due.name not in lost],
        ),
        [o for o in turn.orders if not (isinstance(o, Launch) and o.schedule in lost)],
        Replans([w for w in turn.replans.requests if w.name not in lost], turn.replans.needed_ms),
        [event for event in turn.events if event[1].schedule not in lost],
    )
