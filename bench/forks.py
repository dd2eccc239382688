"""Sync jobs that wait, with heavy imports. As a program, a peer: `forks.py NAME COUNT DUE`."""

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec

import harness
import lateness
from report import Figures, Line, Row, listing, show, under

JOBS = 200
LEAD_S = 10
FORK_TIMES = 1.5
PEERS = {"bare fork after import": "bare_fork", "APScheduler on threads": "threads"}


def _ours(count: int, lead_s: float) -> tuple[float, float]:
    keys = {
        "python": "waiting_job:wait",
        "when": f"every {math.ceil(lead_s)}s",
        "first_run": "next",
    }
    with harness.scratch() as folder:
        harness.write_config(folder, [harness.job("function", n) | keys for n in range(count)])
        with harness.supervisor(folder) as running:
            harness.wait_for_stamps(folder, count)
            pss_mb = running.pss_mb()
        instants = lateness.instants_ms(folder)
        due_s = {number: [ms / 1000 for ms in each] for number, each in instants.items()}
        return lateness.p99_ms(folder, due_s), pss_mb


def _theirs(name: str, count: int, lead_s: float) -> float:
    due_s = math.ceil(time.time() + lead_s)
    with harness.scratch() as folder:
        with harness.process(folder, sys.executable, __file__, name, str(count), str(due_s)):
            if time.time() > due_s - 0.5:
                raise lateness.TooSoon(name)
            harness.wait_for_stamps(folder, count)
            time.sleep(1.2)  # until the jobs have ended
        return lateness.p99_ms(folder, {number: [due_s] for number in range(count)})


def measure(count: int = JOBS) -> Figures:
    if not all(map(find_spec, ("django", "sqlalchemy", "apscheduler"))):
        raise harness.Invalid("it needs the bench extra")
    p99_ms, pss_mb = _ours(count, LEAD_S)
    theirs = {
        label: lateness.with_lead(partial(_theirs, name, count), 3) for label, name in PEERS.items()
    }
    return {"schedsup": p99_ms, "pss": pss_mb} | theirs


def _lines(figures: Figures) -> Iterator[Line]:
    work = f"{JOBS} functions that wait 1 s and import Django and SQLAlchemy"
    yield Line(
        f"{work}, p99",
        show(figures["schedsup"], "ms"),
        listing(figures, PEERS, "ms"),
        f"within {FORK_TIMES} times a bare fork",
        figures["schedsup"] <= FORK_TIMES * figures["bare fork after import"],
    )
    yield under(f"{work}, PSS", figures["pss"], 600, "MB")


def bare_fork(count: int, due_s: int) -> None:
    from waiting_job import wait

    print('"ready"', flush=True)
    time.sleep(max(0, due_s - time.time()))
    for number in range(count):
        if os.fork() == 0:
            wait(number)
            os._exit(0)
    for _ in range(count):
        os.wait()


def threads(count: int, due_s: int) -> None:
    from apscheduler.executors.pool import ThreadPoolExecutor
    from apscheduler.schedulers.background import BackgroundScheduler

    from waiting_job import wait

    scheduler = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(count)},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    for number in range(count):
        scheduler.add_job(wait, "date", [number], run_date=datetime.fromtimestamp(due_s, UTC))
    scheduler.start()
    print('"ready"', flush=True)


ROWS = {"forks": Row(measure, _lines)}

if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
    threading.Event().wait()
