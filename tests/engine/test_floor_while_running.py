import trio

from rig import HOUR, entry


async def test_a_step_back_of_over_an_hour_is_an_error_at_once(autojump_clock, rig):
    await rig.start(entry("a", "* * * * *"))
    await rig.until(61)
    rig.wall.step(-2 * HOUR)
    await trio.sleep(3)
    assert [event["level"] for event in rig.logged("clock.behind")] == ["error"]
