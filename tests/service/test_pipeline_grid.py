"""A pipeline's grid and backfills, from a journal that a real engine has written."""

import random

from rig import DAY, HOUR, MINUTE, entry
from schedsup.service.pipeline_grid import grid
from schedsup.service.views import RunRequest
from schedsup_actors.model.records import Record
from schedsup_actors.timing import parse_instant
from schedsup_actors.timing.sets import Listed


def chain(when):
    return entry("load", None, after="extract"), entry("extract", when)


def results(page):
    return [
        (each.scheduled_for[11:16], *(outcome(each.cells.get(s.name)) for s in page.steps))
        for each in page.occurrences
    ]


def outcome(cell):
    return cell and (cell.record.state or cell.record.reason)


async def test_a_cell_has_the_latest_run_of_its_occurrence(autojump_clock, rig):
    rig.workers.ends["load"] = ["completed", "failed", "completed"]
    await rig.start(*chain("* * * * *"))
    await rig.until(3.5 * MINUTE)
    page = await rig.service.pipeline("load", limit=2)
    assert [step.name for step in page.steps] == ["extract", "load"]
    assert results(page) == [("08:03", "completed", "completed"), ("08:02", "completed", "failed")]
    older = await rig.service.pipeline("load", page.occurrences[-1].scheduled_for, 2)
    assert (page.has_older, older.has_older, len(older.occurrences)) == (True, False, 1)

    await rig.service.trigger("load", RunRequest(at="2027-03-01T08:02:00Z"))
    await rig.service.trigger("extract", RunRequest(only=True))
    await rig.until(3.9 * MINUTE)
    rig.store.sweep(0, 999, 0)
    by_hand, _, again = (await rig.service.pipeline("extract", limit=3)).occurrences
    assert (by_hand.on_schedule, [*by_hand.cells]) == (False, ["extract"])
    assert (outcome(again.cells["load"]), again.cells["load"].runs) == ("completed", 2)
    assert (await rig.service.schedule("load")).pipeline == "extract"


async def test_a_missed_stretch_fills_every_page_that_it_covers(autojump_clock, rig):
    schedules = entry("load", None, after="extract"), entry("extract", "* * * * *", catch_up="skip")
    await rig.start(*schedules)
    await rig.restart(*schedules, down_s=DAY)
    await rig.service.trigger("extract", RunRequest(at="2027-03-01T12:00:00Z"))
    await rig.until(DAY + 30)
    rig.store.sweep(0, 999, 0)
    assert results(await rig.service.pipeline("load", "2027-03-01T15:00:00Z", 1)) == [
        ("14:59", "missed", "upstream")
    ]
    assert results(await rig.service.pipeline("load", "2027-03-01T12:01:00Z", 2)) == [
        ("12:00", "completed", "completed"),
        ("11:59", "missed", "upstream"),
    ]


def test_any_page_of_a_stretch_is_a_slice_of_its_instants():
    rng = random.Random(1)
    for _ in range(300):
        instants = sorted(rng.sample(range(0, 50_000, rng.choice([1, 1000])), 30))
        first, count, limit = rng.randrange(20), rng.randint(1, 10), rng.randint(1, 12)
        stretch = Record(1, 0, 1, "a", "a", instants[first], 10**6, "timer", "skipped", count=count)
        before_ms = rng.choice(instants) + rng.randint(0, 1)
        page = grid([stretch], Listed(instants), before_ms, limit)
        expected = [ms for ms in instants[first : first + count] if ms < before_ms][::-1][:limit]
        assert [parse_instant(each.scheduled_for) for each in page] == expected


async def test_cancelling_a_backfill_reaches_its_steps_and_no_other_run(autojump_clock, rig):
    rig.workers.takes_s.update(extract=10, load=25)
    await rig.start(*chain("@hourly"))
    await rig.service.trigger("extract", RunRequest(since="2027-02-28", until="2027-02-28"))
    await rig.until(45)
    [progress] = (await rig.service.pipeline("extract")).backfills
    assert (progress.total, progress.left, progress.next_for[11:16]) == (24, 23, "01:00")

    await rig.service.cancel_backfills("load")
    await rig.until(MINUTE)
    assert (await rig.service.pipeline("extract")).backfills == []
    assert [len(rig.attempts(name)) for name in ("extract", "load")] == [5, 2]

    await rig.until(HOUR + 5)
    await rig.service.cancel_backfills("extract")
    await rig.until(HOUR + MINUTE)
    timed = results(await rig.service.pipeline("extract", limit=1))
    assert timed == [("09:00", "completed", "completed")]
