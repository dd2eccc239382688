import os
import subprocess
import sys
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime

import pendulum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup_actors.timing import (
    NeverMatches,
    TimingError,
    check_zone,
    describe,
    due,
    format_duration,
    format_instant,
    format_local,
    jitter_ms,
    parse_duration,
    parse_instant,
    parse_when,
    resolve_relative,
    series,
    to_datetime,
    to_ms,
    tz_database_version,
)

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "spellings",
    [
        ["0 0 * * 0", "0 0 * * 7", "00 00 * * SUN", " @Weekly\r\n", "0\t0  * * */7"],
        ["0 9 * * 5,6,0", "0 9 * * fri-sun", "0 9 * * Sunday, Friday - Saturday"],
        ["5/15 * * * *", "5-59/15 * * * *", "50,5,35,20 * * * *"],
        ["@daily", "@midnight", "0 0 1 * 0-6", "0 0 1-31 jan-dec *"],
        ["every 90m", "EVERY 1h 30m", "every1.5h", "every 1 hour and 30 minutes"],
        ["every 15m", "EVERY 15M", "every 15M", "@every 15m", "@Every\t14m60s", "every 14M60S"],
        ["every 5m", "EVERY 5M", "every 5Min", "every 4M60S"],
        ["0 0 L * *", "0 0 l-0 * *"],
        ["at 2027-03-01T09:00:00Z", "At 2027-03-01 10:00 +01:00", "at 2027-03-01 9:00 utc"],
    ],
)
def test_spellings_of_one_meaning_are_equal(spellings):
    assert len({parse_when(text) for text in spellings}) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("0 * * * *", "0 0-23 * * *"),  # they differ under `once`
        ("0 0 */2 * 1", "0 0 1-31/2 * 1"),
        ("at 2027-03-01 09:00", "at 2027-03-01 09:00Z"),
        ("manual", "@reboot"),
    ],
)
def test_different_meanings_are_unequal(one, other):
    assert parse_when(one) != parse_when(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "five fields"),
        ("0 0 * * * *", "6 fields"),
        ("in 8m", "use `at`"),
        ("2027-03-01T09:00:00Z", "needs `at` before it"),
        ("60 * * * *", "minute '60': use 0-59"),
        ("0 22-2 * * *", "must ascend"),
        ("*/0 * * * *", "at least 1"),
        ("*/90 * * * *", "every 90m"),
        ("0 0 * * mo", "sun-sat"),
        ("0 0 * * 1#6", "1-5"),
        ("0 0 15W * *", "crontab"),
        ("\N{ARABIC-INDIC DIGIT FIVE} * * * *", "bad minute"),
        ("@dayly", "@daily"),
        ("every 500ms", "every 1s"),
        ("every 15", "a number and a unit"),
        ("every day at 9", "use cron"),
        ("every monday", "use cron"),
        ("every 1 5m", "a number and a unit"),
        ("every 1 month", "not a unit"),
        ("every 1M", "minutes or months.*@monthly"),
        ("@every 6 M", "minutes or months"),
        ("H * * * *", "`jitter`"),
        ("0 H(0-7)/2 * * *", "`jitter`"),
        ("0~30 * * * *", "`jitter`"),
        ("0 0 L-31 * *", "0-30"),
        ("0 0 L-29 2 *", "never comes"),
        ("every 1m30m", "repeats a unit"),
        ("every " + "9" * 900 + "d", "at most 36500d"),
        ("at 09:00", "2027-03-01 09:00"),
        ("at 2027-02-30 09:00", "no real date"),
        ("at 2027-03-01+02:00", "not a date and time"),
        ("at 9999-12-31 23:00-05:00", "out of range"),
        ("1," * 600 + "1 * * * *", "too long"),
    ],
    ids=lambda value: value[:24],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(TimingError, match=message):
        parse_when(text)


@pytest.mark.parametrize("text", ["0 0 31 2 *", "0 0 31W 4,6 ?", "0 0 29 2 * 2027"])
def test_a_date_that_never_comes_is_refused(text):
    with pytest.raises(NeverMatches):
        parse_when(text, dialect="supercronic")


@pytest.mark.parametrize(
    "text", ["@daily", "0 0 * * mon", "0 0 L * *", "0 0 ? * 1", "0 0 * * 1#2", "0 0 * * * *"]
)
def test_the_posix_dialect_is_numeric_only(text):
    assert parse_when("0,30 9-17/2 * * 7", dialect="posix") == parse_when("0,30 9-17/2 * * sun")
    with pytest.raises(TimingError, match="numeric"):
        parse_when(text, dialect="posix")


def test_five_fields_match_the_whole_minute_of_a_clock():
    cron = parse_when("30 9 * * 7")
    assert cron.matches(datetime.fromisoformat("2027-01-03T09:30:59+09:00"))
    assert cron.matches(datetime.fromisoformat("2027-01-03T09:30"))
    assert not cron.matches(datetime.fromisoformat("2027-01-04T09:30"))


def test_a_capital_m_that_may_be_months_is_refused_wherever_a_duration_stands():
    with pytest.raises(TimingError, match="minutes or months"):
        parse_duration("6M")
    with pytest.raises(TimingError, match="minutes or months"):
        resolve_relative("in 1M", 0)
    assert parse_duration("1H5M") == parse_duration("65M") == 65 * 60_000


@pytest.mark.parametrize("count", [1, 2, 27, 28, 29, 30])
def test_l_minus_n_counts_back_from_each_months_last_day(count):
    start, end = datetime(2026, 12, 31, tzinfo=UTC), datetime(2028, 12, 31, tzinfo=UTC)
    lengths = {(y, m): monthrange(y, m)[1] for y in (2027, 2028) for m in range(1, 13)}
    expected = [(*month, length - count) for month, length in lengths.items() if length > count]
    assert [day.timetuple()[:3] for day in due(f"0 0 L-{count} * *", start, end)] == expected


def test_in_becomes_at():
    assert resolve_relative(" IN 8 min", 1500) == "at 1970-01-01T00:08:01.500Z"
    assert resolve_relative("Every  8m", 1500) == "Every  8m"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 9 * * friday-sunday", "At 09:00 on Friday through Sunday"),
        ("0 0 1 july ? 2030", "At 00:00 on July 1, in 2030"),
        ("0 0 L-1 * *", "At 00:00 on the day before the last day of every month"),
        (
            "0 0 L-3,L 2 *",
            "At 00:00 on the last day and the day 3 days before the last day of February",
        ),
        ("every 90s", "Every 1m30s"),
        ("at 2027-03-01T10:00+01:00", "Once, at 2027-03-01 09:00 UTC"),
    ],
)
def test_a_when_is_described_in_words(text, words):
    assert describe(parse_when(text, dialect="supercronic")) == words


ATOMS = [
    *"*?0157l",
    "lw",
    "l-2",
    "h",
    "15w",
    "31",
    "sun",
    "friday",
    "jul",
    "5l",
    "1#5",
    "2028",
    "²",
    "9" * 40,
]
atoms = st.sampled_from(ATOMS)
terms = st.builds("{}{}{}".format, atoms, st.sampled_from(["-", ",", "/", "#", ""]), atoms)
fields = st.sampled_from("**1") | st.sampled_from("*?7") | atoms | terms
texts = st.one_of(
    st.text(),
    st.lists(fields, min_size=5, max_size=7).map(" ".join),
    st.tuples(st.just("0 0"), fields, st.just("*"), fields).map(" ".join),
    st.from_regex(r"(every |in )?(\d{1,9}(\.\d+)? ?(ms|s|m|h|d|x)){1,3}", fullmatch=True),
    st.from_regex(
        r"(at )?(0001|2027|9999)-(01|12)-[03][01][ T][0-2]\d:[0-6]0(:00\.\d+)?(Z|[-+][0-2]4)?",
        fullmatch=True,
    ),
)


@settings(seeded, max_examples=1000)
@given(texts, st.sampled_from(["schedsup", "posix", "supercronic", "supercronic"]))
def test_any_text_is_refused_cleanly_or_works_and_round_trips(text, dialect):
    for parse in (parse_duration, parse_instant, lambda text: resolve_relative(text, 0)):
        with suppress(TimingError):
            parse(text)
    try:
        when = parse_when(text, dialect=dialect)
    except TimingError as error:
        assert str(error).isprintable()
        return
    again = parse_when(when.text, dialect="supercronic")
    assert (again, again.text) == (when, when.text)
    assert describe(when)
    assert series(when, "Asia/Tokyo", "once").after(0) != 0


@seeded
@given(st.integers(0, 36_500 * 86_400_000))
def test_durations_round_trip(ms):
    assert parse_duration(format_duration(ms)) == ms


@seeded
@given(st.integers(0, 253_402_200_000_000))
def test_instants_round_trip(ms):
    assert parse_instant(format_instant(ms)) == ms
    assert parse_instant(format_local(ms, "Australia/Lord_Howe")) == ms
    assert to_ms(to_datetime(ms, "America/New_York")) == ms


def test_the_passes_of_a_repeated_time_stay_apart():
    first_ms = parse_instant("2027-10-31 01:30", "Europe/London")
    assert format_instant(first_ms) == "2027-10-31T00:30:00.000Z"
    assert format_local(first_ms + 3_600_000, "Europe/London") == "2027-10-31T01:30:00+00:00"
    for fold in (0, 1):
        moment = pendulum.datetime(2027, 10, 31, 1, 30, tz="Europe/London", fold=fold)
        assert to_ms(moment) == first_ms + fold * 3_600_000


def test_jitter_is_the_contracts_hash():
    instant_ms = parse_instant("2026-07-20T08:30:00.000Z")
    assert jitter_ms("daily-review", instant_ms, 30_000) == 23_170
    assert jitter_ms("daily-review", instant_ms, 0) == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Europe/Londn", "did you mean Europe/London"),
        ("new york", "did you mean America/New_York"),
        ("+02:00", "an offset is not a zone"),
        ("UTC+2", "an offset is not a zone"),
        *[(name, "unknown") for name in ["localtime", "posixrules", "Factory", "../zones", ""]],
    ],
)
def test_an_unknown_zone_is_refused_with_advice(name, message):
    with pytest.raises(TimingError, match=message):
        check_zone(name)


def test_zones_need_no_system_files_and_utc_needs_no_pendulum():
    script = """
import sys
from schedsup_actors.timing import *
series(parse_when("@daily"), "utc", "once").after(0)
print({"pendulum", "cronsim"} & set(sys.modules))
print(check_zone(" asia/TOKYO"), format_local(0, "Asia/Tokyo"), tz_database_version())
"""
    env = os.environ | {"PYTHONTZPATH": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert output == f"set()\nAsia/Tokyo 1970-01-01T09:00:00+09:00 {tz_database_version()}\n"
