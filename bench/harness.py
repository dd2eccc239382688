"""What the benchmarks share: a real `schedsup run`, and jobs that stamp their own start."""

import json
import os
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent.absolute()
PATIENCE_S = 180


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def at(instant_s: float) -> str:
    return f"at {datetime.fromtimestamp(instant_s, UTC):%Y-%m-%dT%H:%M:%S}Z"


def write_config(folder: Path, entries: list[dict[str, Any]], head: str = "") -> None:
    blocks = (
        "[[entries]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
        for entry in entries
    )
    (folder / "schedules.toml").write_text(head + "\n".join(blocks))


def environment(folder: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": str(BENCH), "STAMPS": str(folder / "stamps")}


@contextmanager
def process(folder: Path, *argv: str) -> Iterator[subprocess.Popen[bytes]]:
    """A Python program that prints a line with "ready" in it. Its output goes to a file."""
    with (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, *argv], cwd=folder, stdout=log, env=environment(folder)
        )
    try:
        deadline_s = time.monotonic() + PATIENCE_S
        while b'"ready"' not in (folder / "log").read_bytes():
            if child.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"{argv} did not become ready")
            time.sleep(0.01)
        yield child
    finally:
        child.terminate()
        child.wait()


def supervisor(folder: Path, *flags: str) -> Any:
    """Default settings, logs on."""
    return process(folder, "-m", "schedsup", "run", *flags)


def stamps(folder: Path, count: int) -> list[float]:
    """The start times that `count` jobs wrote, in seconds."""
    path, deadline_s = folder / "stamps", time.monotonic() + PATIENCE_S
    while not path.exists() or path.stat().st_size < 8 * count:
        if time.monotonic() > deadline_s:
            raise RuntimeError("not every job ran")
        time.sleep(0.2)
    return [stamp for (stamp,) in struct.iter_unpack("d", path.read_bytes())]
