"""Which alerts admission commits."""

from msgspec import msgpack

from rig import MINUTE, entry, open_rig
from schedsup_actors.policy.alert_rules import OUTBOX, Alert

URL = "http://127.0.0.1/hook"


def alerts(rig):
    found = (msgpack.decode(item.body, type=Alert) for item in rig.store.items(OUTBOX, 0))
    return [(rig.wall.seconds(n.record.scheduled_ms) / MINUTE, n.event) for n in found]


async def test_by_default_all_but_success_is_told(autojump_clock):
    async with open_rig() as rig:
        rig.workers.ends["job"] = ["completed", "failed", "indeterminate"]
        await rig.start(entry("job", "every 1m", notify=[URL]))
        await rig.until(5.5 * MINUTE)
        assert alerts(rig) == [(2, "failure"), (3, "indeterminate"), (4, "recovery")]


async def test_missed_is_told_once_for_each_streak(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["job"] = 2.5 * MINUTE
        await rig.start(entry("job", "every 1m", notify=[URL]))
        await rig.until(6.2 * MINUTE)
        assert alerts(rig) == [(2, "missed"), (5, "missed")]


async def test_a_run_that_a_crash_cut_off_is_told_and_so_is_a_pause(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["job"] = MINUTE
        keys = {"notify": [URL], "notify_on": ["indeterminate"], "pause_after_failures": 1}
        await rig.start(entry("job", "every 1m", **keys))
        await rig.until(1.5 * MINUTE)
        await rig.restart(crash=True)
        assert alerts(rig) == [(1, "indeterminate"), (1, "paused")]


async def test_a_retried_run_is_pinged_as_one(autojump_clock):
    async with open_rig() as rig:
        rig.workers.ends["job"] = ["failed", "completed", "failed", "failed"]
        await rig.start(entry("job", "every 1m", ping=URL, retries=1))
        await rig.until(2.5 * MINUTE)
        assert alerts(rig) == [(1, "start"), (1, "success"), (2, "start"), (2, "fail")]
