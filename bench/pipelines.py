"""Pipelines: the gap between two steps, and many pipelines that are due at once.

A job's stamp is its last act as well as its first, so a gap is from one stamp to the next.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import harness
import peers
from harness import Entry, Invalid, Kind
from lateness import TooSoon, instants_ms, with_lead
from report import Figures, Line, Row, listing, show, under

CHAIN, PASSES = 21, 25  # 500 gaps
PIPELINES, STEPS = 1000, 3
GAP_MS = 5
TIMES = 1.5
DBOS = "DBOS on SQLite"
DBOS_CHAINS = peers.DBOS._replace(argv=("dbos_chains",))


def _chain(kind: Kind, first: int, length: int, when: str) -> Iterator[Entry]:
    yield harness.job(kind, first) | {"when": when, "first_run": "next"}
    for number in range(first + 1, first + length):
        yield harness.job(kind, number) | {"after": f"job-{number - 1}"}


def _gaps_p99_ms(starts_s: dict[int, list[float]], passes: int) -> float:
    """Without the first pass, in which workers start."""
    gaps_ms = [
        (later - earlier) * 1000
        for nth in range(1, passes + 1)
        for earlier, later in pairwise(starts_s[number][nth] for number in range(CHAIN))
    ]
    if min(gaps_ms) < 0:
        raise Invalid("a step ran before its upstream")
    return harness.percentile(gaps_ms, 0.99)


def gaps(kind: Kind, passes: int = PASSES) -> Figures:
    with harness.scratch() as folder:
        harness.write_config(folder, [*_chain(kind, 0, CHAIN, "every 1s")])
        with harness.supervisor(folder):
            harness.wait_until(
                lambda: len(harness.stamps(folder)[CHAIN - 1]) > passes, "every pass is over", 1
            )
        figures = {"schedsup": _gaps_p99_ms(harness.stamps(folder), passes)}
    if DBOS_CHAINS.installed:
        chain = [harness.job(kind, number) for number in range(CHAIN)]
        jobs = [{"steps": chain, "after_s": nth} for nth in range(passes + 1)]
        with harness.scratch() as folder:
            with DBOS_CHAINS.run(folder, jobs):
                harness.wait_for_stamps(folder, CHAIN * len(jobs))
            figures[DBOS] = _gaps_p99_ms(harness.stamps(folder), passes)
    return figures


def _last_start_ms(starts_s: dict[int, list[float]], due_s: float) -> float:
    return (max(each[0] for each in starts_s.values()) - due_s) * 1000


def _burst_ms(count: int, length: int, lead_s: float) -> float:
    """The interval is long enough for the burst to be over before the next."""
    when, total = f"every {math.ceil(lead_s)}s", count * length
    entries = [each for n in range(0, total, length) for each in _chain("argv", n, length, when)]
    with harness.scratch() as folder:
        harness.write_config(folder, entries)
        with harness.supervisor(folder):
            ready_s = time.time()
            harness.wait_for_stamps(folder, total)
        instants = {ms for each in instants_ms(folder).values() for ms in each}
        if len(instants) > 1 or min(instants) / 1000 < ready_s + 0.5:
            raise TooSoon(f"{len(instants)} instants, the first at {min(instants)}")
        return _last_start_ms(harness.stamps(folder), min(instants) / 1000)


def burst(count: int = PIPELINES) -> Figures:
    figures = {
        "schedsup": with_lead(partial(_burst_ms, count, STEPS), 6),
        "plain": with_lead(partial(_burst_ms, count * STEPS, 1), 6),
    }
    if DBOS_CHAINS.installed:
        jobs = [
            {"steps": [harness.job("argv", first + n) for n in range(STEPS)], "after_s": 0}
            for first in range(0, count * STEPS, STEPS)
        ]
        with harness.scratch() as folder:
            with DBOS_CHAINS.run(folder, jobs):
                harness.wait_for_stamps(folder, count * STEPS)
            due_s = float((folder / "began").read_text())
            figures[DBOS] = _last_start_ms(harness.stamps(folder), due_s)
    return figures


def _gap_lines(what: str, figures: Figures) -> Iterator[Line]:
    work = f"From one step's end to the next one's start, {what}, p99"
    yield under(work, figures["schedsup"], GAP_MS, "ms", listing(figures, [DBOS], "ms"))


def _burst_lines(figures: Figures) -> Iterator[Line]:
    ratio = figures["schedsup"] / figures["plain"]
    yield Line(
        f"{PIPELINES:,} pipelines of {STEPS} commands due at once, until the last starts",
        f"{show(figures['schedsup'], 'ms')} ({ratio:.2f} times {show(figures['plain'], 'ms')})",
        listing(figures, [DBOS], "ms"),
        f"within {TIMES} times {PIPELINES * STEPS:,} plain commands",
        ratio <= TIMES,
    )


ROWS = {
    "step-functions": Row(partial(gaps, "function"), partial(_gap_lines, "functions")),
    "step-commands": Row(partial(gaps, "argv"), partial(_gap_lines, "commands")),
    "pipelines": Row(burst, _burst_lines),
}
