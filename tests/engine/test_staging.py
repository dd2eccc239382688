"""A burst is committed ahead of its instant, and nothing else about it changes."""

from rig import HOUR, MINUTE, entry, open_rig
from schedsup_actors.policy.due_queue import MIN_STAGED


def burst(**keys):
    return [entry(f"job-{number}", "every 1m", **keys) for number in range(MIN_STAGED)]


async def test_a_burst_starts_at_its_instant_although_a_commit_takes_time(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst())
        rig.disk.commit_s = 0.003
        await rig.until(1.5 * MINUTE)
        assert rig.starts() == [MINUTE] * MIN_STAGED


async def test_a_run_that_ends_just_before_the_instant_is_no_overlap(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["job-7"] = MINUTE - 0.002
        await rig.start(*burst())
        await rig.until(2.5 * MINUTE)
        assert rig.starts("job-7") == [MINUTE, 2 * MINUTE]


async def test_a_first_run_in_a_burst_happens_once(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst(first_run="now"))
        await rig.until(1.5 * MINUTE)
        assert rig.ran("job-0") == [0, MINUTE]


async def test_what_is_left_of_a_burst_waits_out_a_step_back(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*burst(session="shared", overlap="queue-one"))
        await rig.until(MINUTE - 0.001)
        rig.wall.step(-HOUR)
        await rig.edit([entry("other", "every 1s")])
        await rig.until(MINUTE - HOUR + 2.5)
        assert len(rig.ran("other")) == 2
        assert rig.ran("job-1") == []
