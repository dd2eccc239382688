import pytest
import trio

from rig import HOUR, entry
from schedsup_actors.model.errors import RequestError, Unavailable
from schedsup_actors.model.messages import Cancel

AT_1 = "at 2027-03-01 08:00:01"
NEXT = entry("next", "at 2027-03-01 08:00:02", session="s", overlap="queue-one")


async def test_a_timeout_frees_the_session_only_once_the_run_is_gone(autojump_clock, rig):
    rig.workers.takes_s["a"], rig.workers.dying_s = HOUR, 5
    await rig.start(entry("a", AT_1, session="s", timeout="10s"), NEXT)
    await rig.until(20)
    assert rig.story("a") == [(1, "failed timeout")]
    assert rig.starts("next") == [16]


@pytest.mark.parametrize("step_s", [HOUR, -HOUR])
async def test_a_step_of_the_wall_does_not_move_a_timeout(autojump_clock, rig, step_s):
    rig.workers.takes_s["a"] = HOUR
    await rig.start(entry("a", AT_1, timeout="10s"))
    await rig.until(2)
    rig.wall.step(step_s)
    await trio.sleep(15)
    assert [(r.error_code, r.duration_ms) for r in rig.records()] == [("timeout", 10_000)]


@pytest.mark.parametrize(
    ("ends", "starts_s", "fate"),
    [
        (["failed"], [1, 2], "completed"),
        (["failed"] * 9, [1, 2, 4, 8], "failed exit"),
        (["failed", "indeterminate"], [1, 2], "indeterminate"),
    ],
)
async def test_retries_back_off_under_one_ticket_and_hold_the_session(
    autojump_clock, rig, ends, starts_s, fate
):
    rig.workers.ends["a"] = list(ends)
    await rig.start(entry("a", AT_1, session="s", retries=3), NEXT)
    await rig.until(30)
    [record] = rig.records("a")
    assert rig.story("a") == [(1, fate)]
    assert (rig.starts("a"), record.attempts) == (starts_s, len(starts_s))
    assert {attempt.launch.ticket for attempt in rig.attempts("a")} == {record.ticket}
    assert rig.attempts()[-1].launch.schedule == "next"


async def test_each_attempt_has_its_own_timeout(autojump_clock, rig):
    rig.workers.takes_s["a"] = HOUR
    await rig.start(entry("a", AT_1, timeout="5s", retries=1))
    await rig.until(20)
    assert [(a.start_s, a.end_s) for a in rig.attempts()] == [(1, 6), (7, 12)]
    assert rig.story() == [(1, "failed timeout")]


@pytest.mark.parametrize("takes_s", [0, HOUR], ids=["in its backoff", "while it runs"])
async def test_a_cancelled_run_is_not_retried(autojump_clock, rig, takes_s):
    rig.workers.takes_s["a"], rig.workers.ends["a"] = takes_s, ["failed"]
    await rig.start(entry("a", AT_1, retries=3))
    await rig.until(1.5)
    await rig.tree.ask(Cancel(rig.records()[0].id))
    await rig.until(10)
    assert (rig.story(), rig.starts()) == ([(1, "failed cancelled")], [1])


async def test_what_waits_can_be_cancelled_but_what_has_ended_cannot(autojump_clock, rig):
    rig.workers.takes_s["a"] = 5
    await rig.start(entry("a", AT_1, session="s"), NEXT)
    await rig.until(3)
    running, waiting = rig.records()
    await rig.tree.ask(Cancel(waiting.id))
    await rig.until(10)
    assert rig.story() == [(1, "completed"), (2, "skipped cancelled")]
    with pytest.raises(RequestError, match="already ended"):
        await rig.tree.ask(Cancel(running.id))


async def test_a_stop_admits_nothing_and_waits_for_the_runs(autojump_clock, rig):
    rig.workers.takes_s["a"] = 60
    await rig.start(entry("a", AT_1, session="s"), NEXT, entry("b", "every 10s"))
    await rig.until(3)
    await rig.stop()
    assert (rig.wall.seconds(), rig.error) == (61, None)
    assert rig.story() == [(1, "completed"), (2, "queued overlap")]
    assert [event["awaiting"] for event in rig.logged("stopping")] == [["a"]]
    with pytest.raises(Unavailable):
        await rig.tree.ask(Cancel(1))


@pytest.mark.parametrize(("second_s", "end_s"), [(0, 10), (HOUR, 32)])
async def test_the_shortest_drain_bounds_the_wait(autojump_clock, rig, second_s, end_s):
    rig.workers.takes_s["a"] = HOUR
    await rig.start(entry("a", AT_1, retries=3))
    await rig.until(2)
    rig.tree.stop(30)
    await rig.until(10)
    await rig.stop(second_s)
    assert (rig.wall.seconds(), rig.story()) == (end_s, [(1, "failed shutdown")])


@pytest.mark.parametrize("takes_s", [0, 5], ids=["in its backoff", "while it runs"])
async def test_a_stop_leaves_the_next_attempt_to_the_next_start(autojump_clock, rig, takes_s):
    rig.workers.takes_s["a"], rig.workers.ends["a"] = takes_s, ["failed"]
    await rig.start(entry("a", AT_1, retries=3))
    await rig.until(1.5)
    await rig.stop()
    assert (rig.story(), rig.starts()) == ([(1, "running exit")], [1])
    await rig.restart(down_s=10)
    await trio.sleep(10)
    assert (rig.story(), len(rig.starts())) == ([(1, "completed")], 2)


@pytest.mark.parametrize("when", ["during recovery", "before a crash of the actors"])
async def test_an_engine_that_starts_after_a_stop_admits_nothing(autojump_clock, rig, when):
    rig.workers.takes_s["a"], rig.workers.dying_s = 10, 2
    schedules = entry("a", AT_1, session="s"), NEXT, entry("b", "every 4s")
    await rig.start(*schedules)
    await rig.until(3)
    if when == "during recovery":
        await rig.crash()
        rig.boot(*schedules)
        await trio.sleep(1)
    else:
        rig.disk.fail(RuntimeError())
    await rig.stop()
    assert rig.story() == [(1, "indeterminate supervisor_lost"), (2, "queued overlap")]
