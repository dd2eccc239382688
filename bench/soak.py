"""A real supervisor under mixed load, edits, reloads and failing jobs, judged at the end.

Usage: python bench/soak.py [MINUTES]

It exits with 1 unless the promises held, and the last third was like the middle one.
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

import harness
import lateness
from harness import Entry, Running
from schedsup_actors.timing import parse_instant

PROBES = 100
MARKER = "a-prompt-that-must-not-leak"
RELOAD_S = 20
SAMPLE_S = 5
# History and output are kept short, so that the state can level off within the run.
HEAD = """[limits]
history_records = 100
output_total = "4MiB"
[sessions.busy]
[sessions.agent]
command = "cat"
"""
# By how much a figure's median may grow from the middle third to the last: a share, and a sum.
SLACK = {
    "supervisor, MB": (0.02, 1),
    "largest worker, MB": (0.02, 1),
    "descriptors": (0, 8),
    "processes": (0, 1),
    "state, MB": (0.1, 1),
    "lateness, ms": (0.5, 2),
}


def _entries(version: int) -> list[Entry]:
    def each(period_s: int, name: str, **keys: object) -> Entry:
        return {"name": name, "when": f"every {period_s}s", **keys}

    return [
        *lateness.probes("function", PROBES),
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


def _sample(folder: Path, supervisor: Running) -> dict[str, float]:
    parent = psutil.Process(supervisor.process.pid)
    family = [parent, *parent.children()]
    files = [path for path in (folder / ".schedsup").rglob("*") if path.is_file()]
    return {
        # Not their sum, which moves by a whole worker as the pool grows and shrinks.
        "supervisor, MB": parent.memory_info().rss / 1e6,
        "largest worker, MB": max(worker.memory_info().rss for worker in family[1:]) / 1e6,
        "descriptors": sum(process.num_fds() for process in family),
        "processes": len(parent.children(recursive=True)) + 1,
        "state, MB": sum(path.stat().st_size for path in files) / 1e6,
    }


def _drive(folder: Path, supervisor: Running, seconds: float) -> Iterator[dict[str, float]]:
    token = (folder / ".schedsup" / "token").read_text().strip()
    [ready], start_s = harness.events(folder, "ready"), time.monotonic()
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"http://{ready['listen']}", headers=headers, timeout=60) as api:
        for second in range(1, int(seconds) + 1):
            time.sleep(max(0, start_s + second - time.monotonic()))
            _edit(api, second - 1)
            if second % RELOAD_S == 0:
                harness.write_config(folder, _entries(second // RELOAD_S), HEAD)
            if second % SAMPLE_S == 0:
                with suppress(psutil.Error, OSError):  # a process or a file went meanwhile
                    yield _sample(folder, supervisor)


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
        start_ms = parse_instant(run["scheduled_for"]) + run.get("late_ms", 0)
        spans.setdefault(run["session"], []).append(
            (start_ms, start_ms + run.get("duration_ms", 0))
        )
    ordered = [sorted(each) for each in spans.values()]
    return sum(b[0] < a[1] - 1 for each in ordered for a, b in pairwise(each))


def main(minutes: float = 30) -> int:
    with harness.scratch() as folder:
        harness.write_config(folder, _entries(0), HEAD)
        with harness.supervisor(folder, "--listen", "127.0.0.1:0") as supervisor:
            start_s, third_s = time.time(), minutes * 20
            samples = list(_drive(folder, supervisor, minutes * 60))
        size = len(samples) // 3
        thirds = [samples[n * size : (n + 1) * size] for n in range(3)]
        medians = {k: [statistics.median(s[k] for s in t) for t in thirds] for k in samples[0]}
        spans_s = [(start_s + n * third_s, start_s + (n + 1) * third_s - 2) for n in range(3)]
        late = [lateness.ticking(folder, PROBES, span_s) for span_s in spans_s]
        medians["lateness, ms"] = [statistics.median(third.late_ms) for third in late]
        faults, runs = _audit(folder), len(harness.events(folder, "run.finished"))
        reloads = len(harness.events(folder, "config.reloaded"))
    print(f"{minutes:g} minutes, {runs:,} runs, {reloads} reloads. Medians of each third:")
    for name, (first, middle, last) in medians.items():
        share, more = SLACK[name]
        faults[f"{name} grew"] = int(last > middle * (1 + share) + more)
        print(f"  {name:18}{first:9.1f}{middle:9.1f}{last:9.1f}")
    print(f"  {'lateness, p99':18}" + "".join(f"{third.p99_ms:9.1f}" for third in late))
    print("; ".join(f"{name}: {number}" for name, number in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
