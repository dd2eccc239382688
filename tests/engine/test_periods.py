"""`start` and `end` under the real engine, on a virtual clock that begins at 08:00 UTC."""

import pytest

from rig import HOUR, MINUTE, entry, on_a_host_in
from schedsup.service.entries import EntryBatch


def at(minute):
    return f"2027-03-01T08:{minute:02}:00Z"


def minutes(rig):
    return [due_s / MINUTE for due_s in rig.ran()]


@pytest.fixture(params=["config", "stored"])
def define(request, rig):
    async def define(when, **keys):
        if request.param == "config":
            await rig.edit([entry("a", when, **keys)])
        else:
            stored = {"name": "a", "when": when, "command": "true", **keys}
            await rig.service.store_entries(EntryBatch([stored]))

    return define


@pytest.mark.parametrize(
    ("when", "expected"), [("every 5m", [7, 12, 17]), ("*/5 * * * *", [10, 15])]
)
async def test_nothing_runs_outside_the_period(autojump_clock, rig, define, when, expected):
    await rig.start()
    await define(when, start=at(7), end=at(17), first_run="now")
    assert (await rig.service.schedule("a")).next_at == at(expected[0]).replace("Z", ".000Z")
    await rig.until(30 * MINUTE)
    assert rig.story() == [(minute * MINUTE, "completed") for minute in expected]
    assert (await rig.service.schedule("a")).next_at is None


async def test_a_start_in_the_past_sets_the_grid_and_owes_nothing(autojump_clock, rig, define):
    await rig.start()
    await define("every 10m", start="2027-03-01T07:03:00Z", catch_up="all")
    await rig.until(15 * MINUTE)
    assert rig.story() == [(3 * MINUTE, "completed"), (13 * MINUTE, "completed")]


async def test_a_later_end_counts_from_its_edit_and_keeps_the_grid(autojump_clock, rig, define):
    await rig.start()
    await define("every 2m", end=at(4), catch_up="all")
    await rig.until(9 * MINUTE)
    await define("every 2m", end=at(12), catch_up="all")
    await rig.until(10 * MINUTE + 1)
    await define("every 2m", end=at(14), catch_up="all")
    await rig.until(20 * MINUTE)
    assert rig.story() == [(minute * MINUTE, "completed") for minute in (2, 4, 10, 12, 14)]


async def test_an_edit_of_the_period_does_not_repeat_an_at(autojump_clock, rig, define):
    await rig.start()
    await define(f"at {at(1)}", end=at(5))
    await rig.until(MINUTE + 1)
    await define(f"at {at(1)}", end=at(6))
    await rig.until(10 * MINUTE)
    assert rig.story() == [(MINUTE, "completed")]


async def test_only_the_period_is_caught_up_after_an_outage(autojump_clock, rig, define):
    await rig.start()
    await define("every 5m", start=at(10), end=at(20), catch_up="all")
    await rig.restart(down_s=HOUR, crash=True)
    await rig.until(HOUR + 10 * MINUTE)
    assert (minutes(rig), len(rig.records())) == ([10, 15, 20], 3)


async def test_an_edit_while_down_accounts_for_the_old_period_only(autojump_clock, rig):
    await rig.start(entry("a", "every 5m", end=at(10)))
    await rig.restart(entry("a", "every 5m", end=at(40)), down_s=32 * MINUTE)
    await rig.until(HOUR)
    assert minutes(rig) == [35, 40]
    assert rig.story()[0] == (5 * MINUTE, "skipped rescheduled x2")


async def test_a_change_of_the_hosts_zone_is_no_edit_of_a_local_period(autojump_clock, rig):
    schedule = entry("a", "every 5m", start="2027-02-01", catch_up="all")
    await rig.start(on_a_host_in("UTC", schedule))
    await rig.restart(on_a_host_in("Europe/Paris", schedule), down_s=11 * MINUTE)
    await rig.until(12 * MINUTE)
    assert minutes(rig) == [5, 10]


async def test_reboot_runs_only_within_the_period(autojump_clock, rig):
    await rig.start(entry("a", "@reboot", start=at(5), end=at(15)))
    for minute in (10, 20):
        await rig.until(minute * MINUTE)
        await rig.restart()
    await rig.until(25 * MINUTE)
    assert [round(minute) for minute in minutes(rig)] == [10]


async def test_a_time_that_is_left_out_is_no_occurrence_and_no_miss(autojump_clock, rig, define):
    await rig.start()
    await define(["*/5 * * * *", f"at {at(3)}"], not_on=["0-1,5-16 8 * * *"], first_run="now")
    await rig.until(22 * MINUTE)
    assert rig.story() == [(3 * MINUTE, "completed"), (20 * MINUTE, "completed")]
