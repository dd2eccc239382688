"""A burst is committed ahead of its instant, and nothing else about it changes."""

import pytest
import trio

from rig import HOUR, MINUTE, entry, open_rig
from schedsup.service.entries import EntryBatch
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.messages import Reset, Trigger
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy.dry_run import first_decisions
from schedsup_actors.policy.due_queue import MIN_STAGED

PREPARED, COMMITTED = MINUTE - 0.1, MINUTE - 0.005


def burst(**keys):
    return [entry(f"job-{number}", "every 1m", **keys) for number in range(MIN_STAGED)]


async def test_a_burst_starts_at_its_instant_although_a_commit_takes_time(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst())
        rig.disk.commit_s = 0.003
        await rig.until(1.5 * MINUTE)
        assert rig.starts() == [MINUTE] * MIN_STAGED


async def test_a_run_that_ends_just_before_the_instant_is_no_overlap(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["job-7"] = MINUTE - 0.002
        await rig.start(*burst())
        await rig.until(2.5 * MINUTE)
        assert rig.starts("job-7") == [MINUTE, 2 * MINUTE]


async def test_a_first_run_in_a_burst_happens_once(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst(first_run="now"))
        await rig.until(1.5 * MINUTE)
        assert rig.ran("job-0") == [0, MINUTE]


async def test_what_is_left_of_a_burst_waits_out_a_step_back(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst(session="shared", overlap="queue-one"))
        await rig.until(MINUTE - 0.001)
        rig.wall.step(-HOUR)
        await rig.edit([entry("other", "every 1s")])
        await rig.until(MINUTE - HOUR + 2.5)
        assert len(rig.ran("other")) == 2
        assert rig.ran("job-1") == []


async def start_burst(rig, *others, until=COMMITTED, **limits):
    await rig.start(*burst(), *others, **limits)
    await rig.until(until)
    assert rig.workers.prepared
    assert bool(rig.staged()) == (until >= COMMITTED)


@pytest.mark.parametrize("enabled", [True, False])
async def test_an_edit_voids_a_run_that_is_only_prepared(rig, autojump_clock, enabled):
    await start_burst(rig, until=PREPARED)
    await rig.edit([new := entry("job-7", "every 1m", command="new", enabled=enabled)])
    assert rig.wall.seconds() == PREPARED
    await rig.until(MINUTE + 1)
    assert [attempt.launch.job for attempt in rig.attempts("job-7")] == [new.job] * enabled


@pytest.mark.parametrize("enabled", [True, False])
async def test_an_edit_after_the_commit_is_answered_after_the_start(rig, autojump_clock, enabled):
    await start_burst(rig)
    await rig.edit([new := entry("job-7", "every 1m", command="new", enabled=enabled)])
    assert rig.starts("job-7") == [MINUTE]
    await rig.until(2 * MINUTE + 1)
    assert [attempt.launch.job for attempt in rig.attempts("job-7")[1:]] == [new.job] * enabled


async def test_an_edit_also_waits_for_a_run_that_was_not_launched_ahead(rig, autojump_clock):
    rig.workers.start_s = 0.5
    await rig.start(entry("job", "manual"))
    await rig.tree.ask(Trigger("job"))
    await rig.edit([], ["job"])
    assert rig.starts() == [0.5]


@pytest.mark.parametrize(
    ("keys", "fate"),
    [
        ({"when": "every 1m"}, "completed"),
        ({"when": "every 1h"}, "skipped rescheduled"),
        ({"when": "every 1m", "enabled": False}, "skipped disabled"),
        (None, "skipped removed"),
    ],
)
async def test_a_run_that_is_handed_back_follows_an_edit(rig, autojump_clock, keys, fate):
    rig.workers.start_s, rig.workers.is_full = 0.25, True
    await rig.start(entry("job", "every 1m", python="jobs:old"))
    await rig.until(MINUTE + 0.1)
    new = keys and entry("job", python="jobs:new", **keys)
    await rig.edit([new] if new else [], [] if new else ["job"])
    rig.workers.is_full = False
    await rig.until(MINUTE + 5)
    assert rig.story() == [(MINUTE, fate)]
    assert [a.launch.job for a in rig.attempts()] == ([new.job] if fate == "completed" else [])


async def test_a_reset_after_the_commit_repeats_nothing(rig, autojump_clock):
    await start_burst(rig)
    await rig.tree.ask(Reset("job-7"))
    await rig.until(MINUTE + 1)
    assert rig.story("job-7") == [(MINUTE, "completed")]


@pytest.mark.parametrize(
    ("at_s", "story"),
    [
        (PREPARED, [(PREPARED, "completed"), (MINUTE, "completed")]),
        (COMMITTED, [(MINUTE, "completed"), (COMMITTED, "skipped overlap")]),
    ],
)
async def test_a_manual_run_takes_its_place_in_the_history(rig, autojump_clock, at_s, story):
    await rig.start(*burst(overlap="skip"))
    await rig.until(at_s)
    await rig.tree.ask(Trigger("job-7"))
    await rig.until(MINUTE + 1)
    assert rig.story("job-7") == story


async def test_what_is_only_prepared_follows_the_clock(rig, autojump_clock):
    await start_burst(rig, until=PREPARED)
    rig.wall.step(-5)
    await rig.until(MINUTE + 1)
    assert rig.starts() == [MINUTE] * MIN_STAGED


async def test_what_waits_for_room_follows_the_clock(rig, autojump_clock):
    rig.workers.start_s = 0.001
    await start_burst(rig, until=MINUTE + 0.0205, max_running=4)
    rig.wall.step(-5)
    await rig.until(MINUTE + 1)
    assert len(rig.attempts()) == MIN_STAGED
    assert sum(start_s < MINUTE for start_s in rig.starts()) <= 4


async def test_a_stop_finishes_what_is_committed_and_leaves_the_rest(rig, autojump_clock):
    await start_burst(rig, max_running=10)
    await rig.stop()
    assert (rig.story(), rig.staged()) == ([(MINUTE, "completed")] * 10, [])
    await rig.start(*burst())
    await rig.until(MINUTE + 1)
    assert rig.story() == [(MINUTE, "completed")] * MIN_STAGED


@pytest.mark.parametrize("ending", ["crash", "lose_power"])
async def test_a_crash_leaves_at_most_max_running_in_doubt(rig, autojump_clock, ending):
    rig.workers.start_s, rig.disk.commit_s = 0.001, 0.002
    step = entry("step", None, after=["job-0"])
    await start_burst(rig, step, until=MINUTE + 0.0505, max_running=10)
    await getattr(rig, ending)()
    assert rig.records() == []
    await rig.start(*burst(), step)
    await rig.until(MINUTE + 1)
    assert rig.story("step") == [(MINUTE, "completed")]
    in_doubt = rig.story().count((MINUTE, "indeterminate supervisor_lost"))
    assert 0 < in_doubt <= 10
    assert rig.story().count((MINUTE, "completed")) == MIN_STAGED + 1 - in_doubt
    assert {record.has_output for record in rig.records() if record.state == "completed"} == {False}
    assert rig.staged() == []


async def test_a_dry_run_after_a_crash_shows_only_what_was_not_staged(rig, autojump_clock):
    await start_burst(rig, max_running=10)
    await rig.crash()
    now_ms = rig.wall.zero_ms + MINUTE * 1000
    records = first_decisions(rig.store.snapshot(), burst(), Limits(), RunMode(), now_ms)
    assert [record.schedule for record in records] == [job.name for job in burst()[10:]]


async def test_a_staged_run_times_out_or_fails_and_is_retried(rig, autojump_clock):
    rig.workers.start_s = 0.003
    rig.workers.takes_s["job-0"] = HOUR
    rig.workers.ends["job-1"].append("failed")
    jobs = burst(timeout="1s")
    jobs[1] = entry("job-1", "every 1m", retries=1, retry_delay="1s")
    await rig.start(*jobs)
    await rig.until(MINUTE + 5)
    [slow], [failed, _] = rig.attempts("job-0"), rig.attempts("job-1")
    assert slow.was_staged and failed.was_staged
    assert 1 <= slow.end_s - slow.start_s < 1.2
    assert rig.story("job-0") == [(MINUTE, "failed timeout")]
    assert rig.story("job-1") == [(MINUTE, "completed")]


async def test_a_long_burst_does_not_hold_up_a_schedules_next_occurrence(rig, autojump_clock):
    await rig.start(entry("often", "every 1s"), *burst())
    await rig.until(PREPARED)
    rig.workers.start_s = 0.03
    await rig.until(MINUTE + 0.01)
    assert "often" in {record.schedule for record in rig.staged()}
    await rig.until(MINUTE + 1.01)
    decided = [r for r in (*rig.records(), *rig.staged()) if r.schedule == "often"]
    assert rig.wall.seconds(max(record.scheduled_ms for record in decided)) == MINUTE + 1


async def test_a_tick_records_the_burst_that_it_stages(autojump_clock):
    jobs = [entry(f"job-{number}", "every 1m") for number in range(3 * MIN_STAGED)]
    async with open_rig() as rig:
        await rig.tick(*jobs)
        rig.wall.step(MINUTE)
        rig.disk.commit_s = 0.003  # meanwhile the plans gather
        await rig.tick(*jobs)
        assert any(attempt.was_staged for attempt in rig.attempts())
        assert (rig.story(), rig.staged()) == ([(MINUTE, "completed")] * len(jobs), [])


@pytest.mark.parametrize("crash", [False, True])
async def test_stored_one_shots_stay_loaded_while_they_are_staged(rig, autojump_clock, crash):
    await rig.start(max_running=10)
    keys = {"when": "at 2027-03-01T08:01:00Z", "command": "true"}
    await rig.service.store_entries(EntryBatch([{"name": j.name, **keys} for j in burst()]))
    await rig.until(COMMITTED)
    assert rig.staged()
    if crash:
        await rig.restart(crash=True)
    else:
        await rig.stored.unload(ahead_ms=0)
    await trio.sleep(10)
    assert [second for second, _ in rig.story()] == [MINUTE] * MIN_STAGED
    assert len(rig.attempts()) == MIN_STAGED - 10 * crash
    assert (rig.store.count_stored(), rig.logged("actor.restarted")) == (0, [])
