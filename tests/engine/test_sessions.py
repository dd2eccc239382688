import pytest

from rig import HOUR, entry


def at(second):
    return f"at 2027-03-01 08:00:{second:02}"


@pytest.fixture
def hog(rig):
    """Holds the session `s` from second 1 to 36."""
    rig.workers.takes_s["hog"] = 35
    return entry("hog", at(1), session="s")


@pytest.mark.parametrize(
    ("overlap", "fates", "event", "level"),
    [
        ("skip", ["skipped overlap"] * 3, "trigger.skipped", "warning"),
        ("reject", ["rejected overlap"] * 3, "trigger.rejected", "error"),
        ("queue-one", ["skipped coalesced"] * 2 + ["completed"], "trigger.queued", "info"),
    ],
)
async def test_overlap_applies_to_any_run_in_the_session(
    autojump_clock, rig, hog, overlap, fates, event, level
):
    await rig.start(hog, entry("a", "every 10s", session="s", overlap=overlap))
    await rig.until(39)
    assert rig.story("a") == list(zip([10, 20, 30], fates, strict=True))
    assert [line["level"] for line in rig.logged(event)] == [level] * 3


async def test_what_waits_is_released_oldest_first(autojump_clock, rig, hog):
    waiting = [entry(f"at{s}", at(s), session="s", overlap="queue-one") for s in (9, 3, 6)]
    await rig.start(hog, *waiting)
    await rig.until(40)
    assert (rig.ran(), rig.starts()) == ([1, 3, 6, 9], [1, 36, 36, 36])


async def test_neither_a_frequent_nor_a_rare_schedule_starves(autojump_clock, rig):
    periods = {"fast": "every 1s", "slow": "every 4s", "slower": "every 7s"}
    rig.workers.takes_s.update(dict.fromkeys(periods, 10.1))
    await rig.start(*(entry(n, w, session="s", overlap="queue-one") for n, w in periods.items()))
    await rig.until(100)
    assert [a.launch.schedule for a in rig.attempts()] == ["fast", *list(periods) * 3]


@pytest.mark.parametrize(("crash", "start_s"), [(False, 36), (True, 10)])
async def test_what_waits_survives_a_restart(autojump_clock, rig, hog, crash, start_s):
    await rig.start(hog, entry("a", at(5), session="s", overlap="queue-one"))
    await rig.until(10)
    assert rig.story("a") == [(5, "queued overlap")]
    await rig.restart(crash=crash)
    await rig.until(40)
    assert rig.story("a") == [(5, "completed")]
    assert rig.starts("a") == [start_s]


@pytest.mark.parametrize(("catch_up", "fate"), [("skip", "skipped missed"), ("once", "completed")])
@pytest.mark.parametrize("down_s", [0, HOUR])
async def test_released_past_max_delay_is_missed_only_under_skip(
    autojump_clock, rig, hog, catch_up, fate, down_s
):
    keys = {"overlap": "queue-one", "max_delay": "10s", "catch_up": catch_up}
    await rig.start(hog, entry("a", at(5), session="s", **keys))
    await rig.until(10)
    if down_s:
        await rig.restart(down_s=down_s, crash=True)
    await rig.until(down_s + 40)
    assert rig.story("a") == [(5, fate)]


async def test_max_running_makes_runs_wait_whatever_their_overlap(autojump_clock, rig):
    rig.workers.takes_s.update(dict.fromkeys("abcde", 10))
    await rig.start(*(entry(name, at(1), overlap="reject") for name in "abcde"), max_running=2)
    await rig.until(2)
    assert [fate for _, fate in rig.story()] == ["running"] * 2 + ["queued max_running"] * 3
    await rig.until(35)
    assert rig.starts() == [1, 1, 11, 11, 21]


async def test_a_crash_loses_at_most_max_running(autojump_clock, rig):
    names = [f"job{n}" for n in range(1200)]
    rig.workers.takes_s.update(dict.fromkeys(names, HOUR))
    await rig.start(*(entry(name, at(1)) for name in names), max_running=8)
    await rig.until(3)
    await rig.restart(crash=True)
    await rig.until(5)
    assert [record.state for record in rig.records()].count("indeterminate") == 8
    assert rig.store.count_open() == (8, 1184)


async def test_per_schedule_gives_each_its_own_copy_of_the_session(autojump_clock, rig):
    rig.workers.takes_s.update(a=15, b=15)
    await rig.start(*(entry(name, "every 10s", session="s", per_schedule=True) for name in "ab"))
    await rig.until(21)
    assert rig.story("a") == rig.story("b") == [(10, "running"), (20, "skipped overlap")]
    assert {record.session for record in rig.records()} == {"s"}
