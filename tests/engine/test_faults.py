import random

import pytest
import trio

from rig import HOUR, entry
from schedsup_actors import schedule
from schedsup_actors.model.errors import ActorCrashed, StoreError
from schedsup_actors.supervision import ChildSpec, children

EVERY_10S = entry("a", "every 10s")
PROMPT = "a private prompt"


async def test_after_a_crash_the_old_run_is_gone_before_the_next_starts(autojump_clock, rig):
    rig.workers.takes_s["a"], rig.workers.dying_s = HOUR, 4
    await rig.start(entry("a", "every 10s", retries=3))
    await rig.until(18)
    await rig.restart(crash=True)
    await rig.until(25)
    assert rig.story() == [(10, "indeterminate supervisor_lost"), (20, "running")]
    assert [(a.start_s, a.end_s) for a in rig.attempts()] == [(10, 22), (22, None)]


@pytest.mark.parametrize(
    ("commit", "written", "ran", "fate"),
    [
        (0, False, [10, 20], "completed"),
        (0, True, [20], "indeterminate supervisor_lost"),
        (1, False, [10, 20], "indeterminate supervisor_lost"),
        (2, False, [10, 20], "indeterminate supervisor_lost"),
        (2, True, [10, 20], "completed"),
    ],
)
async def test_actors_restart_together_through_recovery(
    autojump_clock, rig, commit, written, ran, fate
):
    rig.workers.takes_s["a"] = 1
    await rig.start(EVERY_10S)
    rig.disk.fail(RuntimeError(PROMPT), after=commit, written=written)
    await rig.until(25)
    assert (rig.ran(), rig.story()) == (ran, [(10, fate), (20, "completed")])
    assert [event["actor"] for event in rig.logged("actor.restarted")] == ["journal"]
    assert PROMPT not in str(rig.events)


async def test_a_fourth_crash_in_a_minute_ends_the_supervisor(autojump_clock, rig):
    await rig.start(EVERY_10S)
    for _ in range(4):
        rig.disk.fail(RuntimeError())
    await rig.until(25)
    assert isinstance(rig.error, ActorCrashed)
    assert (len(rig.logged("actor.restarted")), len(rig.logged("actor.failed"))) == (3, 1)


async def test_rare_crashes_never_end_it(autojump_clock, rig):
    await rig.start(entry("a", "every 25s"))
    for period in range(1, 7):
        rig.disk.fail(RuntimeError())
        await rig.until(25 * period + 1)
    assert (len(rig.ran()), len(rig.logged("actor.restarted")), rig.error) == (6, 6, None)


@pytest.mark.parametrize("written", [False, True])
async def test_a_failed_commit_starts_nothing_and_is_not_retried(autojump_clock, rig, written):
    await rig.start(EVERY_10S)
    rig.disk.fail(error := StoreError("the disk is full"), written=written)
    await rig.until(25)
    assert (rig.error, rig.ran(), rig.logged("actor.restarted")) == (error, [], [])


async def test_a_crashing_schedule_restarts_alone_and_catches_up(autojump_clock, rig, monkeypatch):
    plan = schedule.plan

    def plan_badly(definition, *args):
        if definition.name == "bad" and rig.wall.seconds() < 15:
            raise ValueError(PROMPT)
        return plan(definition, *args)

    monkeypatch.setattr(schedule, "plan", plan_badly)
    await rig.start(EVERY_10S, entry("bad", "every 10s", catch_up="all"))
    await rig.until(31)
    assert rig.starts("a") == rig.ran("bad") == [10, 20, 30]
    restarts = [event["schedule"] for event in rig.logged("actor.restarted")]
    assert restarts == ["bad"] * 8  # after 0.1 s, and twice as long each time
    assert PROMPT not in str(rig.events)


def child(name, trace, crash=None, on_stop=None):
    async def start(*, task_status):
        trace.append(f"+{name}")
        task_status.started()
        try:
            await trio.sleep(1 if crash else HOUR)
            raise crash
        finally:
            trace.append(f"-{name}")
            if on_stop:
                raise on_stop

    return ChildSpec(name, start)


async def test_children_start_in_order_and_stop_in_reverse(autojump_clock):
    trace = []
    specs = [child("a", trace), child("b", trace, crash=KeyError()), child("c", trace)]
    with pytest.raises(ActorCrashed, match="the b actor"):
        async with children(specs):
            await trio.sleep_forever()
    assert trace == ["+a", "+b", "+c", "-b", "-c", "-a"]


async def test_a_crash_does_not_hide_a_failed_write(autojump_clock):
    specs = [child("journal", [], on_stop=StoreError("full")), child("b", [], crash=KeyError())]
    with pytest.raises(StoreError):
        async with children(specs):
            await trio.sleep_forever()


@pytest.mark.parametrize("capacity", [1, 256])
@pytest.mark.parametrize("seed", range(3))
async def test_under_load_edits_and_crashes_every_instant_is_accounted_for(
    autojump_clock, rig, seed
):
    pick = random.Random(seed).choice

    def define(name):
        rig.workers.takes_s[name] = pick([0, 0, 0.3, 3])
        rules = {"overlap": pick(["skip", "queue-one"]), "catch_up": pick(["skip", "once", 2])}
        return entry(name, "every 2s", session=pick([None, "s", "t"]), **rules)

    names = [f"job{n}" for n in range(60)]
    rig.disk.commit_s = 0.004
    await rig.start(*map(define, names), max_running=10)
    with trio.fail_after(200):
        for _ in range(12):
            await trio.sleep(pick([0.001, 0.5, 1.996, 2]))
            await rig.tree.edit([define(pick(names))])
            if pick([True, False, False]):
                await rig.restart(down_s=pick([0, 7]), crash=pick([True, False]))
        await rig.until(last_s := rig.wall.seconds() // 2 * 2 + 3)
        await rig.stop()
    for name in names:
        assert sum(record.count or 1 for record in rig.records(name)) == last_s // 2
    assert rig.store.count_open()[0] == 0
