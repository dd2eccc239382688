"""Stored entries under the real engine and journal, on a virtual clock."""

import pytest
import trio

from rig import DAY, HOUR, MINUTE, open_rig
from schedsup.service.board import BoardQuery
from schedsup.service.entries import Conditions, EntryBatch
from schedsup.service.timeline_views import TimelineQuery
from schedsup.state import stored_loader
from schedsup_actors.model.errors import RequestError


@pytest.fixture
async def rig():
    async with open_rig() as rig:
        await rig.start()
        yield rig


async def put(rig, name, when, **keys):
    entry = {"name": name, "when": when, "command": "true", **keys}
    return await rig.service.store_entries(EntryBatch([entry]))


async def names(rig):
    return [entry["name"] for entry in await rig.service.entries()]


async def test_a_one_shot_is_only_a_row_until_it_is_due_and_goes_when_it_is_over(
    autojump_clock, rig
):
    await put(rig, "a", "in 5m")
    await rig.until(4 * MINUTE)
    assert (await names(rig), rig.catalog.schedules) == (["a"], {})
    await rig.until(6 * MINUTE)
    assert rig.starts() == [5 * MINUTE]
    assert (await names(rig), rig.catalog.schedules, rig.store.count_stored()) == ([], {}, 0)


async def test_an_interval_keeps_its_grid_while_it_comes_and_goes(autojump_clock, rig):
    await rig.until(7)
    await put(rig, "a", "every 2m")
    await rig.until(150)
    assert not rig.catalog.schedules
    await put(rig, "a", "every 2m", retries=1)
    await rig.until(400)
    assert rig.starts() == [127, 247, 367]


async def test_a_second_in_moves_it_and_a_delete_never_fires(autojump_clock, rig):
    for name in "ab":
        await put(rig, name, "in 20s")
    await rig.until(19)
    await put(rig, "a", "in 20s")
    await rig.service.delete_entry("b")
    await rig.until(60)
    assert rig.story() == [(39, "completed")]


@pytest.mark.parametrize(("catch_up", "fate"), [("once", "completed"), ("skip", "skipped missed")])
async def test_a_past_at_follows_catch_up_once_however_often_it_is_put(
    autojump_clock, rig, catch_up, fate
):
    for when in ("07:00", "07:00", "06:00", "07:00", "06:00"):
        await put(rig, "a", f"at 2027-03-01T{when}:00Z", catch_up=catch_up)
        await trio.sleep(5)
    assert rig.story() == [(-HOUR, fate), (-2 * HOUR, fate)]
    assert await names(rig) == []


async def test_an_outage_follows_catch_up(autojump_clock, rig):
    await put(rig, "once", "in 1h")
    await put(rig, "hourly", "0 * * * *", catch_up=2)
    await rig.restart(down_s=5 * HOUR + 30 * MINUTE, crash=True)
    await trio.sleep(5)
    assert rig.ran("once") == [HOUR]
    assert sum(record.count or 1 for record in rig.records("hourly")) == 5
    assert len(rig.ran("hourly")) == 2


async def test_an_edit_of_one_that_is_overdue_records_what_it_drops(autojump_clock, rig):
    await put(rig, "a", "in 1h")
    await rig.stop()
    rig.wall.step(DAY)
    await rig.start_without_timers()
    await rig.service.delete_entry("a")
    assert rig.story() == [(HOUR, "skipped removed")]


async def test_one_that_is_not_loaded_can_be_run_disabled_and_enabled(autojump_clock, rig):
    await put(rig, "a", "in 2m")
    await rig.service.trigger("a")
    assert not (await rig.service.control("a", "disable")).enabled
    await rig.until(3 * MINUTE)
    status = await rig.service.status()
    assert (rig.ran(), status.schedules, status.enabled) == ([0], 1, 0)
    await rig.service.control("a", "enable")
    await trio.sleep(5)
    assert rig.ran() == [0, 2 * MINUTE]


async def test_more_than_fit_in_memory_each_run_once(autojump_clock, rig, monkeypatch):
    monkeypatch.setattr(stored_loader, "MAX_LOADED", 10)
    due = [{"name": f"e{n}", "when": "in 1m", "command": "true"} for n in range(35)]
    await rig.service.store_entries(EntryBatch(due))
    await rig.until(50)
    assert len(rig.catalog.schedules) == 10
    await rig.until(90)
    assert sorted(a.launch.schedule for a in rig.attempts()) == sorted(e["name"] for e in due)


async def test_frequent_entries_keep_no_other_out_of_memory(autojump_clock, rig, monkeypatch):
    monkeypatch.setattr(stored_loader, "MAX_LOADED", 2)
    for name in "ab":
        await put(rig, name, "every 10s")
    await put(rig, "later", "in 2m")
    await rig.until(130)
    assert rig.starts("later") == [120]


async def test_an_etag_never_comes_back(autojump_clock, rig):
    await put(rig, "a", "in 1h")
    old = Conditions(((await rig.service.entry("a"))["etag"].strip('"'),))
    await rig.service.delete_entry("a", conditions=old)
    await put(rig, "a", "in 1h")
    with pytest.raises(RequestError, match="ETag"):
        await rig.service.delete_entry("a", conditions=old)


async def test_a_reload_during_an_edits_commit_does_not_undo_it(autojump_clock, rig):
    await put(rig, "a", "every 7s", payload="old")
    await rig.until(1)
    rig.disk.commit_s = 0.3
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: put(rig, "a", "every 7s", payload="new"))
        await trio.sleep(0.1)
        await rig.tree.apply(["a"])
    await rig.until(8)
    assert [attempt.launch.job.payload.text for attempt in rig.attempts()] == ['"new"']


async def test_a_reload_during_an_unload_leaves_nothing_to_outlive_a_delete(autojump_clock, rig):
    await put(rig, "a", "in 1m")
    await rig.stored.hold(["a"])
    rig.disk.commit_s = 0.1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.stored.unload)
        await trio.sleep(0.05)
        await rig.edit([])
    await rig.service.delete_entry("a")
    await rig.until(2 * MINUTE)
    assert rig.ran() == []


async def test_a_tick_runs_more_than_fit_in_memory(autojump_clock, rig, monkeypatch):
    monkeypatch.setattr(stored_loader, "MAX_LOADED", 10)
    due = [{"name": f"e{n}", "when": "* * * * *", "command": "true"} for n in range(35)]
    await rig.service.store_entries(EntryBatch(due))
    await rig.stop()
    rig.wall.step(100)  # so that each is due again within the horizon
    await rig.tick()
    assert rig.ran() == [MINUTE] * 35


async def test_failures_pause_a_cron_and_do_not_keep_a_one_shot(autojump_clock, rig):
    for name, when in (("cron", "every 1m"), ("once", "in 1m")):
        rig.workers.ends[name].append("failed")
        await put(rig, name, when, pause_after_failures=1)
    await rig.until(150)
    assert (await names(rig), rig.ran("cron")) == (["cron"], [60])
    await rig.service.control("cron", "enable")
    await rig.until(200)
    assert rig.ran("cron") == [60, 180]


async def test_one_that_a_wrong_clock_holds_back_is_named_until_it_is_reset(autojump_clock, rig):
    await put(rig, "a", "0 * * * *")
    for by_s in (365 * DAY, -365 * DAY):
        rig.wall.step(by_s)
        await trio.sleep(6)
    [cursor] = rig.store.ahead(int(rig.wall()) + HOUR * 1000, 5)
    await rig.service.control(cursor.name, "reset")
    await trio.sleep(5)
    assert rig.store.ahead(int(rig.wall()) + HOUR * 1000, 5) == []
    rig.wall.step(HOUR)
    await trio.sleep(5)
    assert rig.ran()[-1] == HOUR


async def test_the_overviews_do_not_show_one_again_for_being_loaded(autojump_clock, rig):
    await put(rig, "a", "in 10s")
    await rig.until(5)
    assert list(rig.catalog.schedules) == ["a"]
    assert len((await rig.service.board(BoardQuery())).rows) == 1
    assert (await rig.service.timeline(TimelineQuery())).matched == 1


async def test_the_cursor_of_one_that_is_over_goes_with_its_history(autojump_clock, rig):
    await put(rig, "a", "in 1s")
    await rig.until(10)
    assert list(rig.store.cursors(["a"])) == ["a"]
    later_ms = int(rig.wall())
    rig.store.sweep(later_ms, 1000, later_ms)
    assert rig.store.cursors(["a"]) == {}
