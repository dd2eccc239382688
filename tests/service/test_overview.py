"""The overview and the timeline, drawn from a journal that a real engine has written."""

from rig import HOUR, MINUTE, entry, open_rig
from schedsup.service.timeline import MAX_SCHEDULES, TimelineQuery, timeline


def lanes(rig, from_s, until_s, **query):
    span = TimelineQuery(*(rig.wall.zero_ms + s * 1000 for s in (from_s, until_s)), **query)
    return timeline(rig.store, [*rig.catalog.schedules.values()], span, int(rig.wall())).lanes


async def test_the_timeline_foresees_an_overlap_from_how_long_runs_have_taken(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["long"] = 3 * MINUTE
        await rig.start(
            entry("alone", "*/10 * * * *"),
            entry("long", "*/10 * * * *", session="shared"),
            entry("soon", "2,15 * * * *", session="shared"),
        )
        await rig.until(14 * MINUTE)

        shared, alone = lanes(rig, 9 * MINUTE, HOUR + 3 * MINUTE)

        assert (shared.session, alone.session) == ("shared", "alone")
        assert [(record.schedule, record.state) for record in shared.past] == [
            ("long", "completed")
        ]
        clashes = [(c.schedule, rig.wall.seconds(c.at_ms)) for c in shared.coming if c.overlaps]
        assert clashes == [("soon", HOUR + 2 * MINUTE)]


async def test_a_crowded_lane_says_which_span_it_gives_whole(autojump_clock):
    async with open_rig() as rig:
        await rig.start(entry("job", "every 1s"))
        await rig.until(400.5)
        [lane] = lanes(rig, 0, HOUR)
        assert (rig.wall.seconds(lane.from_ms), rig.wall.seconds(lane.until_ms)) == (101, 700)


async def test_a_lane_says_how_many_schedules_it_leaves_out(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*(entry(f"s{n}", "@daily", session="s") for n in range(MAX_SCHEDULES + 3)))
        [lane] = lanes(rig, 0, HOUR)
        assert (lane.schedules, lane.left_out) == (MAX_SCHEDULES + 3, 3)
