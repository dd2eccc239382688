"""Schedules that are due every second: alone, in thousands, and beside a bad neighbour."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import harness
import lateness
import peers
from harness import Entry, Invalid, Kind
from report import Figures, Line, Row, ahead, none_skipped, under
from schedsup_actors.timing import parse_instant

PROBES = 15
SECONDS = 7  # for over 100 runs
SINGLE: dict[Kind, tuple[str, int]] = {"function": ("function", 2), "argv": ("command", 1)}
SUSTAINED, SUSTAINED_S = 5_000, 60
NEIGHBOURS: dict[str, Entry] = {
    "floods its output": {"command": ["yes", "a line of a job that has much to say"]},
    "spins the CPU": {"python": "stamp:spin"},
}


def _ours(
    entries: list[Entry], seconds: int, jitter: int, neighbours: Sequence[Entry] = ()
) -> lateness.Ticking:
    with harness.scratch() as folder:
        harness.write_config(folder, [*entries, *neighbours])
        with harness.supervisor(folder, *(["--drain", "1s"] if neighbours else [])):
            span_s = lateness.span(seconds)
        finished = harness.events(folder, "run.finished")
        ends_ms = [parse_instant(r["timestamp"]) for r in finished if r["schedule"] == "neighbour"]
        if sum(end_ms > span_s[1] * 1000 for end_ms in ends_ms) != len(neighbours):
            raise Invalid("the neighbour did not run throughout")
        return lateness.ticking(folder, len(entries), span_s, jitter)


def _apscheduler_p99_ms(kind: Kind, lead_s: float) -> float:
    """One run of each of many jobs, at the pace of the probes."""
    first_s, count = time.time() + lead_s, PROBES * SECONDS
    due_s = {number: [first_s + number / PROBES] for number in range(count)}
    jobs = [harness.job(kind, n) | {"every_s": 3600, "due_s": at} for n, [at] in due_s.items()]
    with harness.scratch() as folder:
        with peers.ON_SQLITE.run(folder, jobs):
            if time.time() > first_s:
                raise lateness.TooSoon("APScheduler was not ready in time")
            harness.wait_for_stamps(folder, count)
        return lateness.p99_ms(folder, due_s)


def _single(kind: Kind) -> Row:
    peer, (what, times) = "APScheduler on SQLite", SINGLE[kind]

    def measure() -> Figures:
        ours = _ours(lateness.probes(kind, PROBES), SECONDS, lateness.PROBE_JITTER_MS)
        if ours.skipped:
            raise Invalid(f"{ours.skipped} runs were skipped")
        figures = {"schedsup": ours.p99_ms}
        if peers.ON_SQLITE.installed:
            figures[peer] = lateness.with_lead(partial(_apscheduler_p99_ms, kind), 2)
        return figures

    work = f"One {what} at a time on an idle supervisor, p99"
    return Row(measure, lambda figures: [ahead(work, figures, [peer], "ms", times)])


def sustained() -> Figures:
    ours = _ours(lateness.probes("function", SUSTAINED, jitter=0), SUSTAINED_S, jitter=0)
    return {"p99_ms": ours.p99_ms, "skipped": ours.skipped}


def _sustained_lines(figures: Figures) -> Iterator[Line]:
    work = f"{SUSTAINED:,} functions at `every 1s`, for a minute"
    yield under(f"{work}, p99", figures["p99_ms"], 250, "ms")
    yield none_skipped(work, figures)


def neighbour() -> Figures:
    """The probes are functions and commands in turn, so that they share its kind of worker."""
    functions, commands = (
        lateness.probes("function", 2 * PROBES),
        lateness.probes("argv", 2 * PROBES),
    )
    probes = functions[::2] + commands[1::2]
    figures: Figures = {"skipped": 0}
    for habit, keys in NEIGHBOURS.items():
        entry = {"name": "neighbour", "when": "every 1d", **keys}
        ours = _ours(probes, 5, lateness.PROBE_JITTER_MS, [entry])
        figures |= {habit: ours.p99_ms, "skipped": figures["skipped"] + ours.skipped}
    return figures


def _neighbour_lines(figures: Figures) -> Iterator[Line]:
    for habit in NEIGHBOURS:
        yield under(f"Beside a job that {habit}, p99", figures[habit], 50, "ms")
    yield none_skipped("Beside either", figures)


ROWS = {
    "one-function": _single("function"),
    "one-command": _single("argv"),
    "sustained": Row(sustained, _sustained_lines),
    "neighbour": Row(neighbour, _neighbour_lines),
}
