"""How long the short commands take, beside a Python that does nothing."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
from harness import ZONES
from report import Line, Row, show

ROUNDS = 5


def _median_s(folder: Path, *argv: str) -> float:
    def once() -> float:
        start_s = time.perf_counter()
        subprocess.run([sys.executable, *argv], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start_s

    once()
    return statistics.median(once() for _ in range(ROUNDS))


def measure() -> dict[str, float]:
    entries = [
        {
            "name": f"job-{number}",
            "when": f"{number % 60} {number % 24} 29 2 *",
            "timezone": ZONES[number % len(ZONES)],
            "command": "true",
        }
        for number in range(100)
    ]
    with harness.scratch() as folder:
        harness.write_config(folder, entries)
        return {
            "`python -c pass`": _median_s(folder, "-c", "pass"),
            "`schedsup --help`": _median_s(folder, "-m", "schedsup", "--help"),
            "`schedsup tick`, 100 entries, none due": _median_s(folder, "-m", "schedsup", "tick"),
            "`schedsup history`": _median_s(folder, "-m", "schedsup", "history"),
            "`schedsup status`": _median_s(folder, "-m", "schedsup", "status"),
        }


ROWS = {"cli": Row(measure, lambda figures: [Line(k, show(s, "s")) for k, s in figures.items()])}
