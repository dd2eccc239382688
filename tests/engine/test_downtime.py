import pytest
import trio

from rig import DAY, HOUR, MINUTE, entry


@pytest.fixture(params=["stop", "crash", "suspend"])
def outage(request, rig):
    """The rules are the same however the time was lost."""

    async def outage(for_s):
        if request.param == "suspend":
            rig.wall.step(for_s)
        else:
            await rig.restart(down_s=for_s, crash=request.param == "crash")
        await trio.sleep(2)

    return outage


async def test_an_occurrence_within_max_delay_runs_even_under_skip(autojump_clock, rig, outage):
    rig.wall.set("2027-03-01T08:29:47Z")
    await rig.start(entry("a", "30 8 * * *", catch_up="skip"))
    await outage(78)
    assert rig.story() == [(13, "completed")]


async def test_under_skip_todays_runs_and_the_older_are_one_record(autojump_clock, rig, outage):
    await rig.start(entry("a", "0 9 * * *", catch_up="skip"))
    await outage(2 * DAY + HOUR + 5)
    assert rig.story() == [(HOUR, "skipped missed x2"), (2 * DAY + HOUR, "completed")]


@pytest.mark.parametrize(("when", "period_s"), [("every 1s", 1), ("* * * * *", 60)])
async def test_ten_years_become_one_record(autojump_clock, rig, when, period_s):
    await rig.start(entry("a", when))
    await rig.restart(down_s=3650 * DAY)
    await trio.sleep(0.5)
    missed = 3650 * DAY // period_s - 1
    assert rig.story() == [(period_s, f"skipped missed x{missed}"), (3650 * DAY, "completed")]


@pytest.mark.parametrize(
    ("keys", "down_h", "ran_h", "dropped"),
    [
        ({"catch_up": "skip"}, 5.5, [], [(1, 5)]),
        ({"catch_up": "once"}, 5.5, [5], [(1, 4)]),
        ({"catch_up": "once"}, 5, [5], [(1, 4)]),
        ({"catch_up": 3}, 5.5, [1, 2, 3], [(4, 2)]),
        ({"catch_up": 3}, 5, [1, 2, 3, 5], [(4, 1)]),
        ({"catch_up": "all"}, 5, [1, 2, 3, 4, 5], []),
        ({"catch_up": "all", "catch_up_within": "2h"}, 5.5, [4, 5], [(1, 3)]),
        ({"catch_up": 1, "catch_up_within": "3h"}, 5.5, [3], [(1, 4)]),
        ({"catch_up": "once", "catch_up_within": "10m"}, 5.5, [], [(1, 5)]),
    ],
)
async def test_catch_up_chooses_and_overlap_does_not_interfere(
    autojump_clock, rig, outage, keys, down_h, ran_h, dropped
):
    rig.workers.takes_s["a"] = 1
    await rig.start(entry("a", "@hourly", overlap="skip", **keys))
    await outage(down_h * HOUR)
    await trio.sleep(5)
    assert rig.ran() == [hour * HOUR for hour in ran_h]
    others = [r for r in rig.records() if r.state != "completed"]
    assert [(rig.wall.seconds(r.scheduled_ms) / HOUR, r.count) for r in others] == dropped


async def test_only_occurrences_after_a_catch_up_meet_overlap(autojump_clock, rig):
    rig.workers.takes_s["a"] = 4
    await rig.start(entry("a", "every 10s", catch_up="all", overlap="skip"))
    await rig.restart(down_s=30)
    await rig.until(45)
    assert rig.starts() == [30, 34, 38]
    assert rig.story()[3:] == [(40, "skipped overlap")]


@pytest.mark.parametrize("crash", [False, True])
async def test_a_catch_up_goes_on_after_a_restart(autojump_clock, rig, crash):
    rig.workers.takes_s["a"] = 10
    await rig.start(entry("a", "@hourly", catch_up="all"))
    await rig.restart(down_s=3 * HOUR)
    await trio.sleep(5)
    await rig.restart(crash=crash)
    await trio.sleep(MINUTE)
    assert rig.ran() == [HOUR, 2 * HOUR, 3 * HOUR]
