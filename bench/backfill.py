"""A backfill of 10,000: how late the other schedules are meanwhile, and how long it takes."""

import subprocess
import sys
import time
from collections.abc import Iterator

import harness
import lateness
from report import Figures, Line, Row, none_skipped, show, under
from schedsup_actors.timing import format_instant, parse_instant

OCCURRENCES = 10_000
PROBES = 50
_FIRST = "2020-01-01T00:00:00Z"


def measure() -> Figures:
    past = {"name": "past", "when": "0 * * * *", "timezone": "Europe/London", "command": ["true"]}
    last = format_instant(parse_instant(_FIRST) + (OCCURRENCES - 1) * 3_600_000)
    command = ("schedule", "run", "past", "--since", _FIRST, "--until", last)
    with harness.scratch() as folder:
        harness.write_config(folder, [*lateness.probes("function", PROBES), past])
        with harness.supervisor(folder):
            time.sleep(2)
            start_s = time.time()
            ended = subprocess.run(
                [sys.executable, "-m", "schedsup", *command],
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=5 * harness.PATIENCE_S,
                check=False,
            )
            _, end_s = lateness.span(0)
        if f"{OCCURRENCES:,} of {OCCURRENCES:,}" not in ended.stderr:
            raise harness.Invalid(f"the backfill did not complete: {ended.stderr}")
        probes = lateness.ticking(folder, PROBES, (start_s, end_s))
    return {
        "p99_ms": probes.p99_ms,
        "worst_ms": max(probes.late_ms),
        "skipped": probes.skipped,
        "took_s": end_s - start_s,
    }


def _lines(figures: Figures) -> Iterator[Line]:
    work = f"During a backfill of {OCCURRENCES:,} commands"
    yield under(f"{work}: other schedules' lateness, p99", figures["p99_ms"], 50, "ms")
    yield Line(f"{work}: the latest run", show(figures["worst_ms"], "ms"))
    yield none_skipped(work, figures)
    yield Line(f"A backfill of {OCCURRENCES:,} commands, in all", show(figures["took_s"], "s"))


ROWS = {"backfill": Row(measure, _lines)}
