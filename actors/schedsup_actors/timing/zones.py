"""IANA zones, and each one's timeline cut into spans of one UTC offset.

Times here are seconds: since the epoch in UTC, or, where named `local`, as a wall clock shows them.
Zones come from the tzdata package alone, so that every host gives the same answers.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import pairwise
from typing import IO

from msgspec import Struct

from schedsup_actors.spelling import nearest
from schedsup_actors.timing.errors import TimingError, normalise, quote

DAY_S = 86_400  # also a bound on any UTC offset
DAY_MS = DAY_S * 1000
YEAR_MS = 366 * DAY_MS
MIN_S = -62_135_596_800  # 0001-01-01T00:00:00Z
MAX_S = 253_402_300_799  # 9999-12-31T23:59:59Z
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_BLOCK_BITS = 25  # spans are found and cached 388 days at a time
_PROBE_S = 2 * DAY_S  # no zone has changed its offset twice within this time


class Span(Struct, frozen=True, gc=False):
    """A stretch of time, from `start_s` up to `end_s`, in which the offset does not change."""

    start_s: int
    end_s: int
    offset_s: int
    # The first local time that the clock had not shown before this span. It is below
    # `start_s + offset_s` after a gap, and above it in a repeat.
    unseen_local_s: int


_ALL_OF_UTC = Span(MIN_S, MAX_S + 1, 0, MIN_S)


def tz_database_version() -> str:
    """The release of the IANA database in use, such as `2025b`."""
    import tzdata  # type: ignore[import-untyped]

    return str(tzdata.IANA_VERSION)


@lru_cache(maxsize=1024)
def check_zone(name: str) -> str:
    """The IANA spelling of a zone's name, given in any letter case."""
    key = normalise(name, "time zone").replace(" ", "_")
    if key == "utc":
        return "UTC"
    if key not in _names():
        raise TimingError(f"unknown time zone {quote(name)}: {_advice(key)}")
    return _names()[key]


def _advice(key: str) -> str:
    general = "use an IANA name such as Europe/London or UTC"
    if re.match(r"(utc|gmt)?_?[-+0-9]", key):
        return f"an offset is not a zone; {general}"
    cities = {known.rpartition("/")[2]: name for known, name in _names().items()}
    choices = cities | _names()
    guess = nearest(key, tuple(choices))
    return f"did you mean {choices[guess]}?" if guess else general


def _open_tzdata(path: str) -> IO[bytes]:
    from importlib.resources import files

    return files("tzdata").joinpath(path).open("rb")


@cache
def _names() -> dict[str, str]:
    with _open_tzdata("zones") as file:
        return {name.lower(): name for name in file.read().decode().split() if name != "Factory"}


@cache
def load_zone(zone: str) -> tzinfo:
    """The rules of a zone whose name `check_zone` gave."""
    if zone == "UTC":
        return UTC
    from pendulum import Timezone

    with _open_tzdata(f"zoneinfo/{zone}") as file:
        return Timezone.from_file(file, key=zone)


def span_at(zone: str, at_s: int) -> Span:
    """The span that holds an instant. Neighbouring spans may have the same offset."""
    if zone == "UTC":
        return _ALL_OF_UTC
    for span in _block(zone, at_s >> _BLOCK_BITS):
        if at_s < span.end_s:
            break
    return span


def spans(zone: str, start_s: int, end_s: int) -> Iterator[Span]:
    """The spans that cover `start_s` up to `end_s`, in order."""
    start_s, end_s = max(start_s, MIN_S), min(end_s, MAX_S + 1)
    while start_s < end_s:
        span = span_at(zone, start_s)
        yield span
        start_s = span.end_s


def changes(zone: str, start_s: int, end_s: int) -> Iterator[Span]:
    """The spans that begin with a change of the clocks, after `start_s` and before `end_s`."""
    for earlier, span in pairwise(spans(zone, start_s, end_s)):
        if span.offset_s != earlier.offset_s:
            yield span


def local_ms(zone: str, instant_ms: int) -> int:
    """What the clock shows at an instant."""
    return instant_ms + span_at(zone, instant_ms // 1000).offset_s * 1000


def first_reached_ms(zone: str, reading_ms: int) -> int:
    """When the clock first reaches a local time: a repeat's first pass, or the end of a gap."""
    local_s = reading_ms // 1000
    for span in spans(zone, local_s - DAY_S, local_s + DAY_S):
        if local_s < span.end_s + span.offset_s:
            break
    return max(reading_ms - span.offset_s * 1000, span.start_s * 1000)


@lru_cache(maxsize=16_384)
def _block(zone: str, index: int) -> tuple[Span, ...]:
    rules = load_zone(zone)
    block_s, end_s = index << _BLOCK_BITS, (index + 1) << _BLOCK_BITS
    # Begin early, since the block may start inside a repeat.
    start_s = unseen_local_s = block_s - 2 * _PROBE_S
    found = []
    for change_s in [*_probe(rules, start_s, end_s - 1), end_s]:
        offset_s = int(_offset(rules, start_s).total_seconds())
        if start_s < block_s <= change_s:
            start_s, unseen_local_s = block_s, max(unseen_local_s, block_s + offset_s)
        if block_s <= start_s < change_s:
            found.append(Span(start_s, change_s, offset_s, unseen_local_s))
        start_s, unseen_local_s = change_s, change_s + offset_s
    return tuple(found)


def _probe(rules: tzinfo, after_s: int, until_s: int) -> Iterator[int]:
    """The instants at which the offset changes. A tzinfo cannot list them, so probe for them."""
    offset = _offset(rules, after_s)
    for low_s in range(after_s, until_s, _PROBE_S):
        high_s = min(low_s + _PROBE_S, until_s)
        if (probed := _offset(rules, high_s)) != offset:
            seconds = range(low_s, high_s)
            yield low_s + bisect_left(seconds, True, key=lambda s: _offset(rules, s) == probed)
            offset = probed


def _offset(rules: tzinfo, at_s: int) -> timedelta:
    at_s = min(max(at_s, MIN_S + DAY_S), MAX_S - DAY_S)  # keep the local date representable
    return (EPOCH + timedelta(0, at_s)).astimezone(rules).utcoffset() or timedelta()
