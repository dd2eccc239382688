import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rig import entry
from schedsup import catch_up
from schedsup_actors.model.definitions import Rules
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.policy.planning import plan, series_of
from schedsup_actors.timing import parse_instant

ZERO_MS = parse_instant("2027-10-31T00:00:00Z")  # an hour before London's clocks go back
MINUTE_MS = 60_000


def instants_of(planned, series):
    """Those that it runs, with each stretch spelt out."""
    instants = []
    for occurrence in planned.occurrences:
        instants.append(occurrence.instant_ms)
        for _ in range((occurrence.count or 1) - 1):
            instants.append(series.after(instants[-1]))
    return instants


@pytest.mark.parametrize(
    ("policy", "alone", "followed"),
    [("skip", "", ""), ("once", "d", ""), (2, "ab", "ab"), (24, "abcd", "abcd")],
)
def test_catch_up_chooses_oldest_first(policy, alone, followed):
    assert catch_up("abcd", policy) == list(alone)
    assert catch_up("abcd", policy, followed=True) == list(followed)
    assert catch_up([], policy) == []


def test_all_stops_at_a_thousand():
    assert catch_up(range(5000), "all") == list(range(1000))


@pytest.mark.parametrize("policy", [0, 25, -1, "some", None, True, 2.0])
def test_an_unknown_policy_is_refused(policy):
    with pytest.raises(ValueError, match="skip, once, all or 1 to 24"):
        catch_up([1], policy)


@pytest.mark.parametrize(
    ("when", "late_ms", "missed"),
    [
        ("every 1h", 301_000, False),
        ("every 1h", 301_001, True),
        ("every 1m", 59_999, False),
        ("every 1m", 60_000, True),
    ],
)
def test_missed_means_past_max_delay_or_overtaken(when, late_ms, missed):
    schedule = entry("a", when, catch_up="skip")
    cursor = first_cursor(schedule, ZERO_MS)
    instant_ms = ZERO_MS + schedule.when.period_ms
    planned = plan(schedule, cursor, 1, instant_ms + late_ms)
    run = instants_of(planned, series_of(schedule, cursor))
    assert (instant_ms not in run, planned.dropped) == (missed, missed)


SCHEDULES = [
    entry("a", when, timezone="Europe/London")
    for when in ("every 1m", "every 7m", "*/5 * * * *", "0,1,30 1 * * *", "at 2027-10-31T00:20Z")
]
spans_ms = st.builds(
    lambda minutes, ms: max(0, minutes * MINUTE_MS + ms),
    st.sampled_from([0, 1, 2, 5, 20, 90]),
    st.sampled_from([-1, 0, 1, 1000, 1001, 31_000]),
)
rules = st.builds(
    Rules,
    catch_up=st.sampled_from(["skip", "once", "all", 1, 3]),
    catch_up_within_ms=st.none() | spans_ms,
    first_run=st.sampled_from(["now", "next"]),
    jitter_ms=spans_ms,
    max_delay_ms=spans_ms,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(SCHEDULES), rules, st.lists(spans_ms, min_size=1, max_size=6))
def test_every_instant_is_accounted_for_exactly_once(schedule, rules, sleeps_ms):
    schedule, now_ms = replace(schedule, rules=rules), ZERO_MS
    cursor = first_cursor(schedule, now_ms)
    series = series_of(schedule, cursor)
    for sleep_ms in sleeps_ms:
        now_ms += sleep_ms
        while (planned := plan(schedule, cursor, 1, now_ms)) and planned.fire_ms <= now_ms:
            covered, at_ms = [cursor.extra_ms] if cursor.extra_ms else [], cursor.floor_ms
            while (at_ms := series.after(at_ms)) and at_ms <= planned.floor_ms:
                covered.append(at_ms)
            run = instants_of(planned, series)
            dropped = [ms for ms in covered if ms not in run]
            assert covered
            assert cursor.floor_ms <= planned.floor_ms <= now_ms < planned.stale_ms
            assert run == [ms for ms in covered if ms in run]
            assert planned.dropped == len(dropped)
            assert not dropped or planned.dropped_ms == dropped[0]
            assert at_ms is None or planned.next_ms <= at_ms
            cursor = replace(cursor, floor_ms=planned.floor_ms, extra_ms=None)
        # Only jitter may leave a due instant undecided, and then not for long.
        assert (
            planned is None
            or planned.fire_ms <= now_ms + rules.jitter_ms
            or planned.floor_ms > now_ms
        )
