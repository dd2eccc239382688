"""A start's first decisions, made by the real gate, with no actors and nothing written."""

from collections.abc import Collection

from msgspec.structs import replace

from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.messages import Due
from schedsup_actors.model.records import Record, Snapshot
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy.clock_readings import observe, stored_readings
from schedsup_actors.policy.due_queue import FLOWING_S
from schedsup_actors.policy.gate import Gate
from schedsup_actors.policy.planning import plan


def first_decisions(
    snapshot: Snapshot,
    schedules: Collection[Schedule],
    limits: Limits,
    run_mode: RunMode,
    now_ms: int,
) -> list[Record]:
    """Oldest first. No run ends, so what waits behind one stays `queued`."""
    age_ms = limits.history_age_ms
    expired_ms = observe(stored_readings(snapshot.items), now_ms, age_ms).believed_ms - age_ms
    gate = Gate(snapshot, "", limits, run_mode, lambda: expired_ms)
    gate.due.may_stage = False
    gate.set_time(now_ms, 0)
    gate.recover([r for r in snapshot.open_records if not r.in_attempt], schedules)
    records: dict[int, Record] = {}
    while True:
        for run in gate.running.runs.values():  # as if it had been reported as started
            gate.running.give_back(run, gate.limiter.catch_up)
        gate.advance()
        turn = gate.take()
        records |= {record.id: record for record in turn.batch.records}
        if not (turn.batch or turn.replans.requests or gate.due.undecided):
            keys = sorted(records.keys() - {run.id for run in snapshot.staged})
            return [replace(records[key], owner=None, state=None) for key in keys]
        requests = turn.replans.requests
        plans = (plan(w.schedule, w.cursor, w.generation, now_ms) for w in requests if w.schedule)
        due = [each for each in plans if each and each.fire_ms <= now_ms]
        gate.on_due(Due(sorted(due, key=lambda plan: plan.fire_ms)))
        gate.set_time(now_ms, gate.turn.monotonic_s + FLOWING_S)
