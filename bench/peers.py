"""Starts the peers. One that is not installed is reported as absent."""

import json
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import harness

SETTINGS = (
    "APScheduler 3 has no misfire limit, and the better of two thread pools (1 and 10 for "
    "functions, 2 and 10 for commands; 1 alone on SQLite and at 100,000). Its SQLite store uses "
    "WAL with `synchronous=NORMAL`, so it does not fsync each run. DBOS polls its queue every 50 "
    "ms. Neither logs its runs. In the mixed burst, APScheduler gets the jitter as whole seconds "
    "and has no sessions. For creates, APScheduler's store fsyncs, and both peers are called in "
    "their own process, one create after another. yacron has its defaults. A pipeline in DBOS is "
    "one workflow of steps, started directly. With aiohttp, APScheduler runs on uvloop, without "
    "cookies or timeouts, and has the better of 25 and 100 connections."
)
YACRON = "yacron==0.19.0"


class Peer(NamedTuple):
    argv: tuple[str, ...]
    modules: tuple[str, ...] = ()
    loads_per_s: int = 10_000  # a first guess, to choose the instant of a burst
    starts_in_s: float = 1.5

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.modules))

    def run(
        self, folder: Path, jobs: list[harness.Entry]
    ) -> AbstractContextManager[harness.Running]:
        (folder / "jobs.json").write_text(json.dumps(jobs))
        return harness.process(folder, sys.executable, str(harness.BENCH / "peer.py"), *self.argv)


def in_memory(threads: int) -> Peer:
    return Peer(("apscheduler", "memory", str(threads)), ("apscheduler",))


ON_SQLITE = Peer(("apscheduler", "sqlite", "1"), ("apscheduler", "sqlalchemy"), 2000)
DBOS = Peer(("dbos",), ("dbos",), 500, 5)
FLOOR = Peer(("floor",))


def yacron() -> Path | None:
    """It pins a ruamel.yaml that is older than schedsup's, so it has a venv of its own."""
    venv = harness.RESULTS / "yacron"
    if not (program := venv / "bin" / "yacron").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], stdout=sys.stderr, check=False)
        python = venv / "bin" / "python"
        install = ["uv", "pip", "install", "-p", python]
        install = install if shutil.which("uv") else [python, "-m", "pip", "install"]
        subprocess.run([*install, "-q", YACRON], stdout=sys.stderr, check=False)
    return program if program.exists() else None
