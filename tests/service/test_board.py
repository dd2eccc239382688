"""What needs attention, and the board, over journals that a real engine has written."""

import random
from contextlib import suppress

import pytest
import trio
import trio.testing

from rig import DAY, HOUR, MINUTE, entry, open_rig
from schedsup.service.board import BoardQuery
from schedsup.service.board_search import BoardFilter
from schedsup.service.disables import DisableRequest, EnableRequest, switch_all
from schedsup.service.entries import EntryBatch
from schedsup_actors.model.errors import RequestError
from schedsup_actors.timing.holidays import covered_years

ON_PURPOSE = {"coalesced", "cancelled", "disabled", "removed", "rescheduled"}


@pytest.fixture
async def rig():
    async with open_rig() as opened:
        yield opened


async def board(rig, **query):
    rig.service._board_cache.clear()  # it keeps by real time what a busy machine was slow to make
    return await rig.service.board(BoardQuery(**query))


async def names(rig, **query):
    found = await board(rig, **query)
    assert found.matched == len(found.rows)
    return [row.schedule.name for row in found.rows]


async def causes(rig):
    """The board, its count and `status` must agree."""
    found, status = await board(rig, show="attention"), await rig.service.status()
    listed = [row.schedule.attention for row in found.rows]
    assert listed == status.needing_attention
    assert len(listed) == found.attention == status.attention
    return {each.schedule: (each.cause, each.words) for each in listed}


async def store(rig, name, when, **keys):
    await rig.service.store_entries(
        EntryBatch(put=[{"name": name, "when": when, "command": "true", **keys}])
    )


def by_the_history(records):
    """The cause and its record's ID, from a schedule's whole history."""
    runs = [r for r in records if r.state and not r.is_open]
    telling = sorted((r for r in runs if r.error_code != "cancelled"), key=lambda r: r.ended_ms)
    if telling and telling[-1].state != "completed":
        return "failed", telling[-1].id
    dropped = [r for r in records if not (r.state or r.is_open or r.reason in ON_PURPOSE)]
    if dropped and not (runs and runs[-1].id > dropped[-1].id):
        return "missed", dropped[-1].id
    return None


@pytest.mark.parametrize("seed", range(8))
async def test_attention_agrees_with_the_whole_history(autojump_clock, rig, seed):
    chance, seen = random.Random(seed), set()
    schedules = [
        entry(
            f"s{n}",
            f"every {chance.choice((2, 3, 7))}s",
            session=chance.choice((None, None, "shared")),
            overlap=("queue-one", "skip", "reject")[n % 3],
            catch_up=chance.choice(("skip", "once", "all")),
            retries=chance.choice((0, 0, 1)),
            timeout="5s",
        )
        for n in range(5)
    ]
    await rig.start(*schedules)
    for _ in range(30):
        name, dice = chance.choice(schedules).name, chance.random()
        rig.workers.takes_s[name] = chance.choice((0, 0, 1, 4, 60))
        rig.workers.ends[name] = chance.choices(("failed", "completed", "indeterminate"), k=2)
        if dice < 0.1:
            await rig.restart(down_s=chance.choice((0, 20)), crash=chance.random() < 0.5)
        elif dice < 0.25:
            await rig.service.control(name, chance.choice(("disable", "enable", "enable")))
        elif dice < 0.4 and (opens := rig.store.open_records()):
            with suppress(RequestError):
                await rig.service.cancel(str(chance.choice(opens).id))
        await trio.sleep(chance.uniform(0, 4))
        await trio.testing.wait_all_tasks_blocked()

        found = await board(rig)
        for row in found.rows:
            records, told = rig.records(row.schedule.name), row.schedule.attention
            assert (told and (told.cause, int(told.record.id))) == by_the_history(records)
            assert (row.open is not None) == any(record.is_open for record in records)
            seen.add(told and told.cause)
        flags = [row.schedule.attention is not None for row in found.rows]
        assert (flags, sum(flags)) == (sorted(flags, reverse=True), found.attention)
    assert seen >= {None, "failed"}


async def test_each_cause_is_given_and_ends_with_what_mends_it(autojump_clock, rig):
    rig.workers.takes_s |= {"hangs": HOUR, "slow": HOUR}
    rig.workers.ends["fragile"] = ["failed"] * 2
    rig.workers.reports["fragile"] = {"exit_code": 1}
    await rig.start(
        entry("fine", "every 10s", expect_within="20s"),
        entry("fragile", "every 10s", pause_after_failures=2),
        entry("hangs", "every 2s", overlap="queue-one", timeout="9s"),
        entry("quiet", "manual", expect_within="30s"),
        entry("slow", "every 1s"),
    )
    await rig.until(44.5)
    assert await causes(rig) == {
        "fragile": ("paused", "failed: exit code 1; paused by failures"),
        "hangs": ("failed", "failed: timed out"),
        "quiet": ("stale", "stale: no run has completed within 30s"),
        "slow": ("missed", "skipped: its session was busy"),
    }
    [fragile], [slow] = (
        (await board(rig, search="in a ROW")).rows,
        (await board(rig, offset=3, limit=1)).rows,
    )
    assert fragile.schedule.disabled_reason == "2 failures in a row"
    assert (slow.open.state, {r.disposition for r in slow.recent}) == ("running", {"skipped"})
    assert await names(rig, search="timed out") == ["hangs"]
    assert await names(rig, search="every 10s completed config command") == ["fine"]

    await rig.service.control("fragile", "enable")
    await rig.service.trigger("quiet")
    await rig.until(MINUTE)
    assert list(await causes(rig)) == ["hangs", "slow"]


async def test_a_floor_ahead_of_the_clock_needs_attention_until_a_reset(autojump_clock, rig):
    await rig.start(entry("job", "@hourly"))
    for by_s in (DAY, -DAY):
        rig.wall.step(by_s)
        await trio.sleep(5)
    assert (await causes(rig))["job"][0] == "clock"
    await rig.service.control("job", "reset")
    rig.wall.step(HOUR)
    await trio.sleep(5)
    assert await causes(rig) == {}


async def test_one_that_has_run_past_its_holiday_data_needs_attention(autojump_clock, rig):
    pytest.importorskip("holidays")
    rig.wall.set(f"{covered_years('US')[-1]}-12-30T11:59:50Z")
    keys = {"not_on": ["holidays:US"]}
    ending = entry("ends", "0 12 30 12 *", end=f"{covered_years('US')[-1]}-12-31", **keys)
    await rig.start(entry("config", "0 12 30 12 *", **keys), ending)
    await store(rig, "stored", "0 12 30 12 *", **keys)
    assert await causes(rig) == {}
    await rig.until(MINUTE)
    found = await causes(rig)
    assert (list(found), list(rig.catalog.loaded_entries)) == (["config", "stored"], [])
    assert all("no next run: the holidays of US are known" in words for _, words in found.values())


async def test_stored_entries_are_listed_counted_and_found_by_prefix(autojump_clock, rig):
    rig.workers.ends |= {"a:once": ["failed"], "b:fragile": ["failed"]}
    rig.workers.takes_s["b:long"] = 3 * DAY
    await rig.start(entry("config", "manual"))
    for name in ("a:once", "a:done", "b:long"):
        await store(rig, name, "in 1s")
    await store(rig, "a:later", "@yearly")
    await store(rig, "b:fragile", "every 5s", pause_after_failures=1)
    await store(rig, "b:stale", "@yearly", expect_within="10s")
    await rig.service.disable(DisableRequest("a:later", until="1h", reason="a freeze"))
    await rig.until(MINUTE)

    whole = await board(rig)
    assert (whole.total, whole.attention, whole.active, whole.disabled) == (5, 3, 1, 2)
    assert await names(rig) == ["a:once", "b:fragile", "b:stale", "config", "a:later", "b:long"]
    assert [cause for cause, _ in (await causes(rig)).values()] == ["failed", "paused", "stale"]
    assert [row.gone for row in whole.rows[:2]] == [True, False]
    assert (await board(rig, offset=2, limit=3)).rows == whole.rows[2:5]
    assert await names(rig, search="a:") == ["a:once", "a:later"]
    assert await names(rig, search="later") == await names(rig, search="é\0") == []
    assert await names(rig, show="active") == ["b:long"]
    assert await names(rig, show="disabled") == ["a:later", "b:fragile"]

    await rig.service.disable(DisableRequest("b:stale"))
    await rig.service.enable(EnableRequest("b:fragile"))
    assert await names(rig, show="disabled") == ["a:later", "b:stale"]
    await rig.service.remove("b:fragile")
    await rig.service.remove("b:stale")
    await rig.pass_days(1)
    assert (await causes(rig), await names(rig, show="disabled")) == ({}, [])
    [row] = (await board(rig, search="a:o")).rows
    assert (row.gone, row.recent[0].state) == (True, "failed")


async def test_all_that_a_search_finds_is_paused_and_resumed(autojump_clock, rig, monkeypatch):
    monkeypatch.setattr("schedsup.service.disables.PAGE", 2)
    await rig.start(entry("a", "@daily"), entry("my-mail", "@daily"), entry("z-mail", "@daily"))
    for name in ("mail:1", "mail:2", "mail:3", "other:mail"):
        await store(rig, name, "@daily")
    found_by = BoardFilter(search="mail")
    request = DisableRequest("*", found_by=found_by, until="1h", reason="an outage")
    assert (await switch_all(rig.service.disable, request)).changed == 5
    assert await names(rig, show="disabled") == ["my-mail", "z-mail", "mail:1", "mail:2", "mail:3"]
    request = EnableRequest("*", found_by=BoardFilter(show="disabled", source="stored"))
    assert (await switch_all(rig.service.enable, request)).changed == 3
    assert await names(rig, show="disabled") == ["my-mail", "z-mail"]
