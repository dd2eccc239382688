"""A real supervisor under mixed load, edits, reloads and failing jobs, judged at the end.

Usage: python bench/soak.py [MINUTES]

It exits with 1 unless the promises held, memory levelled off, and the last third was like the
middle one. Needs the `test` extra.
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import httpx
import psutil

import growth
import harness
import lateness
import soak_jobs
from harness import Entry, Running
from schedsup_actors.timing import parse_instant

PROBES = 100
MARKER = "a-prompt-that-must-not-leak"
RELOAD_S = 20
SAMPLE_S = 5
# History and output are kept short, so that the state can level off within the run.
HEAD = (
    """[limits]
history_records = 100
output_total = "4MiB"
[sessions.busy]
[sessions.agent]
command = "cat"
"""
    + soak_jobs.SESSIONS
)
MEMORIES = ("supervisor, MB", "largest worker, MB", "app, MB")
PAGE_CACHE_MB = 8
# By how much a figure's median may grow from the middle third to the last: a share, and a sum.
SLACK = {
    "descriptors": (0, 8),
    "processes": (0, 1),
    "state, MB": (0, 1.7),
    "lateness, ms": (0.5, 2),
}


def _entries(version: int) -> list[Entry]:
    def each(period_s: int, name: str, **keys: object) -> Entry:
        return {"name": name, "when": f"every {period_s}s", **keys}

    return [
        *lateness.probes("function", PROBES),
        *soak_jobs.entries(in_app=False),
        *(each(2, f"chatty-{n}", command=f"seq 20; echo {version}") for n in range(5)),
        *(each(1, f"turn-{n}", command="sleep 0.4", session="busy") for n in range(3)),
        each(5, "fails", command="exit 3", retries=1),
        each(5, "raises", python="json:loads", args=["{"]),
        each(7, "hangs", command="sleep 99 & wait", timeout="1s"),
        each(11, "hangs-in-python", python="time:sleep", args=[99], timeout="1s"),
        each(2, "asks", session="agent", prompt=MARKER),
        each(3, f"comes-and-goes-{version % 3}", command="true"),
    ]


def _edit(api: httpx.Client, number: int) -> None:
    """Each of a few resources is created, run, disabled and deleted, over and over."""
    name, step = f"resource-{number // 4 % 5}", number % 4
    path, headers = f"/v1/schedule/{name}", {"Idempotency-Key": str(number)}
    if step == 0:
        body = {"sessionRef": "agent", "cron": "* * * * *", "prompt": MARKER}
        answer = api.post(path, json=body, headers=headers)
    elif step == 1:
        answer = api.post(f"/v1/timetable/{name}/run")
    else:
        headers["If-Match"] = api.get(path).headers["etag"]
        method, suffix = ("POST", "/disable") if step == 2 else ("DELETE", "")
        answer = api.request(method, path + suffix, headers=headers)
    answer.raise_for_status()
    api.get("/v1/board" if number % 2 else "/metrics").raise_for_status()


def _fill_page_cache(api: httpx.Client) -> None:
    """SQLite's fills as the journal grows, which would look like a leak for the first hour.

    The entries are put one by one, since a batch would leave free heap for a leak to hide in.
    """
    body = {"when": "in 300d", "session": "stored-command", "payload": "x" * 50_000}
    for number in range(PAGE_CACHE_MB * 25):
        api.put(f"/v1/entries/ballast-{number}", json=body).raise_for_status()


def _sample(folder: Path, supervisor: Running, app: psutil.Process) -> dict[str, float]:
    parent = psutil.Process(supervisor.process.pid)
    descendants = parent.children(recursive=True)
    workers = [each for each in descendants if "schedsup_actors.worker" in " ".join(each.cmdline())]
    files = [path for path in (folder / ".schedsup").rglob("*") if path.is_file()]
    return {
        "supervisor, MB": parent.memory_info().rss / 1e6,
        # Not their sum, which moves by a whole worker as the pool grows and shrinks.
        "largest worker, MB": max(worker.memory_info().rss for worker in workers) / 1e6,
        "app, MB": app.memory_info().rss / 1e6,
        "descriptors": sum(process.num_fds() for process in (parent, app, *parent.children())),
        "processes": len(descendants) + 1,
        "state, MB": sum(path.stat().st_size for path in files) / 1e6,
    }


def _drive(
    folder: Path, supervisor: Running, jobs: soak_jobs.Jobs, seconds: float
) -> Iterator[tuple[float, dict[str, float]]]:
    """Yields each sample, with its time."""
    token = (folder / ".schedsup" / "token").read_text().strip()
    [ready], headers = harness.events(folder, "ready"), {"Authorization": f"Bearer {token}"}
    api = httpx.Client(base_url=f"http://{ready['listen']}", headers=headers, timeout=60)
    with api, jobs.app() as app:
        _fill_page_cache(api)
        start_s = time.monotonic()
        for second in range(1, int(seconds) + 1):
            time.sleep(max(0, start_s + second - time.monotonic()))
            _edit(api, second - 1)
            jobs.edit(api, second)
            if second % RELOAD_S == 0:
                harness.write_config(folder, _entries(second // RELOAD_S), HEAD)
            for _ in range(3 if second % SAMPLE_S == 0 else 0):
                with suppress(psutil.Error, OSError):  # a process or a file went meanwhile
                    yield time.time(), _sample(folder, supervisor, psutil.Process(app.pid))
                    break
        jobs.settle()


def _audit(folder: Path) -> dict[str, int]:
    """Each figure should be 0."""
    started, finished = (harness.events(folder, f"run.{edge}") for edge in ("started", "finished"))
    occurrences = Counter((run["schedule"], run["scheduled_for"]) for run in started)
    decided: Counter[str] = Counter()
    instants: dict[str, list[int]] = {}
    for record in (*started, *harness.events(folder, "trigger.skipped")):
        if record["schedule"].startswith("job-"):
            decided[record["schedule"]] += record.get("count", 1)
            first_ms = parse_instant(record["scheduled_for"])
            last_ms = first_ms + 1000 * (record.get("count", 1) - 1)
            instants.setdefault(record["schedule"], []).extend((first_ms, last_ms))
    return {
        "started twice": occurrences.total() - len(occurrences),
        "unaccounted for": sum(
            abs((max(ms) - min(ms)) // 1000 + 1 - decided[name]) for name, ms in instants.items()
        ),
        "never finished": len({r["ticket"] for r in started} - {r["ticket"] for r in finished}),
        "indeterminate": sum(run["state"] == "indeterminate" for run in finished),
        "overlapped": _overlaps(folder),
        "prompts in the log": (folder / "log").read_bytes().count(MARKER.encode()),
        "restarts": len(harness.events(folder, "actor.restarted")),
    }


def _overlaps(folder: Path) -> int:
    spans: dict[str, list[tuple[int, int]]] = {}
    for run in harness.events(folder, "run.finished"):
        if run["schedule"].startswith(tuple(soak_jobs.ROOTS)):  # not due at their instants
            continue
        start_ms = parse_instant(run["scheduled_for"]) + run.get("late_ms", 0)
        spans.setdefault(run["session"], []).append(
            (start_ms, start_ms + run.get("duration_ms", 0))
        )
    ordered = [sorted(each) for each in spans.values()]
    return sum(b[0] < a[1] - 1 for each in ordered for a, b in pairwise(each))


def _judge_memory(timed: list[tuple[float, dict[str, float]]], minutes: float) -> dict[str, int]:
    series = {name: [(at_s / 60, sample[name]) for at_s, sample in timed] for name in MEMORIES}
    slopes = "; ".join(f"{name} {growth.slope(each):+.3f}" for name, each in series.items())
    print(f"Growth a minute in the later half, of at most {growth.MAX_MB_A_MINUTE}: {slopes}")
    if minutes < growth.MIN_MINUTES:
        print(f"Memory is not judged in under {growth.MIN_MINUTES} minutes.")
        return {}
    return {f"{name} grew": int(growth.leaks(each)) for name, each in series.items()}


def main(minutes: float = 30) -> int:
    with harness.scratch() as folder:
        harness.write_config(folder, _entries(0), HEAD)
        jobs = soak_jobs.Jobs(folder)
        with harness.supervisor(folder, "--listen", "127.0.0.1:0") as supervisor:
            timed = list(_drive(folder, supervisor, jobs, minutes * 60))
        samples, start_s, third_s = [s for _, s in timed], timed[0][0] - SAMPLE_S, minutes * 20
        size = len(samples) // 3
        thirds = [samples[n * size : (n + 1) * size] for n in range(3)]
        medians = {k: [statistics.median(s[k] for s in t) for t in thirds] for k in samples[0]}
        spans_s = [(start_s + n * third_s, start_s + (n + 1) * third_s - 2) for n in range(3)]
        late = [lateness.ticking(folder, PROBES, span_s) for span_s in spans_s]
        medians["lateness, ms"] = [statistics.median(third.late_ms) for third in late]
        faults, runs = _audit(folder) | jobs.audit(), len(harness.events(folder, "run.finished"))
        reloads, noted = len(harness.events(folder, "config.reloaded")), jobs.tally()
    print(f"{minutes:g} minutes, {runs:,} runs, {reloads} reloads.")
    print("Runs that took notes:", ", ".join(f"{name} {n:,}" for name, n in sorted(noted.items())))
    print("Medians of each third:")
    for name, (first, middle, last) in medians.items():
        print(f"  {name:18}{first:9.1f}{middle:9.1f}{last:9.1f}")
    print(f"  {'lateness, p99':18}" + "".join(f"{third.p99_ms:9.1f}" for third in late))
    for name, (share, more) in SLACK.items():
        _, middle, last = medians[name]
        faults[f"{name} grew"] = int(last > middle * (1 + share) + more)
    faults |= _judge_memory(timed, minutes)
    print("; ".join(f"{name}: {number}" for name, number in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
