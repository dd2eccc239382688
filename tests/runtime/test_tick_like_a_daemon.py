"""Ticks each minute, on a virtual clock."""

from itertools import pairwise

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from rig import MINUTE, entry, open_rig

MINUTES = 20
# On either side of a gap, of a repeat, and of an ordinary midnight.
STARTS = ["2027-03-28T00:50:00Z", "2027-10-31T00:50:00Z", "2027-03-01T23:50:00Z"]

_minutes = st.sampled_from(["*", "*/2", "*/7", "0", "55,0,5", "52-58"])
_hours = st.sampled_from(["*", "0", "1", "1,2", "23"])
_keys = st.fixed_dictionaries(
    {
        "when": st.builds("{} {} * * *".format, _minutes, _hours),
        "timezone": st.sampled_from(["UTC", "Europe/London", "Australia/Lord_Howe"]),
        "dst": st.sampled_from(["literal", "once"]),
        "overlap": st.sampled_from(["skip", "queue-one", "reject"]),
        "catch_up": st.sampled_from(["skip", "once", "all", 2]),
        "first_run": st.sampled_from(["now", "next"]),
        "session": st.sampled_from([None, "shared"]),
    }
)


async def ticks(rig, schedules, offsets_s):
    for minute, offset_s in enumerate(offsets_s):
        await rig.until(minute * MINUTE + offset_s)
        await rig.tick(*schedules)


def stories(start, schedules, *, by_ticks):
    async def play():
        async with open_rig() as rig:
            rig.wall.set(start)
            if by_ticks:
                await ticks(rig, schedules, [0] * MINUTES)
            else:
                await rig.start(*schedules)
                await rig.until((MINUTES - 0.5) * MINUTE)
            return [rig.story(schedule.name) for schedule in schedules]

    return trio.run(play, clock=trio.testing.MockClock(autojump_threshold=0))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.sampled_from(STARTS), st.lists(_keys, min_size=1, max_size=4))
def test_ticks_and_a_daemon_decide_the_same(start, entries):
    schedules = [entry(f"job-{number}", **keys) for number, keys in enumerate(entries)]
    assert stories(start, schedules, by_ticks=True) == stories(start, schedules, by_ticks=False)


async def test_an_interval_keeps_its_period_under_ticks_that_start_unevenly(autojump_clock):
    async with open_rig() as rig:
        offsets_s = [1.9, *[1.2, 1.5] * 24]
        await ticks(rig, [entry("job", "every 15m", first_run="now")], offsets_s)
        minutes = [start_s // MINUTE for start_s in rig.starts()]
    assert [later - earlier for earlier, later in pairwise(minutes)] == [15, 15, 15]
