"""What `fuzz.py` runs: each parser, what must hold for all that it accepts, and its seeds.

A target takes a text and a `Setting`. It returns whether the text was accepted, and any exception
that leaves it is a finding.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple, get_args

from schedsup.config import ConfigError, load_config
from schedsup.entries import periods, scopes
from schedsup.entries.problems import Invalid
from schedsup_actors import timing
from schedsup_actors.model.jobs import Job, Narrowing, NoRunner, Place, Scope
from schedsup_actors.policy.authority import cuts, narrow
from schedsup_actors.policy.scope import allows_host, allows_path, allows_tool, segments
from schedsup_actors.timing import Dst, Series, TimingError
from schedsup_actors.timing.when import Dialect

DOCS = Path(__file__).parent.parent / "docs"

# Gaps at midnight, of half an hour and of a whole day, and summer time that is behind winter's.
_ZONES = (
    *("UTC", "Europe/London", "America/New_York", "America/Havana", "America/Nuuk"),
    *("Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"),
)
_FIRST_MS = timing.to_ms(datetime(2011, 1, 1, tzinfo=UTC))
_STEPS = 8
_CWD = "/srv/project"


class Setting(NamedTuple):
    zone: str
    dst: Dst
    now_ms: int


def setting_of(three: bytes) -> Setting:
    """Any zone and rule, on a morning or an evening of the 90 years from 2011."""
    now_ms = _FIRST_MS + int.from_bytes(three[1:]) * timing.DAY_MS // 2 + 3_600_000
    return Setting(_ZONES[three[0] % len(_ZONES)], "once" if three[0] & 8 else "literal", now_ms)


def _walk(instants: Series, from_ms: int) -> list[int]:
    """The next few instants, on which `after`, `before` and `count` must agree."""
    walked = [from_ms]
    while len(walked) <= _STEPS and (next_ms := instants.after(walked[-1])) is not None:
        walked.append(next_ms)
        if next_ms - from_ms > 4 * timing.YEAR_MS:
            break
    for earlier_ms, later_ms in pairwise(walked):
        assert earlier_ms < later_ms, "occurrences do not rise"
        assert instants.before(later_ms) == later_ms, "`before` misses an occurrence"
    for earlier_ms, later_ms in pairwise(walked[1:]):
        assert instants.before(later_ms - 1) == earlier_ms, "`before` and `after` disagree"
    assert instants.count(from_ms, walked[-1]) == len(walked) - 1, "`count` is not the walk's"
    return walked[1:]


def when(text: str, setting: Setting) -> bool:
    with suppress(TimingError):
        text = timing.resolve_relative(text, setting.now_ms)
    found = [_when_in(dialect, text, setting) for dialect in get_args(Dialect)]
    return any(found)


def _when_in(dialect: Dialect, text: str, setting: Setting) -> bool:
    try:
        parsed = timing.parse_when(text, dialect=dialect)
    except TimingError:
        return False
    assert timing.parse_when(parsed.text, dialect=dialect) == parsed, "its text means another"
    assert timing.describe(parsed)
    zone, dst, now_ms = setting
    timing.dst_notes(parsed, zone, dst, now_ms, now_ms + timing.YEAR_MS)
    _walk(timing.series(parsed, zone, dst, now_ms), now_ms)
    return True


def calendars(text: str, setting: Setting) -> bool:
    """The lines are `when`, `shift`, `start`, `end`, and then the items of `not_on`."""
    if len(lines := text.split("\n")) < 5:
        return False
    written, shift, start, end, *items = lines
    zone, dst, now_ms = setting
    try:
        parsed = timing.parse_when(written)
        keys = {key: periods.bound(at) for key, at in (("start", start), ("end", end)) if at}
        not_on = periods.not_on([item for item in items if item])
    except (Invalid, TimingError):
        return False
    assert periods.not_on(not_on) == not_on, "its text means another"
    moves = {"e": "earlier", "l": "later"}.get(shift[:1])
    period = periods.period_of(keys | {"not_on": not_on, "shift": moves})
    if period is None or periods.find_fault(period, parsed, zone, now_ms):
        return False
    assert timing.describe(parsed, period.calendar)
    from_ms = max(now_ms, period.first_ms(zone) - 1)
    instants = timing.series_in(period, parsed, zone, dst, now_ms)
    for instant_ms in _walk(instants, from_ms):
        assert period.holds(instant_ms, zone), "an occurrence is at a time that is left out"
    plain = timing.series_in(timing.Period(period.start, period.end), parsed, zone, dst, now_ms)
    for instant_ms in _walk(plain, from_ms):
        if period.holds(instant_ms, zone):
            assert instants.before(instant_ms) == instant_ms, "an occurrence is lost"
    return True


def crontab(text: str, setting: Setting) -> bool:
    path = Path("/nonexistent/crontab")

    def load(text: str) -> dict[str, object]:
        has_users = setting.dst == "once"
        config = load_config(
            path, {"TZ": setting.zone}, texts={path: text}, system_crontab=has_users
        )
        assert all(each.job.runner.command for each in config.schedules.values())
        return {name: (each.when, each.job) for name, each in config.schedules.items()}

    try:
        jobs = load(text)
    except ConfigError as error:
        assert error.problems
        assert str(error)
        return False
    assert load(f"# a comment\n\n{text}\n") == jobs, "a comment changes the jobs"
    return bool(jobs)


def scope(text: str, _: Setting) -> bool:
    """The lines are the scope that is held, the one that is asked for, and names to try on them."""
    if len(lines := text.split("\n")) < 2:
        return False
    try:
        read = [scopes.scope(line.split(";") if line else []) for line in lines[:2]]
    except Invalid:
        return False
    for caveats in read:
        lists = {key: value for key, value in caveats.items() if isinstance(value, tuple)}
        assert scopes.scope(lists) == lists, "its text means another"
    held, asked = (scopes.to_scope(caveats) or Scope() for caveats in read)
    job = narrow(Job(NoRunner(), Place(_CWD), scope=held), Narrowing(scope=asked))
    granted = job.scope or Scope()
    cuts(Narrowing(scope=asked), job)
    for key in ("calls", "until_ms"):
        limits = [limit for each in (held, asked) if (limit := getattr(each, key)) is not None]
        assert getattr(granted, key) == min(limits, default=None), "a number is not the least"
    patterns = [*(granted.tools or ()), *(granted.paths or ()), *(granted.hosts or ())]
    for name, allows in product({*lines[2:], *_examples(patterns[:8])}, _ALLOWS):
        if allows(granted, name):
            assert allows(held, name), "narrowing allows more than was held"
            assert allows(asked, name), "narrowing allows more than was asked for"
    return True


def _examples(patterns: list[str]) -> Iterator[str]:
    """Names that the patterns match."""
    for pattern, folders, letters in product(patterns, (".", "x/y"), ("", "zz")):
        yield pattern.replace("**", folders).replace("*", letters).replace("?", "q")


def _allows_file(scope: Scope, name: str) -> bool:
    parts = segments(name if name.startswith("/") else f"{_CWD}/{name}")
    return ".." not in parts and allows_path(scope, _CWD, "/" + "/".join(parts))


_ALLOWS = (allows_tool, allows_host, _allows_file)


def _found(pattern: str, *pages: str) -> list[str]:
    text = "\n".join((DOCS / f"{page}.md").read_text() for page in pages)
    return list(dict.fromkeys(re.findall(pattern, text)))


def _when_seeds() -> list[str]:
    spans = _found(r"`([^`\n]+)`", "when", "crontab")
    return [*spans, *("; ".join(re.findall(r'"(.+?)"', span)) for span in spans)]


def _calendar_seeds() -> list[str]:
    whens = _found(r'when = "(.+)"', "when") + _found(
        r"`(at 2[^`]+|every \d\w+|30 1[^`]+)`", "when"
    )
    items = _found(r"`(\d{4}-[\d.-]+|weekends|holidays:[\w-]+|\* [^`]+)`", "when")
    bounds = ["\n".join(_found(r'(?:start|end) = "(.+)"', "when")), "\n"]
    shifts = ("", "earlier", "later")
    return ["\n".join(lines) for lines in product(whens, shifts, bounds, items)]


def _crontab_seeds() -> list[str]:
    spans = _found(r"`([^`\n]+)`", "crontab", "when")
    files = _found(r"(?s)```crontab\n(.+?)```", "crontab", "migrating", "tick")
    forms = ("{} backup", "{} root backup", "{}\n@daily backup", "# schedsup: {}\n@daily backup")
    return files + [form.format(span) for form, span in product(forms, spans)]


def _scope_seeds() -> list[str]:
    pages = ("agents", "adapters", "config")
    lists = _found(r"\b(tools|paths|hosts) = \[(.+?)\]", *pages)
    texts = [key + "=" + items.replace('"', "") for key, items in lists]
    texts += _found(r"--scope (\w+=[\w,]+)", *pages)
    texts += ["hosts=*.example.com,example.org;until=10m", f"paths={_CWD}/s?c/**/*.py,*/a*"]
    return [f"{held}\n{asked}\nsrc/a.py\na.example.com" for held, asked in product(texts, texts)]


class Target(NamedTuple):
    run: Callable[[str, Setting], bool]
    seeds: Callable[[], list[str]]


TARGETS = {
    "when": Target(when, _when_seeds),
    "calendars": Target(calendars, _calendar_seeds),
    "crontab": Target(crontab, _crontab_seeds),
    "scopes": Target(scope, _scope_seeds),
}
