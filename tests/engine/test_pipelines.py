"""The rules of steps, on a virtual clock."""

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from rig import MINUTE, entry
from schedsup.alerts.formats import message_of
from schedsup.config.code import CodeEntry
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Cancel, Trigger
from schedsup_actors.model.records import PASS
from schedsup_actors.policy import steps
from schedsup_actors.policy.alert_rules import OUTBOX, Alert


def step(name, after, on=None, **keys):
    return entry(name, None, after=after, after_on=on, **keys)


def diamond(when="every 1m", **keys):
    return [
        entry("root", when, **keys),
        step("a", "root", **keys),
        step("b", "root", **keys),
        step("join", ["a", "b"], **keys),
    ]


def fates(rig, *names):
    return [fate for name in names for _, fate in rig.story(name)]


async def test_a_join_starts_as_its_last_upstream_ends_and_is_told_of_them(autojump_clock, rig):
    rig.workers.takes_s.update(root=1, a=2, b=7)
    root = entry("root", "* * * * *", payload={"n": 1}, timezone="Pacific/Honolulu")
    await rig.start(root, *diamond()[1:])
    await rig.until(90)
    [join] = rig.attempts("join")
    assert (join.due_s, join.start_s, rig.records("join")[0].late_ms) == (60, 68, 0)
    assert (join.launch.job.payload.text, join.launch.scheduled_date) == ('{"n":1}', "2027-02-28")
    told = [(each.name, each.ticket, each.state) for each in join.launch.upstream]
    assert told == [(name, rig.records(name)[0].ticket, "completed") for name in "ab"]
    assert not rig.store.items(PASS, 0)


@pytest.mark.parametrize(
    ("end", "ran"),
    [
        ("completed", ["success", "below", "done"]),
        ("failed", ["failure", "done"]),
        ("cancelled", ["failure", "done"]),
        ("crashed", ["failure", "done"]),
        ("disabled", ["done"]),
    ],
)
async def test_after_on_decides_and_the_rest_are_skipped(autojump_clock, rig, end, ran):
    rig.workers.takes_s["a"] = 10
    rig.workers.ends["a"] = ["failed"] * (end == "failed")
    later = [
        *(step(on, "a", on) for on in ("success", "failure", "done")),
        step("below", "success"),
    ]
    await rig.start(entry("root", "every 1m"), step("a", "root", enabled=end != "disabled"), *later)
    await rig.until(65)
    if end == "cancelled":
        await rig.tree.ask(Cancel(rig.records("a")[0].id))
    if end == "crashed":
        await rig.restart(crash=True)
    await rig.until(100)
    for name in (each.name for each in later):
        assert rig.story(name) == [(60, "completed" if name in ran else "skipped upstream")]
    assert end != "disabled" or fates(rig, "a") == ["skipped disabled"]


async def test_a_step_waits_out_its_upstreams_retry_and_a_crash_in_it(autojump_clock, rig):
    rig.workers.ends["a"] = ["failed"]
    await rig.start(*diamond(retries=1, retry_delay="20s"))
    await rig.until(70)
    await rig.restart(crash=True)
    assert not rig.records("join")
    await rig.until(100)
    assert (rig.starts("join"), rig.ran("b")) == ([80], [60])


async def test_occurrences_wait_in_order_through_a_restart_up_to_a_limit(
    autojump_clock, rig, monkeypatch
):
    monkeypatch.setattr(steps, "MAX_WAITING_STEPS", 3)
    rig.workers.takes_s["slow"] = 45
    await rig.start(entry("root", "every 10s", end="2027-03-01T08:00:55Z"), step("slow", "root"))
    await rig.until(52)
    assert fates(rig, "slow") == ["running", *["queued overlap"] * 3, "skipped backlog"]
    await rig.restart()
    await rig.until(10 * MINUTE)
    assert rig.ran("slow") == [10, 20, 30, 40]


async def test_a_missed_stretch_is_skipped_as_one_unless_a_step_runs_for_each(autojump_clock, rig):
    keys = {"catch_up": 2, "catch_up_within": "4m"}
    roots = entry("root", "every 1m", **keys), entry("other", "every 1m", **keys)
    await rig.start(*roots, step("a", "root"), step("always", "other", "done"))
    await rig.restart(down_s=7 * MINUTE + 30)
    await rig.until(7 * MINUTE + 40)
    assert rig.ran("a") == rig.ran("root") == rig.ran("other") == [240, 300, 420]
    assert rig.story("a")[0] == (60, "skipped upstream x4")
    assert sorted(rig.ran("always")) == [60 * n for n in range(1, 8)]


async def test_each_url_is_told_of_the_first_failure_and_of_what_it_skips(autojump_clock, rig):
    rig.workers.takes_s["b"] = 5
    rig.workers.ends.update(a=["failed"], b=["failed"], c=["failed"])
    team, other = "https://example.org/team", "https://example.org/other"
    more = step("last", "join", notify=team), step("c", "b", "done", notify=[team, other])
    await rig.start(*diamond(notify=team), *more)
    await rig.until(90)
    first, second = (msgpack.decode(i.body, type=Alert) for i in rig.store.items(OUTBOX, 0))
    assert (first.url.text, first.record.schedule) == (team, "a")
    assert message_of(first, "host", None).text.endswith("Skipped because of it: join, last.")
    assert (second.url.text, second.record.schedule) == (other, "c")


async def test_a_pass_in_flight_follows_a_reload(autojump_clock, rig):
    rig.workers.takes_s["b"] = 20
    await rig.start(*diamond(), step("gone", "b"), step("away", "b"), entry("other", "manual"))
    await rig.until(65)
    await rig.edit([step("join", "a"), step("new", "b"), step("away", "other")], ["gone"])
    await rig.until(100)
    assert (rig.starts("join"), rig.starts("new")) == ([65], [80])
    assert fates(rig, "gone", "away") == ["skipped removed", "skipped rescheduled"]
    assert not rig.store.items(PASS, 0)


async def test_a_manual_run_of_a_step_goes_on_without_the_branch_beside_it(autojump_clock, rig):
    await rig.start(*diamond("manual"))
    rig.workers.takes_s["a"] = 5
    for _ in range(3):
        await rig.tree.ask(Trigger("a"))
        await rig.until(rig.wall.seconds() + 1)
    await rig.until(MINUTE)
    assert (rig.ran("a"), rig.ran("join"), rig.ran("b")) == ([0, 1, 2], [0, 1, 2], [])
    assert {record.source for record in rig.records()} == {"manual"}


async def test_a_tick_runs_a_pipeline_to_its_end(autojump_clock, rig):
    rig.workers.takes_s.update(root=1, a=2, b=3, join=4)
    await rig.tick(entry("root", "every 1h", first_run="now"), *diamond()[1:])
    assert fates(rig, "root", "a", "b", "join") == ["completed"] * 4


async def test_a_steps_occurrences_wait_while_its_root_has_no_declarer(autojump_clock, rig):
    root = entry("root", "1,2 * * * *", payload={"n": 1}, timezone="Pacific/Honolulu")
    entries = {
        s.name: CodeEntry(None, replace(s, origin="code")) for s in (root, step("a", "root"))
    }
    rig.workers.takes_s["a"] = 100
    await rig.start()
    await rig.tree.apply(rig.catalog.declare(entries))
    await rig.until(130)
    await rig.tree.apply(rig.catalog.declare({"root": None}, removes=False))
    await rig.until(300)
    with pytest.raises(RequestError, match="no running program declares"):
        await rig.service.trigger("a")
    await rig.tree.apply(rig.catalog.declare({"root": entries["root"]}))
    await rig.until(310)
    told = [
        (a.start_s, a.launch.job.payload.text, a.launch.scheduled_date) for a in rig.attempts("a")
    ]
    assert told[1:] == [(300, '{"n":1}', "2027-02-28")]
