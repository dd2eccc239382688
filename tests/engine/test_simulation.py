"""A quick set of simulations, and proof that they can fail."""

from unittest import mock

import pytest
from msgspec.structs import replace

from schedsup.state.catalog import HORIZON_MS, Catalog
from schedsup_actors.admission import Admission
from schedsup_actors.model.messages import Orders
from schedsup_actors.model.stage_log import StageLog
from schedsup_actors.policy import clock_readings, dispatcher, edits, staging
from schedsup_actors.policy.due_queue import DueQueue
from schedsup_actors.policy.gate import Gate
from schedsup_actors.policy.runs import ActiveRuns, Phase
from schedsup_actors.policy.staging import Staging
from schedsup_actors.policy.steps import Steps
from schedsup_actors.store import tables
from schedsup_actors.store.tables import Tables
from simulation import BrokenPromise, simulate

SMALL = 4  # steady schedules


@pytest.mark.parametrize(("seed", "size"), [(0, 10), (2, 60), (4, SMALL)])
def test_the_promises_hold_under_random_faults(seed, size):
    tally = simulate(seed, size=size)
    assert tally["runs"] > 100
    assert tally["stored edits"] > 10
    assert all(tally[f"{kind} runs"] for kind in ("command", "worker", "shared", "app"))


def test_the_promises_hold_while_bursts_are_staged():
    tally = simulate(1, size=10) + simulate(3, size=SMALL) + simulate(5, size=SMALL)
    assert tally["staged runs"] > 500
    assert tally["prepared runs"] > 500
    assert tally["staged runs found running"]
    assert tally["staged runs found completed"]


@pytest.mark.parametrize("seed", range(3))
def test_each_step_has_each_of_its_roots_occurrences_once(seed):
    assert simulate(seed, pipeline=True)["steps"] > 100


def test_a_seed_replays_the_same():
    assert simulate(1, size=1) == simulate(1, size=1)


def launch_before_fsync(patch):
    commit = Admission._commit

    async def hasty(self, turn):
        await self._workers.send(Orders(list(turn.orders)))
        turn.orders.clear()
        return await commit(self, turn)

    patch.setattr(Admission, "_commit", hasty)


def no_generation_check(patch):
    patch.setattr(DueQueue, "_is_current", lambda self, plan: plan.name in self._table.generations)


def lane_freed_early(patch):
    fire_alarms = ActiveRuns.fire_alarms

    def careless(self):
        fire_alarms(self)
        for run in self.runs.values():
            if run.phase is Phase.TIMED_OUT and run.slots[0].key == run.lane:
                self.give_back(run, run.slots[0])

    patch.setattr(ActiveRuns, "fire_alarms", careless)


def hosts_zone_is_an_edit(patch):
    patch.setattr(edits, "_same_zone", lambda cursor, new: cursor.timezone == new.timezone)


def edits_count_from_now(patch):
    patch.setattr(edits, "counts_from_ms", lambda edited_ms, seen_ms, now_ms: now_ms)


def every_clock_is_believed(patch):
    patch.setattr(clock_readings, "LEAP_MS", 2**62)


def sweep_keeps_only_the_newest(patch):
    patch.setattr(Tables, "_outliving", lambda *_: [])


def backfills_skip_an_occurrence(patch):
    second = dispatcher.second_instant
    patch.setattr(dispatcher, "second_instant", lambda r: 2 * second(r) - r.scheduled_ms)


def deletes_reach_only_the_row(patch):
    in_memory = Catalog.in_memory

    def forgetful(self, definitions):
        return {name: new for name, new in in_memory(self, definitions).items() if new}

    patch.setattr(Catalog, "in_memory", forgetful)


def overdue_rows_are_not_loaded(patch):
    due_entries = Tables.due_entries

    def only_ahead(self, after_ms, until_ms, limit):
        return due_entries(self, until_ms - HORIZON_MS, until_ms, limit)

    patch.setattr(Tables, "due_entries", only_ahead)


def passes_live_only_in_memory(patch):
    patch.setattr(Steps, "load", lambda *_: None)


def an_upstream_is_not_awaited(patch):
    def is_awaited(self, name, origin, ahead):
        return name != "b"

    patch.setattr(Steps, "_is_awaited", is_awaited)


def staged_before_fsync(patch):
    commit = Admission._commit

    async def hasty(self, turn):
        if not turn.batch.records:
            await self._workers.send(Orders(list(turn.orders)))
            turn.orders.clear()
        return await commit(self, turn)

    patch.setattr(Admission, "_commit", hasty)


def staged_runs_do_not_wait(patch):
    launch_order = staging.launch_order
    patch.setattr(staging, "launch_order", lambda *args: launch_order(*args[:-1], 0))


def edits_are_answered_at_once(patch):
    patch.setattr(Gate, "unstarted_runs", lambda *_: [])


def what_is_prepared_outlives_an_edit(patch):
    prepare, known = Staging._prepare, {}

    def once(self, plan):
        if run := prepare(self, plan):
            job = known.setdefault((plan.name, plan.fire_ms), run.launch.job)
            run.launch = replace(run.launch, job=job)
        return run

    patch.setattr(Staging, "_prepare", once)


def staged_runs_hold_no_lane(patch):
    admit = dispatcher.Dispatcher.admit

    def blindly(self, *args):
        with mock.patch.object(self, "settle", lambda _: None):
            return admit(self, *args)

    patch.setattr(dispatcher.Dispatcher, "admit", blindly)


def ends_are_not_logged(patch):
    patch.setattr(staging, "StageLog", lambda records, started, _: StageLog(records, started, []))


def recovery_ignores_stage_logs(patch):
    patch.setattr(tables, "is_unsettled", lambda *_: False)


def assert_caught(finding, seed, **options):
    """That seed catches it. Others are tried only if a change has moved the races."""
    with pytest.raises(BrokenPromise, match=finding):
        for each in range(seed, seed + 60, 2):
            simulate(each, **options)


@pytest.mark.parametrize(
    ("plant", "finding", "seed"),
    [
        (launch_before_fsync, "before it was on disk", 0),
        (no_generation_check, "started twice|definition fired|unaccounted|two records", 4),
        (lane_freed_early, "in a busy session", 6),
        (hosts_zone_is_an_edit, "unaccounted|two records", 0),
        (edits_count_from_now, "unaccounted", 0),
        (every_clock_is_believed, "swept by a wrong clock", 0),
        (sweep_keeps_only_the_newest, "swept too soon", 0),
        (backfills_skip_an_occurrence, "a backfill has not one record", 6),
        (deletes_reach_only_the_row, "definition fired", 8),
        (overdue_rows_are_not_loaded, "one-shot was lost|not as its last edit", 0),
        (staged_before_fsync, "before it was on disk", 3),
        (staged_runs_do_not_wait, "before its instant", 1),
        (edits_are_answered_at_once, "definition fired", 1),
        (what_is_prepared_outlives_an_edit, "definition fired", 5),
        (staged_runs_hold_no_lane, "in a busy session", 3),
        (ends_are_not_logged, "more than max_running are in doubt", 19),
        (recovery_ignores_stage_logs, "started twice|has no record", 9),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, finding, seed):
    plant(monkeypatch)
    assert_caught(finding, seed, size=SMALL)


@pytest.mark.parametrize(
    ("plant", "finding", "seed"),
    [
        (passes_live_only_in_memory, "step's occurrence was lost|still kept", 0),
        (an_upstream_is_not_awaited, "before its upstreams were over", 0),
    ],
)
def test_a_bug_in_steps_is_caught(monkeypatch, plant, finding, seed):
    plant(monkeypatch)
    assert_caught(finding, seed, pipeline=True, size=1)
