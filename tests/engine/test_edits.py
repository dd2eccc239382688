import pytest
import trio
from msgspec.structs import replace

from rig import DAY, HOUR, entry
from schedsup.state.tree import EDIT_SLICE
from schedsup_actors.model.messages import Cancel
from schedsup_actors.model.run_mode import RunMode

EVERY_10S = entry("a", "every 10s")


@pytest.fixture(params=["while running", "while stopped"])
def change(request, rig):
    """Put a new definition of `a` in force, or with None remove it."""

    async def change(schedule):
        if request.param == "while running":
            await (rig.edit([schedule]) if schedule else rig.edit([], ["a"]))
        else:
            others = [s for s in rig.catalog.schedules.values() if s.name != "a"]
            await rig.crash()
            await rig.start(*others, *filter(None, [schedule]))

    return change


@pytest.mark.parametrize("off", [None, replace(EVERY_10S, enabled=False)])
async def test_time_spent_disabled_or_removed_is_not_missed(autojump_clock, rig, change, off):
    schedule = entry("a", "every 10s", first_run="now", catch_up="all")
    await rig.start(schedule)
    await rig.until(9.99)
    await change(off)
    await rig.until(35)
    await change(schedule)
    await rig.until(41)
    assert rig.story() == [(0, "completed"), (40, "completed")]


@pytest.mark.parametrize("edit_s", [9.9, 9.999, 10, 10.001])
async def test_once_deleted_and_created_again_the_old_one_does_not_fire(
    autojump_clock, rig, edit_s
):
    rig.disk.commit_s = 0.005
    await rig.start(EVERY_10S)
    await rig.until(edit_s)
    await rig.edit([], ["a"])
    acknowledged_s = rig.wall.seconds()
    await rig.edit([entry("a", "every 10s", command="new")])
    await rig.until(21)
    old = [a for a in rig.attempts() if a.launch.job == EVERY_10S.job]
    assert all(attempt.start_s <= acknowledged_s for attempt in old)
    assert rig.attempts()[-1].launch.job.runner.command == "new"
    assert [due_s for due_s, _ in rig.story()] in ([10, 20], [20])


async def test_an_occurrence_that_an_edit_overtakes_has_a_record(autojump_clock, rig):
    await rig.start(entry("a", "every 10s", jitter="5s"))
    await rig.until(10.001)
    await rig.edit([], ["a"])
    await rig.until(30)
    assert rig.story() == [(10, "skipped removed")]


async def test_a_changed_when_counts_from_now(autojump_clock, rig, change):
    await rig.start(entry("a", "every 1h"))
    await rig.until(25)
    await change(entry("a", "every 10s", catch_up="all", first_run="now"))
    await rig.until(46)
    assert rig.story() == [(35, "completed"), (45, "completed")]


async def test_a_changed_zone_counts_from_now(autojump_clock, rig, change):
    await rig.start(entry("a", "0 9 * * *"))
    rig.wall.step(HOUR / 2)
    await change(entry("a", "0 9 * * *", timezone="Europe/Paris"))
    await rig.restart(down_s=DAY - HOUR / 2)
    await trio.sleep(1)
    assert rig.story() == [(DAY, "completed")]


@pytest.mark.parametrize(("old", "new"), [("@hourly", "0 * * * *"), ("every 60m", "every 1h")])
async def test_to_respell_when_is_no_edit(autojump_clock, rig, old, new):
    await rig.start(entry("a", old))
    await rig.restart(entry("a", new), down_s=1.5 * HOUR)
    await trio.sleep(1)
    assert rig.ran() == [HOUR]


@pytest.mark.parametrize("when", ["at 2027-03-01T08:00:05Z", "at 2027-03-01 09:00:05"])
async def test_an_edit_that_keeps_the_instant_of_an_at_adds_no_record(
    autojump_clock, rig, change, when
):
    await rig.start(entry("a", "at 2027-03-01T08:00:05Z"))
    await rig.until(10)
    await change(entry("a", when, timezone="Europe/Paris"))
    await rig.until(15)
    assert rig.story() == [(5, "completed")]


@pytest.fixture
async def waiting(rig):
    """The occurrence of `a` at second 10 waits behind a run that ends at 17."""
    rig.workers.takes_s["hog"] = 16
    schedule = entry("a", "every 10s", session="s", overlap="queue-one")
    await rig.start(entry("hog", "at 2027-03-01 08:00:01", session="s"), schedule)
    await rig.until(12)
    return schedule


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (None, "removed"),
        (entry("a", "every 10s", session="s", enabled=False), "disabled"),
        (entry("a", "every 1h", session="s"), "rescheduled"),
    ],
)
async def test_these_edits_skip_what_waits(autojump_clock, rig, waiting, change, new, reason):
    await change(new)
    await rig.until(19)
    assert rig.story("a") == [(10, f"skipped {reason}")]


async def test_other_edits_apply_at_launch(autojump_clock, rig, waiting, change):
    await change(entry("a", "every 10s", session="s", command="new"))
    await rig.until(19)
    assert [(a.due_s, a.launch.job.runner.command) for a in rig.attempts("a")] == [(10, "new")]


async def test_what_waits_moves_to_the_new_session(autojump_clock, rig, waiting, change):
    await change(replace(waiting, session="other"))
    await rig.until(19)
    assert [(a.start_s, a.launch.session) for a in rig.attempts("a")] == [(12, "other")]


async def test_a_run_outlives_its_definition_and_still_holds_its_session(autojump_clock, rig):
    rig.workers.takes_s["a"] = 15
    await rig.start(EVERY_10S)
    await rig.until(12)
    await rig.edit([], ["a"])
    await rig.edit([EVERY_10S])
    await rig.until(26)
    assert rig.story() == [(10, "completed"), (20, "skipped overlap")]


@pytest.mark.parametrize("later", [([replace(EVERY_10S, enabled=False)], []), ([], ["a"])])
async def test_a_large_edit_does_not_undo_a_later_one(autojump_clock, rig, later):
    rig.disk.commit_s = 0.01
    await rig.start()
    many = [entry(f"job{n}", "manual") for n in range(3 * EDIT_SLICE)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.edit, [*many, EVERY_10S])
        await trio.sleep(0.005)
        await rig.edit(*later)
    await rig.until(11)
    assert rig.ran() == []


async def test_a_large_removal_does_not_undo_a_later_edit(autojump_clock, rig):
    rig.disk.commit_s = 0.01
    many = [entry(f"job{n}", "manual") for n in range(3 * EDIT_SLICE)]
    await rig.start(*many, EVERY_10S)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.edit, [], list(rig.catalog.schedules))
        await trio.sleep(0.005)
        await rig.edit([EVERY_10S])
    await rig.until(11)
    assert rig.ran() == [10]


async def test_history_is_kept_to_its_number(autojump_clock, rig):
    await rig.start(entry("a", "every 1s"), entry("b", "every 9s"), history_records=5)
    await rig.until(20.5)
    await rig.edit([], ["a", "b"])
    await rig.until(25)
    assert [due_s for due_s, _ in rig.story("a")] == [16, 17, 18, 19, 20]
    assert len(rig.records()) == 5 + 2


@pytest.mark.parametrize(("absent_days", "runs"), [(29, 1), (32, 2)])
async def test_a_removed_entry_is_new_only_once_its_history_is_gone(
    autojump_clock, rig, absent_days, runs
):
    schedule, other = entry("a", "@yearly", first_run="now"), entry("b", "manual")
    await rig.start(schedule, other)
    await rig.until(1)
    await rig.restart(other)
    await rig.pass_days(absent_days)
    await rig.restart(schedule)
    await trio.sleep(1)
    assert len(rig.ran()) == runs
    assert len(rig.records()) == 1


@pytest.mark.parametrize(("absent_days", "runs"), [(29, 1), (32, 2)])
async def test_a_supervisor_that_stays_up_forgets_a_removed_entry_as_soon(
    autojump_clock, rig, absent_days, runs
):
    schedule = entry("a", "@yearly", first_run="now")
    await rig.start(schedule)
    await rig.until(1)
    await rig.edit([], ["a"])
    await rig.pass_days(absent_days)
    await rig.edit([schedule])
    await trio.sleep(1)
    assert len(rig.ran()) == runs
    assert len(rig.records()) == 1


async def test_a_first_run_that_is_removed_before_any_timer_has_a_record(autojump_clock, rig):
    await rig.start(entry("a", "@yearly", first_run="now"), run_mode=RunMode(timers=False))
    await rig.stop()
    await rig.start()
    assert rig.story() == [(0, "skipped removed")]


async def test_what_waits_for_code_to_declare_it_can_be_cancelled(autojump_clock, rig, waiting):
    await rig.edit([in_code := replace(waiting, origin="code")])
    await rig.restart(entry("other", "manual"))
    await rig.tree.ask(Cancel(rig.records("a")[0].id))
    await rig.edit([in_code])
    await rig.until(19)
    assert rig.story("a") == [(10, "skipped cancelled")]
