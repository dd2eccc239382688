"""Lists, `not_on` and `shift`, against an oracle that goes through the days one by one."""

import random
import sys
from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import holidays
import pytest

from schedsup_actors import timing
from schedsup_actors.timing import Calendar, Period, TimingError, parse_calendar, parse_when
from schedsup_actors.timing.holidays import covered_years
from schedsup_actors.timing.zones import changes, load_zone

DAY = timedelta(days=1)
ZONES = ["UTC", "Europe/London", "America/New_York", "Australia/Lord_Howe", "America/Havana"]
WHENS = [
    "30 1 * * *",
    "30 2 * * *",
    "0 0 * * *",
    "0 18 L * *",
    "0 9 1 * *",
    "15 */6 * * sat",
    "30 9 * * mon-fri",
    "every 14d",
    "every 7h",
    "0 9 * * *; 0 */3 * * sun; 30 1 * * *",
    "0 12 25 * *; at 2027-12-25 12:00; at 2027-03-28 01:30; at 2027-11-07T06:30:00Z",
]
ENGLAND, NYSE = holidays.GB(subdiv="ENG"), holidays.NYSE()
WHOLE_DAYS = {
    "weekends": lambda t: t.weekday() >= 5,
    "holidays:GB-ENG": lambda t: t.date() in ENGLAND,
    "holidays:NYSE": lambda t: t.date() in NYSE,
    "2027-12-24..2028-01-02": lambda t: date(2027, 12, 24) <= t.date() <= date(2028, 1, 2),
    "2027-03-27": lambda t: t.date() == date(2027, 3, 27),
    "* * * * mon": lambda t: t.weekday() == 0,
    "* * 1-10 11 *": lambda t: t.month == 11 and t.day <= 10,
}
PARTS_OF_DAYS = {
    "* 3-9 * * *": lambda t: 3 <= t.hour <= 9,
    "0-20 * * * sat": lambda t: t.weekday() == 5 and t.minute <= 20,
}


def ms(text, zone="UTC"):
    return timing.parse_instant(text, zone)


def walk(series, after_ms, until_ms):
    found = []
    while (after_ms := series.after(after_ms)) is not None and after_ms <= until_ms:
        found.append(after_ms)
    return found


def first_reached(reading, zone):
    """A repeat's first pass, or the end of a gap."""
    moment = reading.replace(tzinfo=zone, fold=0)
    while datetime.fromtimestamp(moment.timestamp(), zone).replace(tzinfo=None) != reading:
        reading += timedelta(minutes=1)
        moment = reading.replace(tzinfo=zone, fold=0)
    return int(moment.timestamp()) * 1000


def oracle(text, zone_name, dst, tests, shift, first_ms, last_ms):
    zone, margin_ms = load_zone(zone_name), 40 * 86_400_000
    reach = first_ms - margin_ms, last_ms + margin_ms

    def is_excluded(reading):
        return any(test(reading) for test in tests)

    def clock(instant_ms, zone):
        return datetime.fromtimestamp(instant_ms / 1000, zone).replace(tzinfo=None, fold=0)

    found = set()
    for part in map(parse_when, text.split(";")):
        plain = walk(timing.series(part, zone_name, dst), *reach)
        found |= {each for each in plain if not is_excluded(clock(each, zone))}
        if isinstance(part, timing.Cron) or getattr(part, "local", False):
            readings = [clock(each, UTC) for each in walk(timing.series(part, "UTC", dst), *reach)]
        else:
            readings = [clock(each, zone) for each in plain]
        for reading in filter(is_excluded, readings) if shift else ():
            while is_excluded(reading):
                reading += DAY if shift == "later" else -DAY
            found.add(first_reached(reading, zone))
    return sorted(each for each in found if first_ms < each <= last_ms)


@pytest.mark.parametrize("seed", range(12))
def test_a_series_has_the_instants_that_a_walk_through_the_days_finds(seed):
    rng = random.Random(seed)
    for text in WHENS:
        zone, dst = rng.choice(ZONES), rng.choice(["literal", "once"])
        shift = rng.choice([None, "earlier", "later"])
        items = WHOLE_DAYS if shift else WHOLE_DAYS | PARTS_OF_DAYS
        not_on = rng.sample(sorted(items), rng.randint(0, 3))
        first_ms = ms(rng.choice(["2027-02-20", "2027-09-25"]))
        last_ms = first_ms + 110 * 86_400_000
        expected = oracle(text, zone, dst, [items[i] for i in not_on], shift, first_ms, last_ms)

        period = Period(calendar=parse_calendar(not_on, shift) if not_on else None)
        series = timing.series_in(period, parse_when(text), zone, dst, 0)

        case = text, zone, dst, not_on, shift
        assert walk(series, first_ms, last_ms) == expected, case
        edges = [each + offset for each in expected for offset in (-1, 0)] + [first_ms, last_ms]
        for low_ms, high_ms in (sorted(rng.sample(edges, 2)) for _ in range(4)):
            within = [each for each in expected if low_ms < each <= high_ms]
            assert series.count(low_ms, high_ms) == len(within), case
            if within:
                assert series.before(high_ms) == within[-1], case


# Both DST rules, times that several share, and enough kinds of days for a table.
DENSE = ["*/20 0-2 * * *", "30 0-2 * * *", "10,45 1,2 * * sun", "0 0 29 2 *", "5 5 L * *"]
DENSE += [f"{n} 1,23 {n} * {n % 7}" for n in range(1, 9)]


@pytest.mark.parametrize("dst", ["literal", "once"])
@pytest.mark.parametrize("zone", [*ZONES, "Pacific/Apia", "America/Nuuk"])
def test_a_list_counts_the_instants_of_its_items_once_each(zone, dst):
    year, rng = 2011 if zone == "Pacific/Apia" else 2027, random.Random(zone)
    first_ms, last_ms = ms(f"{year}-03-01"), ms(f"{year + 1}-03-02")
    items = (timing.series(parse_when(text), zone, dst) for text in DENSE)
    expected = sorted({each for item in items for each in walk(item, first_ms, last_ms)})
    series = timing.series(parse_when(";".join(DENSE)), zone, dst)

    assert series.count(first_ms, last_ms) == len(expected)
    near_changes = (
        span.start_s * 1000 + rng.randint(-9, 9) * 600_000 - rng.randint(0, 1)
        for span in changes(zone, first_ms // 1000, last_ms // 1000)
        for _ in range(10)
    )
    for low_ms, high_ms in pairwise(sorted([*near_changes, *rng.sample(expected, 10)])):
        count = bisect_right(expected, high_ms) - bisect_right(expected, low_ms)
        assert series.count(low_ms, high_ms) == count, (low_ms, high_ms)


def test_decades_of_a_list_are_counted_without_a_walk():
    series = timing.series(parse_when("*/2 * * * *; */3 * * * *"), "UTC", "once")

    assert series.count(0, 20_000 * timing.DAY_MS) == 20_000 * 24 * 40


def test_the_longest_list_is_searched_as_one_where_nothing_is_left():
    saturdays = [f"{n % 60} {n // 60} * * sat" for n in range(1000)]
    period = Period(calendar=parse_calendar(saturdays))
    series = timing.series_in(period, parse_when(";".join(saturdays)), "UTC", "once", 0)

    assert series.after(ms("2027-01-01")) is None


def test_the_last_business_day():
    calendar = parse_calendar([" Weekends", "Holidays: gb-eng"], "earlier")
    period, zone = Period(calendar=calendar), "Europe/London"
    series = timing.series_in(period, parse_when("0 18 L * *"), zone, "once", 0)

    assert calendar == Calendar(("holidays:GB-ENG", "weekends"), "earlier")
    assert series.after(ms("2027-05-01")) == ms("2027-05-28 18:00", zone)
    assert series.after(ms("2027-05-29")) == ms("2027-06-30 18:00", zone)


def test_start_and_end_apply_after_the_move():
    end = timing.Bound(ms("2027-07-30"), local=True, is_date=True)
    period = Period(end=end, calendar=parse_calendar(["weekends"], "earlier"))
    series = timing.series_in(period, parse_when("0 18 L * *"), "UTC", "once", 0)

    assert walk(series, ms("2027-07-01"), ms("2028-01-01")) == [ms("2027-07-30 18:00")]


@pytest.mark.parametrize(
    ("text", "not_on"),
    [("0 9 * * sat", "weekends"), ("*/2 * * * *", "*/2 * * * *"), ("every 1s", "* * * * *")],
)
def test_a_search_ends_where_nothing_is_left(text, not_on):
    period = Period(calendar=parse_calendar([not_on]))
    series = timing.series_in(period, parse_when(text), "Europe/London", "once", 0)

    assert series.after(ms("2027-01-01")) is None


@pytest.mark.parametrize("shift", [None, "earlier"])
def test_a_year_without_holiday_data_is_not_guessed_at(shift):
    calendar = parse_calendar(["holidays:IN"], shift)
    series = timing.series_in(Period(calendar=calendar), parse_when("0 9 1 * *"), "UTC", "once", 0)
    last_year = covered_years("IN")[-1]

    assert last_year < holidays.IN.end_year  # it goes on, but warns that some are missing
    assert series.after(ms(f"{last_year}-12-02")) is None
    with pytest.raises(TimingError, match=f"to {last_year}, and not for {last_year + 1}"):
        calendar.check_known(ms(f"{last_year + 1}-01-01"), "UTC")


def test_without_the_package_a_config_says_so_and_a_stored_cursor_still_opens(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays", None)
    stored = Period(calendar=Calendar(("holidays:PT",)))

    with pytest.raises(TimingError, match=r"pip install 'schedsup\[holidays\]'"):
        parse_calendar(["holidays:PT"])
    assert timing.series_in(stored, parse_when("@daily"), "UTC", "once", 0).count(0, 2**41) == 0


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("2027-02-30", "no real date"),
        ("2027-03-02..2027-03-01", "ends before it starts"),
        ("2027-01-01..2099-01-01", "over ten years"),
        ("weekends, holidays:US", "each as an item of a list"),
        ("@daily", "not a day to leave out"),
        ("holidays:utils", "no holidays for 'UTILS'"),
        ("holidays:GB-KENT", "use one of ENG, NIR, SCT, WLS"),
    ],
)
def test_a_bad_item_is_refused(item, message):
    with pytest.raises(TimingError, match=message):
        parse_calendar([item])


def test_a_list_is_the_same_in_any_order_and_holds_only_cron_and_at():
    assert parse_when("@daily;at 2027-03-01") == parse_when("AT 2027-03-01 ; 0 0 * * *")
    assert parse_when("@daily; 0 0 * * *") == parse_when("@daily")
    with pytest.raises(TimingError, match="'every 1h' cannot be in a list"):
        parse_when("@daily; every 1h")
