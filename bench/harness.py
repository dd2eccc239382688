"""What the benchmarks share: a real `schedsup run`, and jobs that stamp their own start."""

import json
import os
import shlex
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import psutil

BENCH = Path(__file__).parent.absolute()
RESULTS = BENCH / "results"
PATIENCE_S = 180
ZONES = ("UTC", "Europe/London", "America/New_York", "Asia/Kolkata", "Australia/Sydney")
_STAMP = struct.Struct("qd")

Entry = dict[str, Any]
Kind = Literal["function", "argv", "shell"]


class Invalid(Exception):
    """The run did not measure what it was meant to."""


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    ready_s: float  # from its start

    def _family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def pss_mb(self) -> float:
        return sum(member.memory_full_info().pss for member in self._family()) / 1e6

    def cpu_percent(self, during_s: float) -> float:
        """Of one core."""
        family = self._family()
        before_s = sum(sum(member.cpu_times()[:2]) for member in family)
        time.sleep(during_s)
        return (sum(sum(member.cpu_times()[:2]) for member in family) - before_s) / during_s * 100


def borrow_from_tests(*folders: str) -> None:
    """Makes the tests' harnesses importable, and the test modules in these folders."""
    sys.path[:0] = [str(BENCH.parent / "tests" / folder) for folder in ("", *folders)]


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the checkout's disk: /tmp may be in memory, where fsync costs nothing."""
    RESULTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=RESULTS) as name:
        yield Path(name)


def wait_until(condition: Callable[[], object], what: str, poll_s: float = 0.2) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline_s:
            raise Invalid(f"gave up waiting until {what}")
        time.sleep(poll_s)


@cache
def _stamp_program() -> str:
    subprocess.run(["cc", "-O2", "-o", RESULTS / "stamp", BENCH / "stamp.c"], check=True)
    return str(RESULTS / "stamp")


def job(kind: Kind, number: int) -> Entry:
    """The keys that make an entry stamp its number."""
    if kind == "function":
        return {"name": f"job-{number}", "python": "stamp:stamp", "args": [number]}
    argv = [_stamp_program(), str(number)]
    # Without the redirection, schedsup would see that no shell is needed.
    command = argv if kind == "argv" else f"{shlex.join(argv)} 2>&1"
    return {"name": f"job-{number}", "command": command}


def write_config(folder: Path, entries: list[Entry], head: str = "") -> None:
    blocks = (
        "[[entries]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
        for entry in entries
    )
    (folder / "schedules.toml").write_text(head + "\n".join(blocks))


def environment(folder: Path) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SCHEDSUP_")}
    return inherited | {"PYTHONPATH": str(BENCH), "STAMPS": str(folder / "stamps")}


@contextmanager
def process(
    folder: Path, *argv: str, ready: bytes = b'"ready"', log: str = "log"
) -> Iterator[Running]:
    """A program that says when it is ready. Its output goes to a file."""
    if log == "log":  # a second program leaves the first one's stamps alone
        (folder / "stamps").write_bytes(b"")
    start_s = time.perf_counter()
    with (folder / log).open("wb") as out:
        child = subprocess.Popen(argv, cwd=folder, stdout=out, stderr=out, env=environment(folder))

    def is_ready() -> bool:
        said = (folder / log).read_bytes()
        if child.poll() is not None:
            raise Invalid(f"{argv} ended: {said[-2000:].decode(errors='replace')}")
        return ready in said

    try:
        wait_until(is_ready, f"{argv} is ready", poll_s=0.01)
        yield Running(child, time.perf_counter() - start_s)
    finally:
        child.terminate()
        child.wait()


def supervisor(folder: Path, *flags: str) -> AbstractContextManager[Running]:
    """Default settings, logs on."""
    return process(folder, sys.executable, "-m", "schedsup", "run", *flags)


def events(folder: Path, name: str) -> list[dict[str, Any]]:
    """The supervisor's log lines of one kind."""
    mark = f'"event":"{name}"'.encode()
    with (folder / "log").open("rb") as log:
        return [msgspec.json.decode(line) for line in log if mark in line and line.endswith(b"\n")]


def wait_for_stamps(folder: Path, count: int) -> None:
    wait_until(lambda: (folder / "stamps").stat().st_size >= count * _STAMP.size, "every job ran")


def stamps(folder: Path) -> dict[int, list[float]]:
    """When each job started, in seconds, by its number."""
    starts_s = defaultdict(list)
    for number, start_s in _STAMP.iter_unpack((folder / "stamps").read_bytes()):
        starts_s[number].append(start_s)
    return starts_s
