"""Sync functions that wait, with `run_in = "app"`, beside APScheduler on threads.

It is also the program that is measured: `in_app.py schedsup|apscheduler COUNT DUE_S`.
"""

import math
import sys
import threading
import time
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec

import harness
import lateness
from lateness import TooSoon, with_lead
from report import Figures, Row, ahead

JOBS = 200
WAIT_S = 1.0
PEER = "APScheduler on threads"


def _p99_ms(scheduler: str, count: int, lead_s: float) -> float:
    due_s = math.ceil(time.time() + lead_s)
    with harness.scratch() as folder:
        with harness.process(folder, sys.executable, __file__, scheduler, str(count), str(due_s)):
            if time.time() > due_s - 0.5:
                raise TooSoon(scheduler)
            harness.wait_for_stamps(folder, count)
        return lateness.p99_ms(folder, {number: [due_s] for number in range(count)})


def measure(count: int = JOBS) -> Figures:
    figures = {"schedsup": with_lead(partial(_p99_ms, "schedsup", count), 4)}
    if find_spec("apscheduler"):
        figures[PEER] = with_lead(partial(_p99_ms, "apscheduler", count), 3)
    return figures


_WORK = f'{JOBS} sync functions that wait 1 s, `run_in = "app"`, p99'
ROWS = {"app": Row(measure, lambda figures: [ahead(_WORK, figures, [PEER], "ms", 1)])}


def _program(scheduler: str, count: int, due: datetime) -> None:
    from stamp import stamp

    def job(number: int) -> None:
        stamp(number)
        time.sleep(WAIT_S)

    if scheduler == "schedsup":
        from schedsup import BackgroundScheduler

        (ours := BackgroundScheduler(state_dir="state")).start()
        keys = {"start": f"{due:%FT%T}Z", "python": job, "run_in": "app"}
        for n in range(count):
            ours.add(f"job-{n}", "every 1h", args=[n], **keys)
    else:
        from apscheduler.executors.pool import ThreadPoolExecutor
        from apscheduler.schedulers import background

        executors = {"default": ThreadPoolExecutor(count)}
        theirs = background.BackgroundScheduler(executors=executors, timezone=UTC)
        for n in range(count):
            theirs.add_job(job, "interval", [n], hours=1, start_date=due, misfire_grace_time=None)
        theirs.start()
    print('"ready"', flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    _program(sys.argv[1], int(sys.argv[2]), datetime.fromtimestamp(int(sys.argv[3]), UTC))
