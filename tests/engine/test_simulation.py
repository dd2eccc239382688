"""A quick set of simulations, and proof that they can fail."""

import pytest

from schedsup.state.catalog import HORIZON_MS, Catalog
from schedsup_actors.admission import Admission
from schedsup_actors.model.messages import Orders
from schedsup_actors.policy import clock_readings, dispatcher, edits
from schedsup_actors.policy.due_queue import DueQueue
from schedsup_actors.policy.runs import ActiveRuns, Phase
from schedsup_actors.policy.steps import Steps
from schedsup_actors.store.tables import Tables
from simulation import BrokenPromise, simulate

SEEDS = range(6)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_under_random_faults(seed):
    tally = simulate(seed)
    assert tally["runs"] > 100
    assert tally["stored edits"] > 10


@pytest.mark.parametrize("seed", range(3))
def test_each_step_has_each_of_its_roots_occurrences_once(seed):
    assert simulate(seed, pipeline=True)["steps"] > 100


def test_a_seed_replays_the_same():
    assert simulate(1) == simulate(1)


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


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (launch_before_fsync, "before it was on disk"),
        (no_generation_check, "started twice|definition fired|unaccounted|two records"),
        (lane_freed_early, "in a busy session"),
        (hosts_zone_is_an_edit, "unaccounted|two records"),
        (edits_count_from_now, "unaccounted"),
        (every_clock_is_believed, "swept by a wrong clock"),
        (sweep_keeps_only_the_newest, "swept too soon"),
        (backfills_skip_an_occurrence, "a backfill has not one record"),
        (deletes_reach_only_the_row, "definition fired"),
        (overdue_rows_are_not_loaded, "one-shot was lost|not as its last edit"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match=finding):
        for seed in range(20):
            simulate(seed)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (passes_live_only_in_memory, "step's occurrence was lost|still kept"),
        (an_upstream_is_not_awaited, "before its upstreams were over"),
    ],
)
def test_a_bug_in_steps_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    with pytest.raises(BrokenPromise, match=finding):
        for seed in range(20):
            simulate(seed, pipeline=True)
