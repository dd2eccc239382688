"""The time that schedsup adds to a bare call of each agent's CLI. Needs `make tools`.

The model is the tests' mock, which asks for one file read after another. A tool call's time is that
between two of its requests. A run's time is all the rest, from when it was due to its end.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import harness
from harness import Invalid
from report import Figures, Line, Row, show, under

RUNS = 9
CALLS = 10
WORDS = "Some words."
BARE = {
    "claude": ["claude", "-p", "--no-session-persistence"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--ephemeral", "-"],
    "pi": ["pi", "-p", "--no-session"],
}
# All that each can enforce.
SCOPES = {
    "claude": ["tools=Read", "paths=*.txt", "calls=1000", "until=10m"],
    "codex": ["until=10m"],
    "pi": ["tools=read", "until=10m"],
}
READS = {
    "claude": ("Read", "file_path", "{}"),
    "codex": ("exec_command", "cmd", "cat {}"),
    "pi": ("read", "path", "{}"),
}
KINDS = {"plain": "no scope", "scoped": "with a scope"}


def _bare_ms(cli: str, cwd: Path, env: dict[str, str]) -> float:
    start_s = time.perf_counter()
    subprocess.run(BARE[cli], input=b"Read.", capture_output=True, cwd=cwd, env=env, check=True)
    return (time.perf_counter() - start_s) * 1000


def _scheduled_ms(name: str, folder: Path, env: dict[str, str]) -> float:
    argv = [sys.executable, "-m", "schedsup", "schedule", "run", name, "--json"]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=False)
    if done.returncode:
        raise Invalid(f"{name} failed: {done.stdout!r} {done.stderr!r}")
    record = json.loads(done.stdout)
    return float(record["late_ms"] + record["duration_ms"])


def measure(cli: str) -> Figures:
    harness.borrow_from_tests()
    from agents.clis import NODE_BIN, isolate, write
    from agents.mock_model import Call, MockModel

    if not (NODE_BIN / cli).exists():
        raise Invalid(f"{cli} is not installed: run `make tools`")
    asked_s: list[float] = []

    class TimedModel(MockModel):
        def take(self, request: object) -> object:
            asked_s.append(time.perf_counter())
            return super().take(request)

    def sample(run: Callable[[], float]) -> tuple[float, float]:
        asked_s.clear()
        model.will(*calls, "Done.")
        total_ms = run()
        if len(asked_s) != CALLS + 1 or model.heard.count(WORDS) < CALLS:
            raise Invalid(f"{cli} did not read each file")
        gaps_ms = [(later - earlier) * 1000 for earlier, later in pairwise(asked_s)]
        return total_ms - sum(gaps_ms), statistics.median(gaps_ms)

    # Outside the checkout, whose own files the CLIs would read.
    with (
        harness.scratch() as folder,
        tempfile.TemporaryDirectory() as outside,
        closing(TimedModel()) as model,
    ):
        cwd, env = Path(outside, "work"), isolate(Path(outside, "home"), model.url)
        tool, argument, form = READS[cli]
        files = [write(cwd / f"{number}.txt", WORDS) for number in range(CALLS)]
        calls = [Call(tool, {argument: form.format(file)}) for file in files]
        entry = {"when": "manual", "agent": cli, "prompt": "Read.", "cwd": str(cwd)}
        entries = [entry | {"name": "plain"}, entry | {"name": "scoped", "scope": SCOPES[cli]}]
        harness.write_config(folder, entries)
        runs = {kind: partial(_scheduled_ms, kind, folder, env) for kind in KINDS}
        runs["bare"] = partial(_bare_ms, cli, cwd, env)
        # With none of this machine's variables, which may hold a real key.
        clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
        with harness.process(folder, *clean, sys.executable, "-m", "schedsup", "run"):
            rounds = [{kind: sample(run) for kind, run in runs.items()} for _ in range(RUNS + 1)]
    return {
        f"{kind} {unit}": statistics.median(each[kind][index] for each in rounds[1:])  # once warm
        for kind in runs
        for index, unit in enumerate(("run", "tool call"))
    }


def lines(cli: str, figures: Figures) -> list[Line]:
    return [
        under(
            f"Added to a {unit} of `{cli}`, {words}",
            figures[f"{kind} {unit}"] - figures[f"bare {unit}"],
            limit_ms,
            "ms",
            f"bare {show(figures[f'bare {unit}'], 'ms')}",
        )
        for unit, limit_ms in (("run", 100), ("tool call", 25))
        for kind, words in KINDS.items()
    ]


ROWS = {f"agent-{cli}": Row(partial(measure, cli), partial(lines, cli)) for cli in BARE}
