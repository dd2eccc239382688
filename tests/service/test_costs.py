"""Costs by the days of a calendar, and budgets by any 24 hours."""

import random

import pytest

from rig import DAY, HOUR, entry
from schedsup_actors.model.errors import RequestError
from schedsup_actors.timing import parse_instant


def agent(name, when, **keys):
    return entry(name, when, command=None, agent="claude", prompt="Go on.", **keys)


async def run_at(rig, instant, name, usd):
    rig.wall.step((parse_instant(instant) - rig.wall()) / 1000)
    return await run_now(rig, name, usd)


async def run_now(rig, name, usd):
    rig.workers.reports[name] = {"cost_usd": usd, "tokens": 100}
    record = await rig.service.trigger(name)
    await rig.until(rig.wall.seconds() + 2)
    return record


async def test_a_run_counts_on_its_local_day_across_a_change_of_the_clocks(autojump_clock, rig):
    await rig.start(agent("a", "@yearly", max_usd=9), agent("b", "@yearly"))
    await run_at(rig, "2027-03-13T04:59:00Z", "a", 8)  # the day before the first
    await run_at(rig, "2027-03-14T04:59:00Z", "a", 1)  # 23:59 in New York
    await run_at(rig, "2027-03-15T03:59:00Z", "a", 2)  # 23:59 again, 23 hours later
    rig.store.sweep(0, 999, 0)
    await run_at(rig, "2027-03-15T04:00:00Z", "a", 4)
    await run_now(rig, "b", 0.5)
    report = await rig.service.cost_by_day(3, "America/New_York", limit=1)
    assert report.dates == ["2027-03-13", "2027-03-14", "2027-03-15"]
    assert [day.cost_usd for day in report.days] == [1, 2, 4.5]
    [row] = report.schedules
    assert (row.schedule, row.total.dearest_usd, row.max_usd, report.omitted) == ("a", 4, 9, 1)
    assert (await rig.service.cost_by_day(1, schedule="b")).total.cost_usd == 0.5
    with pytest.raises(RequestError, match="Mars"):
        await rig.service.cost_by_day(timezone="Mars")


@pytest.mark.parametrize("budget", [{"daily_usd": 2}, {"daily_runs": 3}])
async def test_a_budget_is_shown_as_spent_exactly_while_the_gate_skips(autojump_clock, rig, budget):
    rng, until_ms, skips = random.Random(1), None, 0
    await rig.start(agent("a", "@yearly", **budget))
    for _ in range(40):
        if until_ms and rng.random() < 0.7:  # a second before it ends, or just then
            rig.wall.step(max(0, (until_ms - rig.wall()) / 1000 - rng.choice([0, 1])))
        else:
            rig.wall.step(rng.choice([HOUR, 5 * HOUR, DAY / 2]))
        [shown] = (await rig.service.cost_by_day(schedule="a")).budgets
        if until_ms:
            assert (shown.spent_until is not None) == (rig.wall() < until_ms)
        record = await run_now(rig, "a", rng.choice([0.25, 1, 1.5]))
        assert (record.reason == "budget") == (shown.spent_until is not None)
        skips += record.reason == "budget"
        [shown] = (await rig.service.cost_by_day(schedule="a")).budgets
        until_ms = shown.spent_until and parse_instant(shown.spent_until)
    assert 0 < skips < 40
