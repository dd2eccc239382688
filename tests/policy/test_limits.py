"""Lanes wait at a limit in order, and a run can give back one slot and keep the others."""

from msgspec.structs import replace

from rig import entry
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import Python
from schedsup_actors.policy.limits import Limiter, first_full

FUNCTION = Python("chores:tidy")


def function(name):
    schedule = entry(name, "every 1m")
    return replace(schedule, job=replace(schedule.job, runner=FUNCTION))


def full_pool():
    limiter = Limiter(Limits(max_python_workers=1))
    slots = limiter.needed_by(function("first"))
    limiter.take(slots)
    assert first_full(limiter.needed_by(function("second"))) is None
    limiter.enforce_pool(FUNCTION)
    return limiter, slots, first_full(limiter.needed_by(function("second")))


def test_a_lane_keeps_its_place_when_another_takes_the_slot_it_was_offered():
    limiter, slots, pool = full_pool()
    assert pool.reason == "workers"
    for lane in ("/a", "/b"):
        limiter.wait(lane, pool)
    limiter.give_back(slots)
    assert list(limiter.total.waiting) == ["/a"]
    limiter.take([pool])
    limiter.wait("/a", pool)
    assert (list(limiter.total.waiting), list(pool.waiting)) == ([], ["/a", "/b"])


def test_a_slot_goes_to_the_next_lane_when_the_first_has_nothing_left_to_run():
    limiter, slots, pool = full_pool()
    for lane in ("/a", "/b"):
        limiter.wait(lane, pool)
    limiter.give_back(slots)
    limiter.stop_waiting("/a")
    assert list(limiter.total.waiting) == ["/b"]


def test_a_lane_stays_held_when_the_other_slots_are_given_back():
    limiter, (lane, *others), _ = full_pool()
    limiter.give_back(others)
    assert first_full(limiter.needed_by(function("first"))) is lane
    assert first_full(limiter.needed_by(function("second"))) is None
