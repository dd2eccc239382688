"""The cron search against an evaluator that shares none of its code: it watches a clock tick."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from itertools import pairwise
from zoneinfo import ZoneInfo, _zoneinfo

import pytest

from schedsup_actors.timing import parse_when, series, zones

TZDATA = files("tzdata")
ZONES = sorted(set(TZDATA.joinpath("zones").read_text().split()) - {"Factory"})
MINUTE = timedelta(minutes=1)
RECENT = range(*(int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2027, 2028)))


def load(zone, kind=ZoneInfo):
    with TZDATA.joinpath(f"zoneinfo/{zone}").open("rb") as file:
        return kind.from_file(file)


def wall(rules, at_s):
    return datetime.fromtimestamp(at_s, rules).replace(tzinfo=None)


def offset_s(rules, at_s):
    return int(datetime.fromtimestamp(at_s, rules).utcoffset().total_seconds())


@cache
def transitions(zone):
    """Those that the zone's file lists, and those that its closing rule gives for 2027."""
    rules, parsed = load(zone), load(zone, _zoneinfo.ZoneInfo)
    found = set(parsed._trans_utc)
    if isinstance(rule := parsed._tz_after, _zoneinfo._TZStr):
        start, end = rule.transitions(2027)
        found |= {start - rule.std.utcoff.total_seconds(), end - rule.dst.utcoff.total_seconds()}
    return sorted(int(s) for s in found if offset_s(rules, s - 1) != offset_s(rules, s))


@cache
def chosen_transitions():
    """Each zone's latest, all those of 2027, and one of every other shape since 1973."""
    chosen, shapes = {}, set()
    for zone in ZONES:
        rules, modern = load(zone), [s for s in transitions(zone) if s > 10**8]
        chosen[zone] = {s for s in modern if s in RECENT} or set(modern[-1:])
        for at_s in modern:
            shape = wall(rules, at_s - 1).time(), offset_s(rules, at_s) - offset_s(rules, at_s - 1)
            if shape not in shapes:
                shapes.add(shape)
                chosen[zone].add(at_s)
    return chosen


def expressions(edge):
    """Text, whether it is a fixed time, and its meaning. `edge` begins the gap or the repeat."""
    hours = {edge.hour, (edge.hour + 1) % 24}
    return [
        ("*/20 * * * *", False, lambda t: t.minute % 20 == 0),
        (f"*/30 {edge.hour} * * *", False, lambda t: t.minute % 30 == 0 and t.hour == edge.hour),
        (f"{edge.minute} {edge.hour} * * *", True, lambda t: t.time() == edge.time()),
        (
            f"0,15,45 {','.join(map(str, hours))} * * *",
            True,
            lambda t: t.minute in (0, 15, 45) and t.hour in hours,
        ),
        (
            f"10 0-23 {edge.day} {edge.month} *",
            True,
            lambda t: t.minute == 10 and t.date() == edge.date(),
        ),
    ]


def watch(clock, selected, once):
    """The instants that fire, given the wall clock at each minute."""
    if not once:
        return [ms for ms, local in clock if selected(local)]
    fired, highest = [], clock[0][1] - MINUTE
    for ms, local in clock:
        hit = False
        while highest < local:
            highest += MINUTE
            hit = hit or selected(highest)
        if hit:
            fired.append(ms)
    return fired


def compare(found, fired, start_ms, change_ms, end_ms):
    probes = {ms + nudge for ms in [*fired, change_ms] for nudge in (-1, 0)} | {start_ms, end_ms}
    # Latest first, so that no answer is the remembered one.
    for ms in sorted((ms for ms in probes if start_ms <= ms <= end_ms), reverse=True):
        rank = bisect_right(fired, ms)
        after, before = found.after(ms), found.before(ms)
        assert after == fired[rank] if rank < len(fired) else after > end_ms
        assert before == fired[rank - 1] if rank else before <= start_ms
        assert found.count(start_ms, ms) == rank
        assert found.count(ms, end_ms) == len(fired) - rank


@pytest.mark.parametrize("part", range(8))
def test_search_agrees_with_brute_force_around_transitions(part):
    for zone in ZONES[part::8]:
        rules = load(zone)
        for change_s in chosen_transitions()[zone] or [RECENT.start]:
            reach_s = abs(offset_s(rules, change_s) - offset_s(rules, change_s - 1)) + 3600
            minutes = range(change_s - reach_s, change_s + reach_s, 60)
            clock = [(s * 1000, wall(rules, s)) for s in minutes]
            edge = min(wall(rules, change_s - 60) + MINUTE, wall(rules, change_s))
            for text, fixed, selected in expressions(edge):
                for dst in ("literal", "once"):
                    fired = watch(clock, selected, once=fixed and dst == "once")
                    found = series(parse_when(text), zone, dst)
                    try:
                        compare(found, fired, clock[0][0] - 1, change_s * 1000, clock[-1][0])
                    except AssertionError as error:
                        error.add_note(f"{text} in {zone} under {dst}, around {edge}")
                        raise


def test_no_zone_changes_twice_between_two_probes():
    closest_s = min(b - a for zone in ZONES for a, b in pairwise(transitions(zone)))
    assert closest_s > zones._PROBE_S


@pytest.mark.parametrize("shift_s", [-1800, -1, 0, 1, 1800])
@pytest.mark.parametrize("change", ["2027-03-28T01:00Z", "2027-10-31T01:00Z"])
def test_a_transition_on_the_edge_of_a_cached_block_is_seen(monkeypatch, change, shift_s):
    london, change_s = load("Europe/London"), int(datetime.fromisoformat(change).timestamp())
    moved_s = (change_s >> zones._BLOCK_BITS << zones._BLOCK_BITS) + shift_s
    monkeypatch.setattr(
        zones, "_offset", lambda _, s: timedelta(seconds=offset_s(london, s - moved_s + change_s))
    )
    monkeypatch.setattr(zones, "_block", zones._block.__wrapped__)
    span = zones.span_at("Europe/London", moved_s + 2000)
    old_s, new_s = offset_s(london, change_s - 1), offset_s(london, change_s)
    found = zones.changes("Europe/London", moved_s - 9000, moved_s + 9000)
    assert [(s.start_s, s.unseen_local_s) for s in found] == [(moved_s, moved_s + old_s)]
    assert span.offset_s == new_s
    assert max(span.unseen_local_s, moved_s + 2000 + new_s) == moved_s + max(old_s, 2000 + new_s)
