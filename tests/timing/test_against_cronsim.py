from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup_actors.timing import NeverMatches, describe, parse_when, series, to_datetime, to_ms

# cronsim errs where the shift is not an hour and where midnight is skipped; those zones are
# left to the brute-force test.
ZONES = ["UTC", "Europe/London", "America/New_York", "Australia/Sydney", "Asia/Kathmandu"]


def field(low, high, *extras):
    value, step = st.integers(low, high), st.integers(1, high)
    span = st.tuples(value, value).map(lambda ends: f"{min(ends)}-{max(ends)}")
    plain = st.one_of(value.map(str), span)
    stepped = st.builds("{}/{}".format, st.just("*") | plain, step)
    terms = st.one_of(plain, stepped, *map(st.sampled_from, extras))
    return st.just("*") | st.lists(terms, min_size=1, max_size=3).map(",".join)


expressions = st.tuples(
    field(0, 59),
    field(0, 23),
    field(1, 31, ["L", "LW"]),
    field(1, 12, ["feb", "MAR-oct"]),
    field(0, 7, ["mon-fri", "Sun", "5L", "7L", "1#2", "0#5", "sat#1"]),
).map(" ".join)
starts = st.datetimes(datetime(1990, 1, 1), datetime(2110, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(expressions, st.sampled_from(ZONES), starts)
def test_search_agrees_with_cronsim(text, zone, start):
    start_ms = to_ms(start)
    try:
        expected = [to_ms(t) for t in islice(CronSim(text, to_datetime(start_ms, zone)), 6)]
    except CronSimError:
        expected = []
    if not expected:
        with pytest.raises(NeverMatches):
            parse_when(text)
        return
    when = parse_when(text)
    found = series(when, zone, "once")
    assert [found.after(ms) for ms in [start_ms, *expected[:-1]]] == expected
    assert [found.before(ms - 1) for ms in expected[1:]] == expected[:-1]
    assert found.count(start_ms, expected[-1]) == len(expected)
    assert describe(when) == CronSim(text, start).explain()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(field(0, 59), field(0, 59), field(0, 23), starts)
def test_seconds_agree_with_cronsim(second, minute, hour, start):
    text = f"{second} {minute} {hour} * * *"
    expected = [to_ms(t) for t in islice(CronSim(text, start), 4)]
    when = parse_when(f"{text} *", dialect="supercronic")
    found = series(when, "UTC", "literal")
    assert [found.after(ms) for ms in [to_ms(start), *expected[:-1]]] == expected
    assert found.count(to_ms(start), expected[-1]) == 4
    assert all(when.matches(to_datetime(ms)) for ms in expected)
