from datetime import UTC, datetime, timedelta

import pytest

from schedsup_actors.timing import (
    TimingError,
    dst_notes,
    due,
    format_instant,
    parse_instant,
    parse_when,
    series,
    to_datetime,
    zones,
)

LONDON, NEW_YORK = "Europe/London", "America/New_York"
moment = datetime.fromisoformat


def of(text, zone="UTC", dst="literal", anchor_ms=0):
    return series(parse_when(text, dialect="supercronic"), zone, dst, anchor_ms)


# fmt: off
CASES = [
    ("30 1 * * *", LONDON, "literal", "2027-03-27T01:30", ["2027-03-29T00:30"]),
    ("30 1 * * *", LONDON, "literal", "2027-10-30T12:00", ["2027-10-31T00:30", "2027-10-31T01:30"]),
    ("0 2 * * *", "Europe/Berlin", "once", "2023-10-28T12:00",
     ["2023-10-29T00:00", "2023-10-30T01:00"]),
    ("30 2 * * *", NEW_YORK, "once", "2026-03-07T12:00", ["2026-03-08T07:00", "2026-03-09T06:30"]),
    ("0,30 2,3 * * *", NEW_YORK, "once", "2026-03-08T00:00",
     ["2026-03-08T07:00", "2026-03-08T07:30"]),
    ("30 * * * *", "Europe/Helsinki", "once", "2017-10-29T01:45", ["2017-10-29T02:30"]),
    ("0 1 4 11 *", "America/Sao_Paulo", "literal", "2018-11-04T02:00", ["2018-11-04T03:00"]),
    ("0 12 * * *", "Pacific/Apia", "literal", "2011-12-29T22:00", ["2011-12-30T22:00"]),
    ("0 12 30 12 *", "Pacific/Apia", "once", "2011-01-01T00:00", ["2011-12-30T10:00"]),
    ("0 12 * * *", "Africa/Monrovia", "once", "1972-01-06T00:00",
     ["1972-01-06T12:44:30", "1972-01-07T12:00"]),
    ("30 2 * 3 0#2", NEW_YORK, "once", "2027-04-01T00:00", ["2028-03-12T07:00"]),
    ("30 1 * 11 0#1", NEW_YORK, "literal", "2027-01-01T00:00",
     ["2027-11-07T05:30", "2027-11-07T06:30", "2028-11-05T05:30"]),
    ("every 2h", LONDON, "once", "2027-03-27T23:00", ["2027-03-28T00:00", "2027-03-28T02:00"]),
    ("0 0 * * 7", "UTC", "literal", "2027-01-01T00:00", ["2027-01-03T00:00"]),
    ("0 0 29 2 *", LONDON, "literal", "2096-03-01T00:00", ["2104-02-29T00:00"]),
    ("0 0 31 2 mon", "UTC", "literal", "2027-01-01T00:00", ["2027-02-01T00:00"]),
    ("0 0 15W * ?", "UTC", "literal", "2027-05-01T00:00", ["2027-05-14T00:00", "2027-06-15T00:00"]),
    ("0 0 15W 8 ?", "UTC", "literal", "2027-05-01T00:00", ["2027-08-16T00:00"]),
    ("0 0 1W 5 ?", "UTC", "literal", "2027-01-01T00:00", ["2027-05-03T00:00"]),
    ("0 0 31W * ?", "UTC", "literal", "2027-01-01T00:00", ["2027-01-29T00:00", "2027-03-31T00:00"]),
    ("0 0 1 1 * 2030,2040", LONDON, "once", "2027-01-01T00:00",
     ["2030-01-01T00:00", "2040-01-01T00:00", None]),
    ("at 2027-03-28 01:30", LONDON, "literal", "2027-01-01T00:00", ["2027-03-28T01:00", None]),
    ("at 2027-10-31 01:30", LONDON, "literal", "2027-01-01T00:00", ["2027-10-31T00:30", None]),
    ("at 2027-07-01T09:00Z", LONDON, "once", "2027-01-01T00:00", ["2027-07-01T09:00", None]),
    ("at 9999-12-31 23:00", NEW_YORK, "once", "2027-01-01T00:00", [None]),
    ("0 23 * * *", NEW_YORK, "once", "9999-12-30T12:00", ["9999-12-31T04:00", None]),
    ("@reboot", "UTC", "once", "2027-01-01T00:00", [None]),
    ("manual", "UTC", "once", "2027-01-01T00:00", [None]),
]
# fmt: on


@pytest.mark.parametrize(("text", "zone", "dst", "start", "expected"), CASES)
def test_occurrences_follow_in_order(text, zone, dst, start, expected):
    found, ms = of(text, zone, dst), parse_instant(start)
    for instant in expected:
        if instant is None:
            assert found.after(ms) is found.after(ms) is None
            assert found.before(10**20) == found.before(ms)
            break
        next_ms = parse_instant(instant)
        assert found.after(ms) == found.after(next_ms - 1) == found.before(next_ms) == next_ms
        assert (found.count(ms, next_ms - 1), found.count(ms, next_ms)) == (0, 1)
        ms = next_ms


def test_an_interval_is_a_grid_on_both_sides_of_its_anchor():
    grid = of("every 15m", anchor_ms=1234)
    assert (grid.after(1234), grid.before(1233)) == (901_234, -898_766)
    assert (grid.count(-898_767, 901_234), grid.count(901_234, 0)) == (3, 0)


@pytest.mark.parametrize(("text", "period_ms"), [("* * * * *", 60_000), ("* * * * * * *", 1000)])
def test_ten_years_are_counted_exactly(text, period_ms):
    start_ms, end_ms = parse_instant("2027-01-01"), parse_instant("2037-01-01")
    assert of(text, LONDON).count(start_ms, end_ms) == (end_ms - start_ms) // period_ms


@pytest.mark.parametrize("zone", ["UTC", NEW_YORK, "Asia/Tokyo"])
@pytest.mark.parametrize("text", ["* * * * *", "0 0 1 1 *", "every 1h", "at 2027-01-01"])
def test_searches_end_with_the_calendar(text, zone):
    found = of(text, zone)
    assert found.after(10**20) is found.before(-(10**20)) is None
    assert format_instant(found.after(-(10**20))) <= format_instant(found.before(10**20))


def test_a_time_that_dst_drops_every_year_is_given_up_within_a_bounded_search():
    found, now_ms = of("30 2 * 3 0#2", NEW_YORK), parse_instant("2027-01-01")
    blocks = zones._block.cache_info().misses
    assert found.after(now_ms) is None
    assert zones._block.cache_info().misses - blocks < 200
    assert format_instant(found.before(now_ms)) == "2006-03-12T07:30:00.000Z"  # the former rule


def test_equal_schedules_share_a_series():
    assert of("@weekly", "europe/london") is of("0 0 * * SUN", LONDON)


@pytest.mark.parametrize(
    ("text", "dst", "expected"),
    [
        ("30 1 * * *", "literal", [("dropped", "03-28T01:00"), ("doubled", "10-31T01:30")]),
        ("30 1 * * *", "once", [("moved", "03-28T01:00")]),
        ("*/5 1 * * *", "once", [("dropped", "03-28T01:00"), ("doubled", "10-31T01:00")]),
        ("at 2027-03-28 01:30", "literal", [("moved", "03-28T01:00")]),
        ("at 2027-03-28 02:00", "literal", []),
        ("30 1 * * mon", "literal", []),
        ("30 * * * *", "literal", []),
        ("every 1h", "literal", []),
    ],
)
def test_notes_point_out_what_dst_changes(text, dst, expected):
    year = parse_instant("2027-01-01"), parse_instant("2028-01-01")
    notes = dst_notes(parse_when(text), LONDON, dst, *year)
    assert [(note.kind, format_instant(note.instant_ms)[5:16]) for note in notes] == expected
    assert all(note.kind in note.text and LONDON in note.text for note in notes)


def test_due_gives_both_passes_between_local_datetimes():
    first, second = moment("2027-10-31T00:30Z"), moment("2027-10-31T01:30Z")
    last_run = to_datetime(parse_instant("2027-10-31T00:15Z"), LONDON)
    now = to_datetime(parse_instant("2027-10-31T01:45Z"), LONDON)
    assert due("30 1 * * *", last_run, now, LONDON) == [first, second]
    assert due("30 1 * * *", last_run, now, LONDON, dst="once") == [first]
    assert due("30 1 * * *", first, second, LONDON) == [second]
    assert due("30 1 * * *", now, last_run, LONDON) == []


def test_what_never_ran_is_due_now_if_it_recurs():
    now = moment("2027-03-01T10:07:00+01:00")
    assert due("@daily", None, now) == due(parse_when("every 1h"), None, now) == [now]
    assert due("@daily", None, now)[0].tzinfo is UTC
    assert due("at 2027-01-01", None, now) == [moment("2027-01-01T00:00Z")]
    assert due("at 2028-01-01", None, now) == due("manual", None, now) == []


def test_due_counts_an_interval_from_the_last_run():
    last_run, period = moment("2027-03-01T09:07:00.123456Z"), timedelta(minutes=15)
    now = last_run + 2 * period
    assert due("every 15m", last_run, now) == [last_run + period, now]
    assert due("every 15m", last_run, now - timedelta(microseconds=1)) == [last_run + period]


def test_due_refuses_what_it_cannot_answer():
    now = moment("2037-01-01T00:00Z")
    with pytest.raises(TimingError, match="naive"):
        due("@daily", moment("2027-01-01"), now)
    with pytest.raises(TimingError, match="315,619,200 occurrences"):
        due("every 1s", moment("2027-01-01T00:00Z"), now)
    with pytest.raises(TimingError, match="literal or once"):
        due("@daily", now, now, dst="twice")
