"""Durations such as `1h30m`, to and from milliseconds."""

import re
from functools import lru_cache

from schedsup_actors.timing.errors import TimingError, normalise, quote

_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS_MS = {
    spelling: unit_ms
    for spellings, unit_ms in [
        ("w week weeks", 7 * _UNIT_MS["d"]),
        ("d day days", _UNIT_MS["d"]),
        ("h hr hrs hour hours", _UNIT_MS["h"]),
        ("m min mins minute minutes", _UNIT_MS["m"]),
        ("s sec secs second seconds", _UNIT_MS["s"]),
        ("ms msec millisecond milliseconds", 1),
    ]
    for spelling in spellings.split()
}
_MAX_DAYS = 36_500
_PART = re.compile(r"([0-9]+)(?:\.([0-9]+))? ?([a-z]+)(?:,? (?:and )?)?")
_PARTS = re.compile(f"(?:{_PART.pattern})++")
# To systemd, Grafana and others, M is a month. `15M` and `5M30S` can only be minutes.
_MAYBE_MONTHS = re.compile(
    r"\s*(?:[1-9]|1[0-2]|18|24|36)(?:\.[0-9]+)?\s*M\s*(?:[0-9]+\s*[dDwW]\s*)*"
)


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> int:
    """Milliseconds in `90s`, `1h30m`, `1.5h` or `15 minutes`."""
    clean = normalise(text, "duration")
    if clean == "0":
        return 0
    if _MAYBE_MONTHS.fullmatch(text):
        raise TimingError(
            f"{quote(text)} could be minutes or months: write m for minutes. For months, give days"
            " as in 30d, or as a `when` use @monthly, or cron as in `0 0 1 */3 *`"
        )
    if not _PARTS.fullmatch(clean):
        raise TimingError(
            f"{quote(text)} is not a duration: write a number and a unit, as in 90s, 15m or 1h30m"
        )
    parts = _PART.findall(clean)
    total_ms = sum(_part_ms(*part) for part in parts)
    if len({_SPELLINGS_MS[unit] for _, _, unit in parts}) < len(parts):
        raise TimingError(f"{quote(text)} repeats a unit: give each once, as in 1h30m")
    if total_ms > _MAX_DAYS * _UNIT_MS["d"]:
        raise TimingError(f"{quote(text)} is too long a time: use at most {_MAX_DAYS}d")
    return total_ms


def _part_ms(whole: str, fraction: str, unit: str) -> int:
    if unit not in _SPELLINGS_MS:
        raise TimingError(f"{quote(unit)} is not a unit of duration: use ms, s, m, h, d or w")
    ms, rest = divmod(int(whole + fraction) * _SPELLINGS_MS[unit], int(10 ** len(fraction)))
    if rest:
        raise TimingError("this duration is finer than a millisecond: round it")
    return ms


def format_duration(ms: int) -> str:
    """The text, largest unit first, that `parse_duration` reads back as `ms`."""
    text, rest = "-" if ms < 0 else "", abs(ms)
    for unit, unit_ms in _UNIT_MS.items():
        count, rest = divmod(rest, unit_ms)
        if count:
            text += f"{count}{unit}"
    return text or "0s"
