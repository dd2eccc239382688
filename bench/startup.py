"""How long the short commands take, beside a Python that does nothing.

Usage: python bench/startup.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

ROUNDS = 9
ZONES = ("UTC", "Europe/London", "America/New_York", "Asia/Tokyo")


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
    with tempfile.TemporaryDirectory() as name:
        harness.write_config(folder := Path(name), entries)
        return {
            "python -c pass": _median_s(folder, "-c", "pass"),
            "--help": _median_s(folder, "-m", "schedsup", "--help"),
            "tick, 100 entries, none due": _median_s(folder, "-m", "schedsup", "tick"),
            "history": _median_s(folder, "-m", "schedsup", "history"),
            "status": _median_s(folder, "-m", "schedsup", "status"),
        }


if __name__ == "__main__":
    for label, seconds in measure().items():
        print(f"{label:30}{seconds:6.2f} s")
