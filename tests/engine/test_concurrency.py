"""A `per_schedule` session's `concurrency`."""

from itertools import accumulate

import pytest
import trio
from msgspec.structs import replace

from rig import HOUR, entry
from schedsup_actors.policy.dispatcher import Dispatcher

AT_1 = "at 2027-03-01T08:00:01Z"


def copies(rig, count, concurrency, **keys):
    one = replace(entry("e", AT_1, session="s", per_schedule=True, **keys), concurrency=concurrency)
    rig.workers.takes_s.default_factory = lambda: 10
    return [replace(one, name=f"e{number:04}") for number in range(count)]


def most_at_once(attempts):
    edges = sorted(edge for a in attempts for edge in ((a.start_s, 1), (a.end_s, -1)))
    return max(accumulate(step for _, step in edges))


async def test_the_rest_wait_in_order_through_a_restart_and_miss_nothing(autojump_clock, rig):
    session = copies(rig, 7, 2, catch_up="skip", max_delay="5s")
    await rig.start(*session, entry("other", "at 2027-03-01T08:00:02Z"))
    await rig.until(5)
    assert [r.reason for r in rig.store.open_records() if not r.state] == ["concurrency"] * 5
    await rig.restart()
    await rig.until(60)
    records = [record for record in rig.records() if record.session == "s"]
    assert [rig.starts(r.schedule) for r in records] == [[s] for s in (1, 1, 12, 12, 22, 22, 32)]
    assert rig.starts("other") == [2]


@pytest.mark.parametrize(
    ("before", "after", "starts_s"),
    [(1, 3, [1, 5, 5, 11]), (3, 1, [1, 1, 1, 11]), (1, None, [1, 5, 5, 5])],
)
async def test_a_reload_takes_effect(autojump_clock, rig, before, after, starts_s):
    await rig.start(*copies(rig, 4, before))
    await rig.until(5)
    await rig.edit(copies(rig, 4, after))
    await rig.until(30)
    assert rig.starts() == starts_s


async def test_a_run_gives_up_its_slot_between_attempts(autojump_clock, rig):
    session = copies(rig, 2, 1, retries=1)
    for schedule in session:
        rig.workers.ends[schedule.name] = ["failed"]
    await rig.start(*session)
    await rig.until(60)
    assert rig.starts() == [1, 11, 21, 31]


@pytest.mark.parametrize("down_s", [0, HOUR], ids=["on time", "catching up"])
async def test_a_long_queue_costs_a_few_steps_for_each(autojump_clock, rig, monkeypatch, down_s):
    served, serve = [], Dispatcher._serve
    monkeypatch.setattr(Dispatcher, "_serve", lambda *args: served.append(serve(*args)))
    await rig.start(*copies(rig, 600, 50))
    await rig.restart(down_s=down_s)
    await trio.sleep(150)
    assert len({a.launch.schedule for a in rig.attempts()}) == len(rig.attempts()) == 600
    assert most_at_once(rig.attempts()) == 50
    assert len(served) <= 3 * 600
