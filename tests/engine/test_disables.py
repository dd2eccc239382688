"""Disables by glob, with an end and a reason, under the real engine on a virtual clock."""

import pytest
import trio

from rig import HOUR, MINUTE, entry, open_rig
from schedsup.service import disables
from schedsup.service.disables import DisableRequest, EnableRequest, switch_all
from schedsup.service.entries import EntryBatch
from schedsup_actors.model.errors import RequestError

either_source = pytest.mark.parametrize("stored", [False, True])


@pytest.fixture
async def rig():
    async with open_rig() as rig:
        await rig.start()
        yield rig


async def add(rig, stored, name, when, **keys):
    if stored:
        keys = {"name": name, "when": when, "command": "true", "timezone": "UTC", **keys}
        await rig.service.store_entries(EntryBatch([keys]))
    else:
        await rig.edit([entry(name, when, **keys)])


async def disable(rig, names, until=None, reason=None):
    done = await switch_all(rig.service.disable, DisableRequest(names, until=until, reason=reason))
    return done.matched, done.changed


@either_source
async def test_the_end_of_a_disable_lifts_only_that_disable(autojump_clock, rig, stored):
    for name in ("a:new", "a:off", "a:longer", "a:shorter", "a:later", "b"):
        await add(rig, stored, name, "* * * * *")
    await add(rig, stored, "a:never", "* * * * *", enabled=False)
    await disable(rig, "a:off", reason="broken")
    await disable(rig, "a:longer", "5m")
    await disable(rig, "a:shorter", "1m")
    await disable(rig, "a:*", "3m", "upgrade")
    await disable(rig, "a:later")
    shown = {s.name: (s.disabled_reason, s.disabled_until) for s in await rig.service.timetable()}
    assert shown["a:new"] == ("upgrade", "2027-03-01T08:03:00.000Z")
    assert (shown["a:off"], shown["a:never"][1]) == (("broken", None), None)
    await rig.restart(crash=True)
    await rig.until(5.5 * MINUTE)
    first = {name: rig.starts(name)[:1] for name in shown}
    lifted = {"a:new": [180], "a:shorter": [180], "a:longer": [300], "b": [60]}
    assert first == {name: [] for name in shown} | lifted
    assert {s.name for s in await rig.service.timetable() if s.enabled} == lifted.keys()
    assert {fate for _, fate in rig.story()} == {"completed"}


@either_source
async def test_time_counts_from_the_end_even_if_only_a_later_tick_sees_it(
    autojump_clock, rig, stored
):
    await add(rig, stored, "a", "0 * * * *", catch_up="all")
    await disable(rig, "a", "150m")
    await rig.stop()
    rig.wall.step(4.5 * HOUR)
    assert (await rig.service.schedule("a")).enabled
    await rig.tick(*rig.catalog.config.schedules.values())
    assert rig.story() == [(3 * HOUR, "completed"), (4 * HOUR, "completed")]


@either_source
@pytest.mark.parametrize("until", [None, "1h"])
@pytest.mark.parametrize(("catch_up", "fate"), [("once", "completed"), ("skip", "skipped missed")])
async def test_a_one_shot_that_came_due_meanwhile_follows_catch_up(
    autojump_clock, rig, stored, until, catch_up, fate
):
    await add(rig, stored, "a", "at 2027-03-01T08:10:00Z", catch_up=catch_up)
    await disable(rig, "*", until)
    await rig.restart(down_s=30 * MINUTE)
    await disable(rig, "*", until, "longer than planned")
    await rig.restart(down_s=45 * MINUTE)
    await trio.sleep(3)
    assert rig.story() == []
    rig.wall.step(HOUR)
    if until is None:
        await rig.service.enable(EnableRequest("*"))
    await trio.sleep(5)
    assert rig.story() == [(10 * MINUTE, fate)]


async def test_stored_entries_stay_rows_and_are_taken_a_page_at_a_time(
    autojump_clock, rig, monkeypatch
):
    monkeypatch.setattr(disables, "PAGE", 4)
    for number in range(20):
        await add(rig, number % 5, f"c{number}:{'xy'[number % 2]}", "@daily")
    assert await disable(rig, "c*:x", "1m") == (10, 10)
    assert await disable(rig, "c?:*", "30s") == (10, 5)
    assert (await rig.service.status()).enabled == 5
    await rig.until(65)
    assert (await rig.service.status()).enabled == 20
    assert not rig.catalog.loaded_entries
    assert all(s.enabled and not s.disabled_until for s in await rig.service.timetable())


@pytest.mark.parametrize("replaced_s", [30, 200])
async def test_a_disable_with_an_end_outlasts_a_replacement(autojump_clock, rig, replaced_s):
    await add(rig, True, "a", "1,2,5 * * * *")
    await disable(rig, "a", "3m")
    await rig.until(replaced_s)
    await add(rig, True, "a", "1,2,5 * * * *", retries=1)
    await rig.until(310)
    assert rig.story() == [(300, "completed")]


@pytest.mark.parametrize(
    "given",
    [("[a]",), ("",), ("*", "soon"), ("*", "0"), ("*", None, "a\nb"), ("*", None, "a" * 9999)],
)
async def test_bad_input_is_refused(autojump_clock, rig, given):
    with pytest.raises(RequestError) as caught:
        await disable(rig, *given)
    assert caught.value.code == "invalid_schedule"
