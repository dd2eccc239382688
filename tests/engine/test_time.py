import pytest
import trio

from rig import DAY, HOUR, MINUTE, entry
from schedsup_actors.timing import jitter_ms


async def test_each_occurrence_starts_at_its_instant(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *"))
    await rig.until(125)
    assert rig.starts() == rig.ran() == [60, 120]
    assert [(r.state, r.late_ms, r.source) for r in rig.records()] == [
        ("completed", 0, "timer")
    ] * 2
    assert len(rig.logged("run.started")) == len(rig.logged("run.finished")) == 2


async def test_an_early_timer_gives_one_run_and_not_before_its_instant(autojump_clock, rig):
    rig.wall.drift(0.98)
    await rig.start(entry("a", "every 10s"))
    await rig.until(15)
    assert rig.ran() == [10]
    assert 10 <= rig.starts()[0] < 10.01


@pytest.mark.parametrize(
    ("start", "when", "zone", "dst", "expected_s"),
    [
        ("2027-03-28T00:00Z", "30 1 * * *", "Europe/London", "literal", []),
        ("2027-10-31T00:00Z", "30 1 * * *", "Europe/London", "literal", [1800, 5400]),
        ("2023-10-28T23:30Z", "0 2 * * *", "Europe/Berlin", "once", [1800]),
        ("2026-03-08T06:00Z", "30 2 * * *", "America/New_York", "once", [3600]),
        ("2027-10-31T00:00Z", "every 2h", "Europe/London", "once", [7200, 14400]),
    ],
)
async def test_a_dst_change_causes_no_miss(autojump_clock, rig, start, when, zone, dst, expected_s):
    rig.wall.set(start)
    await rig.start(entry("a", when, timezone=zone, dst=dst))
    for _ in range(8):
        rig.wall.step(30 * MINUTE - 2)
        await trio.sleep(2)
    await trio.sleep(1)
    assert rig.story() == [(due_s, "completed") for due_s in expected_s]


async def test_a_weekly_interval_that_is_restarted_daily_runs_weekly(autojump_clock, rig):
    await rig.start(entry("a", "every 7d"))
    for _ in range(15):
        await rig.restart(down_s=DAY)
        await trio.sleep(1)
    assert rig.story() == [(7 * DAY, "completed"), (14 * DAY, "completed")]


async def test_jitter_delays_by_its_hash_across_a_restart(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *", jitter="30s"))
    await rig.until(60.001)
    await rig.restart()
    await rig.until(155)
    delays_ms = [jitter_ms("a", rig.wall.zero_ms + s * 1000, 30_000) for s in (60, 120)]
    assert min(delays_ms) > 1
    assert [record.late_ms for record in rig.records()] == delays_ms


async def test_jitter_longer_than_the_period_keeps_order_and_misses_nothing(autojump_clock, rig):
    await rig.start(entry("a", "every 1s", jitter="10s", overlap="queue-one"))
    await rig.until(41)
    assert [due_s for due_s, _ in rig.story()][:30] == list(range(1, 31))
    assert rig.ran() == sorted(rig.ran())
    assert "missed" not in {record.reason for record in rig.records()}


async def test_a_step_forward_is_noticed_within_a_second(autojump_clock, rig):
    await rig.start(entry("a", "@hourly"))
    await trio.sleep(0.5)
    rig.wall.step(HOUR)
    await trio.sleep(1.1)
    assert rig.ran() == [HOUR]
    assert [event["by_ms"] for event in rig.logged("clock.jumped")] == [HOUR * 1000]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_step_back_repeats_nothing(autojump_clock, rig, restart):
    await rig.start(entry("a", "* * * * *"))
    await rig.until(61)
    rig.wall.step(-HOUR)
    if restart:
        await rig.restart()
    await trio.sleep(65)
    rig.wall.step(HOUR - 70)
    await rig.until(121)
    assert rig.story() == [(60, "completed"), (120, "completed")]
    assert not rig.logged("clock.behind")


async def test_a_floor_far_ahead_is_an_error_that_names_the_remedy(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *"))
    await rig.restart(down_s=-2 * HOUR)
    await trio.sleep(1)
    [event] = rig.logged("clock.behind")
    assert event["level"] == "error"
    assert "schedule reset a" in event["error"]


async def test_a_first_run_happens_once_ever(autojump_clock, rig):
    await rig.start(entry("a", "every 1m", first_run="now"), entry("b", "every 1m"))
    await rig.until(10)
    await rig.restart()
    await rig.until(61)
    assert (rig.ran("a"), rig.ran("b")) == ([0, 60], [60])


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [
        ("skip", [(0, "skipped missed x3")]),
        ("once", [(0, "skipped missed x2"), (2 * HOUR, "completed")]),
        ("all", [(0, "completed"), (HOUR, "completed"), (2 * HOUR, "completed")]),
    ],
)
async def test_a_first_run_can_be_missed_like_any_other(autojump_clock, rig, catch_up, expected):
    await rig.start(entry("a", "every 1h", first_run="now", jitter="1m", catch_up=catch_up))
    await rig.restart(down_s=2.5 * HOUR)
    await trio.sleep(MINUTE + 1)
    assert rig.story() == expected


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("at 2027-03-01 08:00:05", [(5, "completed")]),
        ("at 2027-03-01 07:58", [(-120, "completed")]),
        ("at 2027-03-01 07:00", [(-HOUR, "skipped missed")]),
        ("manual", []),
    ],
)
async def test_at_is_decided_once(autojump_clock, rig, when, expected):
    await rig.start(entry("a", when, first_run="now"))
    await rig.until(10)
    await rig.restart()
    await rig.until(20)
    assert rig.story() == expected


@pytest.mark.parametrize(("catch_up", "fate"), [("once", "completed"), ("skip", "skipped missed")])
async def test_an_at_that_passes_during_downtime_meets_catch_up(
    autojump_clock, rig, catch_up, fate
):
    await rig.start(entry("a", "at 2027-03-01 09:00", catch_up=catch_up))
    await rig.restart(down_s=DAY)
    await trio.sleep(1)
    assert rig.story() == [(HOUR, fate)]


async def test_reboot_fires_for_each_start_but_not_for_a_restart_of_actors_or_an_edit(
    autojump_clock, rig
):
    await rig.start(entry("a", "@reboot"), entry("b", "every 3s"))
    await rig.until(1)
    rig.disk.fail(RuntimeError())
    await rig.until(5)
    assert rig.logged("actor.restarted")
    await rig.edit([entry("a", "@reboot", retries=1)])
    await rig.until(10)
    await rig.restart()
    await rig.until(15)
    assert rig.story("a") == [(0, "completed"), (10, "completed")]


async def test_a_reboot_that_a_stop_overtook_has_a_record(autojump_clock, rig):
    await rig.start(entry("a", "@reboot", jitter="20s"))
    await rig.restart(down_s=10)
    await rig.until(31)
    assert rig.story() == [(0, "skipped missed"), (10, "completed")]
