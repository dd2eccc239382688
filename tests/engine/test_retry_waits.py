"""Waits between attempts, and what else may happen during one."""

import pytest
import trio
from msgspec.structs import replace

from rig import HOUR, MINUTE, entry
from schedsup.service.entries import EntryBatch
from schedsup_actors.model.messages import Cancel
from schedsup_actors.model.wire import Finished
from schedsup_actors.policy.retries import is_retried

AT_1 = "at 2027-03-01T08:00:01Z"
AT_5 = "at 2027-03-01T08:00:05Z"


def failing(rig, times=1, when=AT_1, **keys):
    rig.workers.ends["a"] = ["failed"] * times
    return entry("a", when, **{"retries": 3, "retry_delay": "100s", **keys})


@pytest.mark.parametrize(
    ("delay", "starts_s"), [("100s", [1, 101, 301, 601]), (["5s", "20s"], [1, 6, 26, 46])]
)
@pytest.mark.parametrize("crash", [False, True])
async def test_waits_outlive_the_supervisor(autojump_clock, rig, delay, starts_s, crash):
    await rig.start(failing(rig, 9, retry_delay=delay))
    for at_s in (3, 10, 200):
        await rig.until(at_s)
        await rig.restart(crash=crash)
        assert rig.wall.seconds() == at_s
    await rig.until(700)
    [record] = rig.records()
    assert (rig.starts(), rig.story(), record.attempts) == (starts_s, [(1, "failed exit")], 4)


async def test_a_wait_holds_its_session_but_no_slot(autojump_clock, rig):
    same, queued = (
        entry("same", AT_5, session="s"),
        entry("q", AT_5, session="s", overlap="queue-one"),
    )
    await rig.start(failing(rig, session="s"), same, queued, entry("other", AT_5), max_running=1)
    await rig.until(3)
    await rig.restart(crash=True)
    await rig.until(10)
    assert rig.store.count_open() == (0, 2)
    await rig.until(110)
    assert rig.story("same") == [(5, "skipped overlap")]
    assert [rig.starts(name) for name in ("a", "q", "other")] == [[1, 101], [101], [5]]


async def test_an_attempt_that_waits_for_a_slot_still_holds_its_session(autojump_clock, rig):
    rig.workers.takes_s["other"] = 200
    late = entry("same", "at 2027-03-01T08:02:00Z", session="s")
    await rig.start(failing(rig, session="s"), entry("other", AT_5), late, max_running=1)
    await rig.until(210)
    assert (rig.starts("a"), rig.story("same")) == ([1, 205], [(120, "skipped overlap")])


async def test_a_cancel_frees_the_session_at_once(autojump_clock, rig):
    await rig.start(failing(rig, session="s"), entry("q", AT_5, session="s", overlap="queue-one"))
    await rig.until(10)
    await rig.tree.ask(Cancel(rig.records("a")[0].id))
    await rig.until(200)
    assert (rig.story("a"), rig.starts()) == ([(1, "failed cancelled")], [1, 10])


@pytest.mark.parametrize("takes_s", [0, 20], ids=["in a wait", "in an attempt"])
@pytest.mark.parametrize("reason", ["removed", "disabled", "rescheduled"])
async def test_an_edit_that_drops_what_waits_ends_the_retries(autojump_clock, rig, reason, takes_s):
    rig.workers.takes_s["a"] = takes_s
    await rig.start(old := failing(rig))
    await rig.until(10)
    new = {"disabled": replace(old, enabled=False), "rescheduled": entry("a", "@yearly")}.get(
        reason
    )
    await rig.edit([new] if new else [], [] if new else ["a"])
    await rig.until(200)
    assert (rig.story(), rig.starts()) == ([(1, f"failed {reason} exit")], [1])


async def test_any_other_edit_applies_to_the_next_attempt(autojump_clock, rig):
    await rig.start(failing(rig))
    await rig.until(10)
    await rig.edit([entry("a", AT_1, retries=3, command="mended", session="new")])
    await rig.until(200)
    assert [a.launch.job.runner.command for a in rig.attempts()] == ["true", "mended"]
    assert rig.starts() == [1, 101]


async def test_a_tick_stays_only_for_a_short_wait(autojump_clock, rig):
    job = failing(rig, 2, "@yearly", first_run="now", retry_delay=["10s", "5m"])
    for at_s, left_s in ((0, 10), (2 * MINUTE, 2 * MINUTE), (5 * MINUTE, 310)):
        await rig.until(at_s)
        await rig.tick(job)
        assert rig.wall.seconds() == left_s
    assert (rig.starts(), rig.story()) == ([0, 10, 310], [(0, "completed")])


async def test_time_asleep_counts(autojump_clock, rig):
    await rig.start(failing(rig, retry_delay="2h"))
    await rig.until(10)
    rig.wall.step(3 * HOUR)
    await trio.sleep(MINUTE)
    assert rig.story() == [(1, "completed")]


async def test_a_stored_entry_is_kept_through_a_wait_and_a_crash(autojump_clock, rig):
    await rig.start()
    rig.workers.ends["a"] = ["failed"]
    job = {"name": "a", "when": "in 1s", "command": "true", "retries": 1, "retry_delay": "100s"}
    await rig.service.store_entries(EntryBatch([job]))
    await rig.until(50)
    await rig.restart(crash=True)
    await rig.until(100)
    assert rig.store.count_stored() == 1
    await rig.until(110)
    assert (rig.starts(), rig.story(), rig.store.count_stored()) == (
        [1, 101],
        [(1, "completed")],
        0,
    )


@pytest.mark.parametrize(("keys", "attempts"), [({}, 4), ({"retries": 1}, 2), ({"retries": 0}, 1)])
async def test_what_is_cut_off_is_repeated_within_retries(autojump_clock, rig, keys, attempts):
    rig.workers.takes_s["a"], rig.workers.dying_s = HOUR, 2
    await rig.start(entry("a", AT_1, retry_on=["indeterminate"], **keys))
    for _ in range(5):
        await trio.sleep(20)
        await rig.restart(crash=True)
    assert (len(rig.starts()), rig.story()) == (attempts, [(1, "indeterminate supervisor_lost")])


async def test_a_cancelled_run_is_not_repeated_after_a_crash(autojump_clock, rig):
    rig.workers.takes_s["a"], rig.workers.dying_s = HOUR, 2
    await rig.start(entry("a", AT_1, retry_on=["indeterminate"]))
    await rig.until(5)
    await rig.tree.ask(Cancel(rig.records()[0].id))
    await rig.restart(crash=True)
    await rig.until(30)
    assert rig.starts() == [1]


@pytest.mark.parametrize(
    ("state", "code", "retried_on"),
    [
        ("failed", "http_503", {"failure"}),
        ("failed", "http_410", set()),
        ("failed", "shutdown", {"indeterminate"}),
        ("indeterminate", "no_answer", {"indeterminate"}),
        ("indeterminate", "cancelled", set()),
    ],
)
def test_what_each_retry_on_repeats(state, code, retried_on):
    rules = {on: entry("a", AT_1, retry_on=[on]).rules for on in ("failure", "indeterminate")}
    assert {on for on in rules if is_retried(rules[on], Finished(1, state, code))} == retried_on
