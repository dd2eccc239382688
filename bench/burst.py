"""Many Python functions due at once: schedsup beside APScheduler 3 in memory.

Usage: python bench/burst.py [JOBS] [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import harness

# APScheduler's default pool has 10 threads. One alone contends less, so both are tried.
POOL_SIZES = (1, 10)
APSCHEDULER = """
import sys, threading
from datetime import UTC
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from stamp import stamp

jobs, due_s, threads = map(int, sys.argv[1:])
scheduler = BackgroundScheduler(executors={"default": ThreadPoolExecutor(threads)}, timezone=UTC)
for number in range(jobs):
    scheduler.add_job(
        stamp, "cron", minute=due_s // 60 % 60, second=due_s % 60, id=f"job-{number}",
        misfire_grace_time=None,
    )
scheduler.start()
print('"ready"', flush=True)
threading.Event().wait()
"""

Contender = Callable[[Path, int], list[float]]


def _soon_s(jobs: int) -> int:
    return int(time.time() + 3 + jobs / 4000)


def schedsup(folder: Path, jobs: int) -> list[float]:
    due_s = -(-_soon_s(jobs) // 60) * 60  # five-field cron has no seconds
    entry = {
        "when": f"{datetime.fromtimestamp(due_s, UTC).minute} * * * *",
        "timezone": "UTC",
        "python": "stamp:stamp",
    }
    harness.write_config(folder, [{"name": f"job-{number}", **entry} for number in range(jobs)])
    with harness.supervisor(folder):
        return _lateness_ms(folder, jobs, due_s)


def apscheduler(threads: int) -> Contender:
    def measure(folder: Path, jobs: int) -> list[float]:
        due_s = _soon_s(jobs)
        with harness.process(folder, "-c", APSCHEDULER, str(jobs), str(due_s), str(threads)):
            return _lateness_ms(folder, jobs, due_s)

    return measure


def _lateness_ms(folder: Path, jobs: int, due_s: int) -> list[float]:
    if time.time() > due_s:
        raise RuntimeError("the scheduler was not ready in time")
    return [(stamp_s - due_s) * 1000 for stamp_s in harness.stamps(folder, jobs)]


def p99_ms(contender: Contender, jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return harness.percentile(contender(Path(folder), jobs), 0.99)


def main(jobs: int = 10_000, rounds: int = 3) -> None:
    contenders: dict[str, Contender] = {"schedsup": schedsup}
    contenders |= {f"APScheduler, pool of {size}": apscheduler(size) for size in POOL_SIZES}
    results = [{name: p99_ms(run, jobs) for name, run in contenders.items()} for _ in range(rounds)]
    medians = {name: statistics.median(result[name] for result in results) for name in contenders}
    print(f"{jobs:,} functions due at once; p99 lateness, median of {rounds}")
    for name, late_ms in medians.items():
        print(f"{name:26}{late_ms:9.0f} ms{late_ms / medians['schedsup']:7.1f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
