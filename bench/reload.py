"""One changed line among 10,000: how late the other schedules are while it is reloaded.

Usage: python bench/reload.py
"""

import json
import tempfile
import time
from collections import Counter
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import harness

ENTRIES = 10_000
PROBES = 50  # each every second, spread over it by jitter
RELOADS = 4


def _entries(version: int) -> list[dict[str, object]]:
    probe = {"when": "every 1s", "jitter": "900ms", "python": "stamp:stamp"}
    return [
        *({"name": f"probe-{n}", **probe} for n in range(PROBES)),
        *(
            {"name": f"job-{n}", "when": f"{n % 60} 3 29 2 *", "command": f"echo {n or version}"}
            for n in range(ENTRIES - PROBES)
        ),
    ]


def measure() -> dict[str, float]:
    from schedsup_actors.timing import jitter_ms

    with tempfile.TemporaryDirectory() as name:
        harness.write_config(folder := Path(name), _entries(0))
        with harness.supervisor(folder):
            time.sleep(2)
            began_ms = time.time() * 1000
            for version in range(1, RELOADS + 1):
                harness.write_config(folder, _entries(-version))
                while (folder / "log").read_bytes().count(b"config.reloaded") < version:
                    time.sleep(0.2)
        events = [json.loads(line) for line in (folder / "log").read_bytes().splitlines()]
    instants: dict[str, list[int]] = {}
    late_ms = []
    for run in (event for event in events if event["event"] == "run.started"):
        due_ms = round(datetime.fromisoformat(run["scheduled_for"]).timestamp() * 1000)
        instants.setdefault(run["schedule"], []).append(due_ms)
        if due_ms > began_ms:
            late_ms.append(run["late_ms"] - jitter_ms(run["schedule"], due_ms, 900))
    gaps = Counter(b - a for each in instants.values() for a, b in pairwise(each))
    return {
        "runs of the others": len(late_ms),
        "dropped or doubled": gaps.total() - gaps[1000],
        "late at most, ms": max(late_ms),
    }


if __name__ == "__main__":
    for label, value in measure().items():
        print(f"{label:22}{value:8.0f}")
