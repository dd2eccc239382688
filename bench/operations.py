"""Each everyday operation through the CLI, HTTP and the library, with 10 schedules and 100,000.

Beside an operation's time stands the latest that a timer was while it went on.
"""

import json
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from msgspec.structs import replace

import api
import footprint
import harness
import history
import lateness
import schedsup
from harness import Entry, Invalid
from report import Figures, Line, Row, show
from schedsup_actors.model.records import Record

SIZES = (10, 100_000)
PROBES = 40  # each due every second
REPEAT_S = 0.3  # a quick operation is repeated for this long, so that probes fall within it
ONE = "team0:job0"  # a command with no steps after it
ROOT = "team0:job7"  # of a pipeline
SESSIONS = """
[sessions.team{0}-db]
[sessions.team{0}-review]
agent = "claude"
daily_usd = 5
[sessions.team{0}-backend]
url = "http://127.0.0.1:9/due"
per_schedule = true
"""
SLEEPER = {"name": "sleeper", "when": "0 0 29 2 *", "command": ["sleep", "60"]}
STORED = {"when": "in 30d", "session": "team0-backend"}
LAST_MONTH = datetime.now(UTC).date() - timedelta(days=30)

# What stands between semicolons is timed as one, so that it leaves things as they were.
COMMANDS = (
    "status",
    "health",
    "schedule list",
    "schedule list --prefix team0:job1",
    "schedule list --session team0-review",
    f"schedule show {ONE}",
    "schedule status --json",
    f"schedule run {ONE}",
    f"schedule run {ROOT} --since {LAST_MONTH} --dry-run",
    f"schedule disable {ONE}; schedule enable {ONE}",
    "schedule disable team0:*; schedule enable team0:*",
    "schedule disable *:job7; schedule enable *:job7",
    "schedule add new --stored --when @yearly --command true; schedule remove new",
    "schedule add new --when @yearly --command true; schedule remove new",
    f"history {ONE}",
    "history --state failed --since 1d",
    f"logs {ONE}",
    "cost",
    "session list",
    "next @daily",
    "tick",
    "check",
)
UNSERVED = ("status", f"schedule show {ONE}", f"history {ONE}", "tick")  # with no supervisor
REQUESTS = (
    "GET /v1/status",
    "GET /healthz",
    "GET /metrics",
    "GET /v1/timetable",
    "GET /v1/timetable?prefix=team0:job1",
    "GET /v1/timetable?session=team0-review",
    f"GET /v1/timetable/{ONE}",
    f"POST /v1/timetable/{ONE}/run",
    f'POST /v1/timetable/{ROOT}/run {{"since":"{LAST_MONTH}","dry_run":true}}',
    f"POST /v1/timetable/{ONE}/disable; POST /v1/timetable/{ONE}/enable",
    "POST /v1/timetable/sleeper/run; POST /v1/runs/sleeper/cancel",
    f"PUT /v1/entries/new {json.dumps(STORED)}; GET /v1/entries/new; DELETE /v1/entries/new",
    "GET /v1/entries?prefix=remind:1",
    "GET /v1/runs",
    "GET /v1/runs?schedule=team0:*",
    "GET /v1/runs?schedule=*:job7",
    "GET /v1/runs?reason=timeout",
    "GET /v1/runs?session=team0-review&state=failed",
    f"GET /v1/runs/{ONE}/output",
    "GET /v1/cost",
    "GET /v1/session",
    "GET /v1/session/usage",
    "POST /v1/session/team0-review/reset",
    "POST /v1/reload",
)
CALLS: dict[str, Callable[[schedsup.Client], object]] = {
    "status": lambda c: c.status(),
    "schedules": lambda c: c.schedules(100),
    "run_now": lambda c: c.run_now(ONE),
    "disable; enable": lambda c: (c.disable(ONE), c.enable(ONE)),
    "disable_matching; enable_matching": lambda c: (
        c.disable_matching("team0:job1*"),
        c.enable_matching("team0:job1*"),
    ),
    "add; remove": lambda c: (c.add("new", "in 30d", command="true"), c.remove("new")),
    "history": lambda c: c.history(ONE, state="completed"),
    "output": lambda c: c.output(ONE),
    "cost": lambda c: c.cost("90m"),
}

Span = tuple[float, float]


def _entries(count: int) -> list[Entry]:
    """Teams of 500, each with three sessions. None is due within the hour."""
    entries = []
    for n, varied in enumerate(footprint.varied(count)):
        team, number = f"team{n // 500}", n % 500
        timer = {key: varied[key] for key in ("when", "timezone")} | {"first_run": "next"}
        daily = {"when": varied["when"].rsplit(" ", 3)[0] + " * * *"}
        echo, prompt = {"command": f"echo {n}"}, {"prompt": f"Look into case {n}."}
        kinds = (
            timer | echo,
            timer | {"python": "stamp:ignore", "retries": 2},
            timer | echo | {"session": f"{team}-db", "timeout": "10m"},
            timer | prompt | {"session": f"{team}-review"},
            timer | prompt | {"agent": "codex", "daily_runs": 3},
            timer | {"session": f"{team}-backend", "payload": ["customer", n]},
            timer | echo | daily | {"not_on": ["weekends", "2030-12-25"], "jitter": "5m"},
            timer | echo | daily,
            echo | {"after": [f"{team}:job{number - 1}"]},
            echo | {"after": [f"{team}:job{number - 1}", f"{team}:job{number - 2}"]},
        )
        entries.append({"name": f"{team}:job{number}"} | kinds[n % len(kinds)])
    return entries


def _as_in_life(entries: dict[str, Entry], record: Record) -> Record:
    entry = entries[record.schedule]
    record = replace(record, session=entry.get("session", record.session), duration_ms=900)
    if "prompt" in entry:
        record = replace(record, private=True, tokens=12_000, cost_usd=0.04)
    return record if record.id % 37 else replace(record, state="failed", error_code="timeout")


def prepare(folder: Path, size: int) -> None:
    entries = _entries(size)
    sessions = "".join(map(SESSIONS.format, range(size // 500 + 1)))
    harness.write_config(folder, [*entries, SLEEPER], sessions)
    with harness.supervisor(folder, "--listen", "127.0.0.1:0"), closing(api.Client(folder)) as http:
        stored = [{"name": f"remind:{n}", **STORED} for n in range(size // 100 + 1)]
        http.send("POST", "/v1/entries", json.dumps({"put": stored[:1000]}))
    by_name = {entry["name"]: entry for entry in entries}
    history.write(folder, list(by_name), 3, partial(_as_in_life, by_name))
    history.index(folder)
    harness.write_config(
        folder, [*entries, SLEEPER, *lateness.probes("function", PROBES)], sessions
    )


def _commands(folder: Path, text: str) -> None:
    for command in text.split("; "):
        argv = [sys.executable, "-m", "schedsup", *shlex.split(command)]
        done = subprocess.run(
            argv, cwd=folder, env=harness.environment(folder), capture_output=True, check=False
        )
        if done.returncode:
            raise Invalid(f"{command}: {(done.stderr or done.stdout)[-2000:]!r}")


def _requests(http: api.Client, text: str) -> None:
    for request in text.split("; "):
        http.send(*request.split(" ", 2))
        if request.endswith("/cancel"):  # or the next run would be skipped, as an overlap
            run = partial(http.send, "GET", request.split()[1].removesuffix("/cancel"))
            harness.wait_until(lambda run=run: b'"running"' not in run()[1], "it ends", 0.002)


@contextmanager
def served(folder: Path) -> Iterator[dict[str, Callable[[], object]]]:
    """The operations on the supervisor that runs there."""

    def request(text: str) -> None:
        with closing(api.Client(folder)) as http:  # one that is kept would idle out between them
            _requests(http, text)

    with schedsup.Client(state_dir=folder / ".schedsup") as client:
        yield (
            {f"schedsup {text}": partial(_commands, folder, text) for text in COMMANDS}
            | {text: partial(request, text) for text in REQUESTS}
            | {f"Client.{name}": partial(call, client) for name, call in CALLS.items()}
        )


def timed(operation: Callable[[], object]) -> tuple[float, Span]:
    """Its median time in milliseconds, and when it went on."""
    start_s, times_ms = time.time(), []
    while time.time() < start_s + REPEAT_S:
        before_s = time.perf_counter()
        operation()
        times_ms.append((time.perf_counter() - before_s) * 1000)
        time.sleep(0.01)
    return statistics.median(times_ms), (start_s, time.time())


def latest_ms(folder: Path, spans: dict[str, Span]) -> Figures:
    """Of the probes that were due in each span."""
    starts_s = harness.stamps(folder)
    runs = [
        (lateness.jittered_s(number, instant_ms, lateness.PROBE_JITTER_MS), start_s)
        for number, instants_ms in lateness.instants_ms(folder).items()
        for instant_ms, start_s in zip(instants_ms, starts_s[number], strict=False)
    ]
    return {
        name: max((start - due for due, start in runs if first <= due < last), default=0) * 1000
        for name, (first, last) in spans.items()
    }


def _measure_size(size: int) -> Figures:
    figures, spans = {}, {}
    with harness.scratch() as folder:
        prepare(folder, size)
        with harness.supervisor(folder, "--listen", "127.0.0.1:0"), served(folder) as operations:
            time.sleep(3)  # until the workers are warm
            for name, operation in operations.items():
                figures[f"{size} {name}"], spans[name] = timed(operation)
            lateness.span(0)
        figures |= {f"{size} late {name}": ms for name, ms in latest_ms(folder, spans).items()}
        for text in UNSERVED:
            name = f"schedsup {text}, with no supervisor"
            figures[f"{size} {name}"], _ = timed(partial(_commands, folder, text))
    return figures


def measure() -> Figures:
    return {key: value for size in SIZES for key, value in _measure_size(size).items()}


def _lines(figures: Figures) -> Iterator[Line]:
    few, many = SIZES
    for key, few_ms in figures.items():
        size, _, name = key.partition(" ")
        if size == str(few) and not name.startswith("late "):
            ours = f"{show(figures[f'{many} {name}'], 'ms')} ({show(few_ms, 'ms')} with {few})"
            if (late_ms := figures.get(f"{many} late {name}")) is not None:
                ours += f"; timers up to {show(late_ms, 'ms')} late"
            yield Line(f"{many:,} schedules: `{name}`", ours)


ROWS = {"operations": Row(measure, _lines)}
