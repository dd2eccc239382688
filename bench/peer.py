"""One peer, as a program: `peer.py NAME [SETTING…]`, with its jobs in jobs.json.

Each imports only its own library. None writes a log line for a run.
"""

import json
import os
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stamp import stamp

Job = dict[str, Any]


def _argv(job: Job) -> list[str]:
    command = job["command"]
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def _ready() -> None:
    print('"ready"', flush=True)


def _sqlite_store() -> Any:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from sqlalchemy import create_engine, event

    engine = create_engine("sqlite:///jobs.db")
    pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    return SQLAlchemyJobStore(engine=engine)


def _trigger(job: Job) -> Any:
    from apscheduler.triggers.cron import CronTrigger
    from apscheduler.triggers.interval import IntervalTrigger

    if "every_s" in job:
        start = datetime.fromtimestamp(job["due_s"], UTC)
        return IntervalTrigger(seconds=job["every_s"], start_date=start, timezone=UTC)
    names = ("minute", "hour", "day", "month", "day_of_week")
    fields = dict(zip(names, job["when"].split(), strict=True))
    return CronTrigger(**fields, second=job.get("due_s", 0) % 60, timezone=job["timezone"])


def apscheduler(jobs: list[Job], store: str, threads: str) -> None:
    import subprocess

    from apscheduler.executors.pool import ThreadPoolExecutor
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = BackgroundScheduler(
        jobstores={"default": _sqlite_store()} if store == "sqlite" else {},
        executors={"default": ThreadPoolExecutor(int(threads))},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    for job in jobs:
        function, args = (
            (subprocess.call, [_argv(job)]) if "command" in job else (stamp, job["args"])
        )
        scheduler.add_job(function, _trigger(job), args, id=job["name"])
    jobs.clear()
    scheduler.start()
    _ready()


def dbos(jobs: list[Job], url: str = "sqlite:///dbos.db") -> None:
    from dbos import DBOS

    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "log_level": "WARNING",
            "scheduler_polling_interval_sec": 1.0,
        }
    )

    @DBOS.workflow()
    def run(_: datetime, number: int) -> None:
        stamp(number)

    DBOS.launch()
    DBOS.register_queue("runs", polling_interval_sec=0.05)
    DBOS.apply_schedules(
        [
            {
                "schedule_name": job["name"],
                "workflow_fn": run,
                "schedule": f"{job['due_s'] % 60} {job['due_s'] // 60 % 60} * * * *",
                "context": job["args"][0],
                "queue_name": "runs",
            }
            for job in jobs
        ]
    )
    time.sleep(1.5)  # until its scheduler has polled
    _ready()


def floor(jobs: list[Job]) -> None:
    """No scheduler: a process for each core sleeps until the instant, and spawns its share."""
    cores, environment = len(os.sched_getaffinity(0)), dict(os.environb)
    for core in range(cores):
        if os.fork() == 0:
            share = [_argv(job) for job in jobs[core::cores]]
            time.sleep(max(0, jobs[0]["due_s"] - time.time()))
            for pid in [os.posix_spawn(argv[0], argv, environment) for argv in share]:
                os.waitpid(pid, 0)
            os._exit(0)
    _ready()
    for _ in range(cores):
        os.wait()


if __name__ == "__main__":
    start = {"apscheduler": apscheduler, "dbos": dbos, "floor": floor}[sys.argv[1]]
    start(json.loads(Path("jobs.json").read_bytes()), *sys.argv[2:])
    threading.Event().wait()
