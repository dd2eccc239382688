"""The timeline and the forecast, against what a real engine has done and then does."""

import random

import pytest
from msgspec.structs import replace

from rig import DAY, HOUR, MINUTE, entry, open_rig
from schedsup.config import load_config
from schedsup.service import timeline as service
from schedsup.service.entries import EntryBatch
from schedsup.service.timeline_views import Coverage, ForecastQuery, TimelineQuery
from schedsup_actors.policy.forecast import Subject, cannot_collide, forecast, place_in_line


@pytest.fixture(autouse=True)
def no_kept_answers(monkeypatch):
    """They are kept by the real clock, which stands almost still beside the rig's."""
    monkeypatch.setattr("schedsup.service.slow_results.TIME_SHARE", float("inf"))


async def lanes(rig, from_s, until_s, **query):
    span = (rig.wall.zero_ms + round(s * 1000) for s in (from_s, until_s))
    return (await rig.service.timeline(TimelineQuery(*span, **query))).lanes


def index_history(rig, keep=10**6):
    while rig.store.sweep(0, keep, int(rig.wall())):
        pass


def total(buckets, field="count"):
    return sum(getattr(bucket, field) for bucket in buckets)


def random_session(chance):
    per_schedule = chance.random() < 0.4
    concurrency = chance.choice([None, 1, 2]) if per_schedule else None
    for n in range(chance.randint(1, 4)):
        keys = {
            "overlap": chance.choice(["skip", "reject", "queue-one", "queue-one"]),
            "catch_up": chance.choice(["skip", "once"]),
            "max_delay": chance.choice(["2s", "6s", "5m"]),
            **chance.choice([{}, {}, {"jitter": "2s"}, {"jitter": "9s"}]),
        }
        when = chance.choice(["every 4s", "every 5s", "every 7s", "every 10s", "every 20s"])
        schedule = entry(f"s{n}", when, session="s", per_schedule=per_schedule, **keys)
        yield replace(schedule, concurrency=concurrency)


@pytest.mark.parametrize("seed", [*range(12), 17, 47])
async def test_the_forecast_is_what_the_gate_then_does(autojump_clock, seed):
    chance = random.Random(seed)
    schedules = list(random_session(chance))
    # No run ends just as another is due, which is a race in a real engine.
    takes_ms = {s.name: chance.choice([0, 2, 3, 6, 12]) * 1000 + 137 for s in schedules}
    async with open_rig() as rig:
        rig.workers.takes_s |= {name: ms / 1000 for name, ms in takes_ms.items()}
        await rig.start(*schedules)
        await rig.until(chance.randint(1, 30) + 0.5)
        now_ms, cursors, still_open = int(rig.wall()), rig.store.cursors(), rig.store.open_records()
        subjects = [
            Subject(
                s,
                cursors[s.name],
                takes_ms[s.name],
                place_in_line(s, rig.store.history(s.name, 100)),
            )
            for s in schedules
        ]
        limits, until_ms = rig.catalog.config.limits, now_ms + 40_000
        foreseen = forecast(subjects, still_open, limits, now_ms, until_ms, 10_000).occurrences
        await rig.until(rig.wall.seconds(until_ms) + 40)

        records = [r for r in rig.records() if now_ms <= r.observed_ms <= until_ms]
        assert {
            (one.schedule, one.instant_ms): (one.disposition, one.start_ms or one.reason)
            for one in foreseen
        } == {
            (r.schedule, r.scheduled_ms): (
                r.disposition,
                pytest.approx(r.started_ms, abs=20) if r.state else r.reason,
            )
            for r in records
        }
        for one in foreseen:
            at_s = rig.wall.seconds(one.fire_ms)
            running = [a for a in rig.attempts() if a.start_s <= at_s < (a.end_s or DAY)]
            assert set(one.behind) <= {attempt.launch.schedule for attempt in running}
            assert bool(one.behind) == bool(one.reason)
        assert not (cannot_collide(subjects, still_open) and any(one.reason for one in foreseen))


@pytest.mark.parametrize(
    ("overlap", "words"),
    [
        ("queue-one", ["c would be skipped behind b", "b would wait up to 3s for a"]),
        ("skip", ["b would be skipped behind a"]),
    ],
)
async def test_a_collision_moves_or_spares_the_next_run(autojump_clock, overlap, words):
    async with open_rig() as rig:
        rig.workers.takes_s |= {"a": 6, "b": 4}
        await rig.start(
            entry("a", "at 2027-03-01T09:00:00Z", session="s"),
            entry("b", "at 2027-03-01T09:00:03Z", session="s", overlap=overlap),
            entry("c", "at 2027-03-01T09:00:08Z", session="s"),
        )
        for second, name in enumerate("ab", 1):
            await rig.service.trigger(name)
            await rig.until(second * 10)

        [lane] = await lanes(rig, HOUR - 10, HOUR + 20)
        assert [collision.words for collision in lane.collisions] == words
        assert lane.coverage == Coverage(unmeasured=1)
        assert (await rig.service.forecast(ForecastQuery())).collisions == lane.collisions


async def test_any_window_of_a_dense_lane_is_whole_or_says_what_it_lacks(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["slow"] = 90
        await rig.start(entry("quick", "* * * * *"), entry("slow", "* * * * *"))
        await rig.until(3.75 * MINUTE)

        for start in (DAY, 31 * DAY):
            quick, slow = await lanes(rig, start, start + DAY - 1)
            assert total(quick.coming_buckets) == total(slow.coming_buckets) == 1440
            assert (quick.coverage, quick.collisions) == (Coverage(), [])
            assert total(slow.coming_buckets, "dropped") == 720
            assert (slow.coverage.idle_at_ms is None) == (start == DAY)

        quick, slow = await lanes(rig, DAY, 31 * DAY - 1)
        assert total(quick.coming_buckets) == total(slow.coming_buckets) == 30 * 1440
        assert quick.coverage.until_ms is None
        assert DAY < rig.wall.seconds(slow.coverage.until_ms) < 31 * DAY


async def test_no_bucket_hides_a_failure_and_deleted_history_is_said(autojump_clock):
    async with open_rig() as rig:
        rig.workers.ends["job"] = [*["completed"] * 5, "failed", *["completed"] * 30, "failed"]
        await rig.start(entry("job", "every 1s"))
        await rig.until(70.5)
        for _ in range(2):  # before the sweep has indexed them all, and after
            [lane] = await lanes(rig, 0, 70, buckets=5)
            assert (total(lane.past_buckets), total(lane.past_buckets, "failed")) == (70, 2)
            assert [record.state for record in lane.past].count("failed") == 2
            assert lane.from_ms == rig.wall.zero_ms
            index_history(rig)

        limits = replace(rig.catalog.config.limits, history_records=10)
        rig.catalog.config = replace(rig.catalog.config, limits=limits)
        index_history(rig, keep=10)
        [lane] = await lanes(rig, 0, 30)
        assert (lane.past, rig.wall.seconds(lane.from_ms)) == ([], 61)
        [lane] = await lanes(rig, -40 * DAY, -39 * DAY)
        assert lane.from_ms > rig.wall.zero_ms - 39 * DAY * 1000


async def test_a_run_that_began_before_the_window_or_lost_its_schedule_is_shown(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["gone"], rig.workers.ends["gone"] = 100, ["failed"]
        await rig.start(entry("gone", "at 2027-03-01T08:00:10Z"))
        await rig.until(120)
        [lane] = await lanes(rig, 50, 60)
        assert [record.state for record in lane.past] == ["failed"]
        await rig.edit([], removed=["gone"])
        [lane] = await lanes(rig, 0, 60)
        assert (lane.schedules, [record.state for record in lane.past]) == (0, ["failed"])


async def test_a_session_has_all_its_schedules_however_many(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*(entry(f"s{n}", "@daily", session="s") for n in range(400)))
        [lane] = await lanes(rig, 0, DAY)
        assert (lane.schedules, lane.left_out, total(lane.coming_buckets)) == (400, 0, 400)
        assert total(lane.coming_buckets, "dropped") == 399


async def test_stored_entries_are_forecast_and_past_the_bound_are_counted(
    autojump_clock, monkeypatch, tmp_path
):
    async with open_rig() as rig:
        await rig.start()
        (path := tmp_path / "schedules.toml").write_text("[sessions.s]")
        rig.catalog.reconfigure(load_config(path, {"TZ": "UTC"}), [])
        whens = {
            "own": "@hourly",
            "daily": "0 9 * * *",
            **{f"r{n}": f"in {n}h" for n in range(1, 41)},
        }
        entries = [
            {
                "name": name,
                "when": when,
                "command": "true",
                "session": None if name == "own" else "s",
            }
            for name, when in whens.items()
        ]
        await rig.service.store_entries(EntryBatch(entries))

        shared, own = await lanes(rig, 1, 2 * DAY)
        assert (shared.schedules, len(shared.coming), len(own.coming)) == (41, 42, 48)
        assert len(shared.collisions) == 2
        shared, own = await lanes(rig, 30 * DAY + 1, 31 * DAY)
        assert ([one.schedule for one in shared.coming], len(own.coming)) == (["daily"], 24)
        assert [lane.session for lane in await lanes(rig, 0, DAY, search="dai")] == ["s"]

        monkeypatch.setattr(service, "PAGE_STEPS", 100)
        [shared] = await lanes(rig, 2 * HOUR, 24 * HOUR, limit=1)
        assert (total(shared.coming_buckets), shared.left_out) == (23, 15)
