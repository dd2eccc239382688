"""One peer, as a program: `peer.py NAME [SETTING…]`, with its jobs in jobs.json.

Each imports only its own library. None writes a log line for a run.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stamp import stamp

CREATES = 2000

Job = dict[str, Any]


def _argv(job: Job) -> list[str]:
    command = job["command"]
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def _ready() -> None:
    print('"ready"', flush=True)


def _sqlite_store(synchronous: str = "NORMAL") -> Any:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from sqlalchemy import create_engine, event

    engine = create_engine("sqlite:///jobs.db")
    pragmas = f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}"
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


def apscheduler_on_asyncio(jobs: list[Job]) -> None:
    import asyncio

    from apscheduler.schedulers.asyncio import AsyncIOScheduler

    from stamp_async import stamp_and_wait

    async def serve() -> None:
        scheduler = AsyncIOScheduler(job_defaults={"misfire_grace_time": None}, timezone=UTC)
        for job in jobs:
            scheduler.add_job(stamp_and_wait, _trigger(job), job["args"], id=job["name"])
        jobs.clear()
        scheduler.start()
        _ready()
        await asyncio.Event().wait()

    asyncio.run(serve())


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


def dbos_chains(jobs: list[Job]) -> None:
    """A workflow of steps for each job, started `after_s` from now, with no queue to poll."""
    import subprocess

    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})

    @DBOS.step()
    def step(job: Job) -> None:
        if "command" in job:
            subprocess.call(_argv(job))
        else:
            stamp(*job["args"])

    @DBOS.workflow()
    def chain(number: int) -> None:
        for job in jobs[number]["steps"]:
            step(job)

    DBOS.launch()
    _ready()
    Path("began").write_text(str(began_s := time.time()))
    for number, job in enumerate(jobs):
        time.sleep(max(0, began_s + job["after_s"] - time.time()))
        DBOS.start_workflow(chain, number)


def note_rate(create: Callable[[int], object]) -> None:
    start_s = time.perf_counter()
    for number in range(CREATES):
        create(number)
    Path("rate").write_text(str(CREATES / (time.perf_counter() - start_s)))
    _ready()


def _started_apscheduler(synchronous: str, threads: int = 1) -> Any:
    from apscheduler.executors.pool import ThreadPoolExecutor
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = BackgroundScheduler(
        jobstores={"default": _sqlite_store(synchronous)},
        executors={"default": ThreadPoolExecutor(threads)},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    scheduler.start()
    return scheduler


def apscheduler_creates(_: list[Job]) -> None:
    """One-shots, each fsynced."""
    scheduler, later = _started_apscheduler("FULL"), datetime.now(UTC) + timedelta(days=1)
    note_rate(lambda n: scheduler.add_job(stamp, "date", [n], id=str(n), run_date=later))


def dbos_creates(_: list[Job]) -> None:
    """Workflows that are enqueued with a delay."""
    from dbos import DBOS, SetEnqueueOptions

    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
    run = DBOS.workflow()(stamp)
    DBOS.launch()
    queue = DBOS.register_queue("later")

    def create(number: int) -> None:
        with SetEnqueueOptions(delay_seconds=86_400):
            queue.enqueue(run, number)

    note_rate(create)


_connections = threading.local()


def call(url: str, number: int) -> None:
    if not hasattr(_connections, "kept"):
        _connections.kept = HTTPConnection(urlsplit(url).netloc)
    _connections.kept.request("POST", "/", json.dumps({"schedule": f"call-{number}"}))
    _connections.kept.getresponse().read()


def apscheduler_calls(jobs: list[Job], threads: str) -> None:
    [job], scheduler = jobs, _started_apscheduler("NORMAL", int(threads))
    due = datetime.fromtimestamp(job["due_s"], UTC)
    scheduler.pause()
    for number in range(job["count"]):
        scheduler.add_job(call, "date", [job["url"], number], id=str(number), run_date=due)
    scheduler.resume()
    _ready()


def apscheduler_aiohttp(jobs: list[Job], connections: str) -> None:
    import asyncio

    import aiohttp
    import uvloop
    from apscheduler.schedulers.asyncio import AsyncIOScheduler

    async def serve() -> None:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=int(connections)),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

        async def post(url: str, name: str) -> None:
            async with session.post(url, json={"schedule": name}) as response:
                await response.read()

        scheduler = AsyncIOScheduler(job_defaults={"misfire_grace_time": None}, timezone=UTC)
        for job in jobs:
            scheduler.add_job(post, _trigger(job), [job["url"], job["name"]], id=job["name"])
        scheduler.start()
        _ready()
        await asyncio.Event().wait()

    uvloop.run(serve())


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
    globals()[sys.argv[1]](json.loads(Path("jobs.json").read_bytes()), *sys.argv[2:])
    threading.Event().wait()
