"""How long each input that is past a limit takes to be refused, under a memory cap.

A file is timed from the start of `schedsup check` to its exit, and a body from connecting to a
supervisor to the end of the answer. The inputs are those of the tests.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import harness
from report import Figures, Line, Row, under

harness.borrow_from_tests()
import excess  # noqa: E402

TARGET_MS = 1000
PATIENCE_S = 30


def _file_s(name: str, *, is_import: bool) -> float:
    write, words = (excess.IMPORTS if is_import else excess.CONFIGS)[name]
    with harness.scratch() as folder:
        write(config := folder / name)
        if is_import:
            (config := folder / "schedules.toml").write_text(excess.importing(name))
        return _check_s(config, words)


def _check_s(config: Path, words: str) -> float:
    argv, start_s = [sys.executable, "-m", "schedsup", "check", "-c", config], time.perf_counter()
    try:
        check = subprocess.run(
            argv, capture_output=True, text=True, timeout=PATIENCE_S, preexec_fn=excess.cap_memory
        )
    except subprocess.TimeoutExpired:
        return PATIENCE_S
    if check.returncode != 2 or words not in check.stderr:
        raise harness.Invalid(f"{config.name} is not refused as {words!r}: {check.stderr[-500:]}")
    return time.perf_counter() - start_s


def _bodies_s() -> Iterator[tuple[str, float]]:
    with harness.scratch() as folder:
        harness.write_config(folder, [])
        with harness.supervisor(folder, "--listen", "127.0.0.1:0") as running:
            resource.prlimit(running.process.pid, resource.RLIMIT_AS, (excess.MEMORY_BYTES,) * 2)
            [ready] = harness.events(folder, "ready")
            token = (folder / ".schedsup" / "token").read_text().strip()
            for (door, request), body in product(excess.DOORS.items(), excess.BODIES):
                start_s = time.perf_counter()
                answer = excess.send(ready["listen"], token, request, body)
                if answer != excess.BODIES[body][-1]:
                    raise harness.Invalid(f"{door} answers {body} with {answer}")
                yield f"{body}, sent to {door}", time.perf_counter() - start_s


def measure() -> Figures:
    configs = {f"`{name}` as the config": _file_s(name, is_import=False) for name in excess.CONFIGS}
    imports = {f"`{name}` as an import": _file_s(name, is_import=True) for name in excess.IMPORTS}
    return configs | imports | dict(_bodies_s())


def _lines(figures: Figures) -> Iterator[Line]:
    for kind, is_file in (("files", True), ("HTTP bodies", False)):
        names = [name for name in figures if name.startswith("`") == is_file]
        worst = max(names, key=figures.__getitem__)
        work = f"Refusing {len(names)} {kind} that are past a limit: the slowest, {worst}"
        yield under(work, figures[worst] * 1000, TARGET_MS, "ms")


ROWS = {"refusals": Row(measure, _lines)}
