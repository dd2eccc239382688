"""Lateness: a job's own first timestamp, less the instant at which it was due."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import harness
from harness import Entry, Invalid, Kind
from schedsup_actors.timing import jitter_ms, parse_instant

PROBE_JITTER_MS = 900


class Ticking(NamedTuple):
    """How schedules that are due every second fared."""

    late_ms: list[float]
    skipped: int  # or doubled

    @property
    def p99_ms(self) -> float:
        return harness.percentile(self.late_ms, 0.99)


class TooSoon(Invalid):
    """The runs came before the scheduler was ready for them."""


def with_lead(attempt: Callable[[float], float], lead_s: float) -> float:
    """A slower machine needs longer to load."""
    for times in (1, 2, 4):
        try:
            return attempt(lead_s * times)
        except TooSoon:
            continue
    return attempt(lead_s * 8)


def p99_ms(folder: Path, due_s: dict[int, list[float]]) -> float:
    """Each job must have run once for each of its instants."""
    starts_s = harness.stamps(folder)
    if starts_s.keys() != due_s.keys():
        raise Invalid(f"{len(starts_s)} jobs ran, not {len(due_s)}")
    late_ms = [ms for number in due_s for ms in _late_ms(starts_s[number], due_s[number])]
    return harness.percentile(late_ms, 0.99)


def _late_ms(starts_s: list[float], due_s: list[float]) -> list[float]:
    if len(starts_s) != len(due_s):
        raise Invalid(f"a job ran {len(starts_s)} times, not {len(due_s)}")
    late_ms = [(start - due) * 1000 for start, due in zip(starts_s, due_s, strict=True)]
    if min(late_ms, default=0) < -1:
        raise Invalid("a job ran early")
    return late_ms


def instants_ms(folder: Path) -> dict[int, list[int]]:
    """The occurrences that the supervisor's log says it started, by the job's number."""
    instants = defaultdict(list)
    for run in harness.events(folder, "run.started"):
        if (name := run["schedule"]).startswith("job-"):
            instants[int(name.removeprefix("job-"))].append(parse_instant(run["scheduled_for"]))
    return instants


def jittered_s(number: int, instant_ms: int, limit_ms: int) -> float:
    return (instant_ms + jitter_ms(f"job-{number}", instant_ms, limit_ms)) / 1000


def probes(kind: Kind, count: int, jitter: int = PROBE_JITTER_MS) -> list[Entry]:
    """Each is due every second. Jitter spreads them over it."""
    keys = {"when": "every 1s", "first_run": "next"} | ({"jitter": f"{jitter}ms"} if jitter else {})
    return [harness.job(kind, number) | keys for number in range(count)]


def span(seconds: float) -> tuple[float, float]:
    """Wait out that long a stretch, and then for the last of its runs."""
    start_s = time.time()
    time.sleep(seconds + 1.5)
    return start_s, start_s + seconds


def ticking(
    folder: Path, count: int, span_s: Iterable[float], jitter: int = PROBE_JITTER_MS
) -> Ticking:
    """Of the probes' occurrences in that stretch. The supervisor has stopped."""
    start_ms, end_ms = (round(edge_s * 1000) for edge_s in span_s)
    instants, starts_s = instants_ms(folder), harness.stamps(folder)
    if len(instants) != count:
        raise Invalid(f"{len(instants)} probes ran, not {count}")
    late_ms, skipped = [], 0
    for number, ran in instants.items():
        due_s = [jittered_s(number, instant_ms, jitter) for instant_ms in ran]
        pairs = zip(ran, _late_ms(starts_s[number], due_s), strict=True)
        within = [(instant_ms, ms) for instant_ms, ms in pairs if start_ms <= instant_ms < end_ms]
        expected = range(start_ms + (ran[0] - start_ms) % 1000, end_ms, 1000)
        distinct = {instant_ms for instant_ms, _ in within}
        skipped += len(distinct ^ set(expected)) + len(within) - len(distinct)
        late_ms += [ms for _, ms in within]
    return Ticking(late_ms, skipped)
