"""Long catch-ups, long streaks of skips, and waits that a server asks for."""

import pytest
import trio

from rig import DAY, HOUR, MINUTE, entry, on_a_host_in
from schedsup_actors.policy.limits import CATCH_UP_WINDOW


@pytest.mark.parametrize("crash", [False, True])
async def test_a_long_catch_up_waits_as_one_record_and_runs_in_order(autojump_clock, rig, crash):
    rig.workers.takes_s["a"] = 0.1
    await rig.start(entry("a", "0 * * * *", catch_up="all"))
    await rig.restart(down_s=100 * HOUR + 1)
    await trio.sleep(2.05)
    assert [r.count for r in rig.store.open_records() if not r.state] == [None, 78]

    await rig.restart(crash=crash)
    await trio.sleep(MINUTE)

    assert rig.ran() == [hour * HOUR for hour in range(1, 101)]
    assert sorted(second for second, _ in rig.story()) == rig.ran()


async def test_what_is_left_of_a_catch_up_is_dropped_with_its_count(autojump_clock, rig):
    rig.workers.takes_s["a"] = 1
    await rig.start(entry("a", "0 * * * *", catch_up="all"))
    await rig.restart(down_s=1500 * HOUR + 30 * MINUTE)
    await trio.sleep(0.5)
    await rig.edit([], ["a"])
    assert rig.story() == [
        (1001 * HOUR, "skipped missed x500"),
        (HOUR, "running"),
        (2 * HOUR, "skipped removed x999"),
    ]


async def test_a_catch_up_keeps_its_instants_when_the_hosts_zone_changes(autojump_clock, rig):
    rig.workers.takes_s["a"] = 1
    await rig.start(daily := entry("a", "0 9 * * *", catch_up="all"))
    await rig.restart(down_s=30 * DAY)
    await trio.sleep(2.5)
    await rig.restart(on_a_host_in("Asia/Tokyo", daily))
    await trio.sleep(MINUTE)
    assert rig.ran() == [day * DAY + HOUR for day in range(30)]


async def test_many_catch_ups_make_small_commits_and_hold_up_no_other(autojump_clock, rig):
    behind = [entry(f"b{n}", "0 * * * *", catch_up="all") for n in range(200)]
    rig.workers.takes_s |= {schedule.name: 0.25 for schedule in behind}
    await rig.start(*behind, entry("punctual", "every 1s"), max_running=50)
    rig.disk.commit_s = 0.01
    await rig.restart(down_s=500 * HOUR + 30 * MINUTE)
    await trio.sleep(4)

    assert len(rig.store.open_records()) <= 200 + 50
    assert len(rig.ran()) > 10 * CATCH_UP_WINDOW
    late_s = [attempt.start_s - attempt.due_s for attempt in rig.attempts("punctual")[-3:]]
    assert len(late_s) == 3
    assert max(late_s) < 0.3


async def test_the_latest_run_and_failure_outlive_any_number_of_skips(autojump_clock, rig):
    rig.workers.ends["a"] = ["failed"]
    await rig.start(entry("a", "every 1s"), history_records=5)
    await rig.until(1.5)
    rig.workers.takes_s["a"] = 60
    await rig.until(61.5)
    await rig.stop()

    story = rig.story("a")
    assert story[:2] == [(1, "failed exit"), (2, "completed")]
    assert [fate for _, fate in story[2:]] == ["skipped overlap"] * 5
    first, second = rig.store.history("a", 6), rig.store.history("a", 6, rig.records()[1].id)
    assert first + second == rig.records("a")[::-1]


async def test_a_run_that_outlasts_the_history_ages_from_its_end(autojump_clock, rig):
    rig.workers.takes_s["a"] = 20 * MINUTE
    await rig.start(entry("a", "@yearly", first_run="now"), history_age_ms=10 * MINUTE * 1000)
    await rig.until(29 * MINUTE)
    assert rig.story() == [(0, "completed")]
    await rig.until(32 * MINUTE)
    assert rig.story() == []


async def test_a_retry_waits_as_long_as_the_server_asked(autojump_clock, rig):
    rig.workers.ends["a"], rig.workers.reports["a"] = ["failed"], {"retry_after_ms": 30_000}
    await rig.start(entry("a", "@yearly", first_run="now", retries=1))
    await rig.until(MINUTE)
    assert rig.starts() == [0, 30]
