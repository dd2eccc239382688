"""`expect_within` and `warn_after`, under the real engine on a virtual clock."""

import pytest
import trio
from msgspec import msgpack

from rig import HOUR, MINUTE, entry, open_rig
from schedsup.alerts.formats import message_of
from schedsup.service.disables import DisableRequest
from schedsup.service.entries import EntryBatch
from schedsup_actors.policy.alert_rules import OUTBOX, Alert
from schedsup_actors.policy.counters import success_ms

NOTIFY = {"notify": "http://127.0.0.1:9/", "notify_on": []}  # no outbox runs here


@pytest.fixture
async def rig():
    async with open_rig() as rig:
        await rig.start()
        yield rig


@pytest.fixture(params=["config", "stored"])
def add(request, rig):
    async def add(when, **keys):
        if request.param == "config":
            await rig.edit([entry("a", when, **NOTIFY, **keys)])
            return
        keys = {"name": "a", "when": when, "command": "true", **NOTIFY, **keys}
        await rig.service.store_entries(EntryBatch([keys]))

    return add


def alerts(rig):
    found = (msgpack.decode(item.body, type=Alert) for item in rig.store.items(OUTBOX, 0))
    return [(alert.event, round(rig.wall.seconds(alert.made_ms))) for alert in found]


async def test_stale_is_sent_once_for_each_stretch_without_a_completed_run(
    autojump_clock, rig, add
):
    rig.workers.ends["a"] = ["completed", "failed", "failed", "completed", "failed"]
    await add("*/2 * * * *", expect_within="130s")
    await rig.until(300)
    await rig.restart(crash=True)
    await rig.until(700)
    assert alerts(rig) == [("stale", 250), ("stale", 610)]


@pytest.mark.parametrize("until", [None, "1h"])
async def test_a_disable_does_not_excuse_it(autojump_clock, rig, add, until):
    await add("* * * * *", expect_within="2m")
    await rig.until(100)
    await rig.service.disable(DisableRequest("a", until=until))
    await rig.until(330)
    assert (alerts(rig), rig.catalog.loaded_entries) == ([("stale", 180)], set())


async def test_a_tick_tells_of_downtime_once(autojump_clock, rig, add):
    await add("@yearly", expect_within="2h")
    await rig.stop()
    for _ in range(3):
        rig.wall.step(1.5 * HOUR)
        await rig.tick(*rig.catalog.config.schedules.values())
    assert alerts(rig) == [("stale", 3 * HOUR)]


async def test_it_counts_from_when_the_key_was_set_and_follows_its_edits(autojump_clock, rig, add):
    await add("@yearly")
    await rig.until(100)
    await add("@yearly", expect_within="1h")
    await rig.until(150)
    await add("@yearly", expect_within="2m")
    await rig.until(230)
    assert alerts(rig) == [("stale", 220)]


@pytest.mark.parametrize("is_disabled", [False, True])
async def test_a_one_shot_is_expected_only_from_its_instant_until_it_completes(
    autojump_clock, rig, add, is_disabled
):
    await add("at 2027-03-01T08:02:00Z", expect_within="1m", enabled=not is_disabled)
    await rig.until(200)
    assert alerts(rig) == [("stale", 180)] * is_disabled


async def test_slow_is_sent_once_and_the_run_goes_on(autojump_clock, rig, add):
    await add("* * * * *", warn_after="20s")
    for takes_s in (19, 50):
        rig.workers.takes_s["a"] = takes_s
        await trio.sleep(1.5 * MINUTE if takes_s == 19 else 85)
    assert alerts(rig) == [("slow", 140)]
    assert rig.story() == [(60, "completed"), (120, "completed")]


async def test_waits_between_attempts_count_through_restarts(autojump_clock, rig, add):
    rig.workers.ends["a"] = ["failed"]
    await add("1 * * * *", warn_after="20s", retries=1, retry_delay="1m")
    for at_s in (70, 90):
        await rig.until(at_s)
        await rig.restart(crash=True)
    await rig.until(130)
    assert (alerts(rig), rig.story()) == ([("slow", 80)], [(60, "completed")])


async def test_a_step_is_slow_and_has_succeeded_by_its_own_start(autojump_clock, rig):
    rig.workers.takes_s.update(root=100, a=30)
    step = entry("a", None, after="root", warn_after="20s", **NOTIFY)
    await rig.edit([entry("root", "1 * * * *"), step])
    await rig.until(200)
    assert alerts(rig) == [("slow", 180)]
    [item] = rig.store.items(OUTBOX, 0)
    assert "after 20s" in repr(message_of(msgpack.decode(item.body, type=Alert), "host", None))
    assert rig.wall.seconds(success_ms(rig.records("a")[0])) == 190
