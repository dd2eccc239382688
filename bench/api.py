"""The HTTP API of a real supervisor: edits, pages, and the timers beside them.

Usage: python bench/api.py [SCHEDULES]
"""

import json
import secrets
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import harness
from schedsup_actors.records import Batch, Record
from schedsup_actors.store.sqlite import SqliteJournal

CLIENTS = 32
RESOURCES = 10_000
RECORDS_EACH = 10
TIMERS = 20  # each due every second
SAMPLES = 100
HEAD = """
[limits]
max_schedules = 20000
[sessions.many]
command = ["true"]
per_schedule = true
"""
BODY = json.dumps({"sessionRef": "many", "cron": "0 0 29 2 *", "prompt": "Look around. " * 20})


class Client:
    """One kept-alive connection. A library's client would take more CPU than the server does."""

    def __init__(self, folder: Path) -> None:
        with (folder / "log").open() as log:
            address = next(json.loads(line)["listen"] for line in log if '"ready"' in line)
        host, _, port = address.rpartition(":")
        self._address = (host, int(port))
        self._token = (folder / ".schedsup" / "token").read_text().strip()
        self._connect()

    def _connect(self) -> None:
        self._socket = socket.create_connection(self._address, harness.PATIENCE_S)
        self._answers = self._socket.makefile("rb")

    def close(self) -> None:
        self._answers.close()
        self._socket.close()

    def send(self, method: str, path: str, body: str = "", etag: str = "") -> tuple[str, bytes]:
        self._socket.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {self._token}\r\n"
            f"Idempotency-Key: {secrets.token_hex(8)}\r\nIf-Match: {etag}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        status = int(self._answers.readline().split()[1])
        lines = iter(self._answers.readline, b"\r\n")
        headers = dict(line.decode().strip().split(": ", 1) for line in lines)
        answer = self._answers.read(int(headers["content-length"]))
        if status >= 300:
            raise RuntimeError(answer)
        if headers.get("connection") == "close":
            self.close()
            self._connect()
        return headers.get("etag", ""), answer


@contextmanager
def serving(folder: Path, entries: list[dict[str, Any]]) -> Iterator[None]:
    harness.write_config(folder, entries, HEAD)
    with harness.supervisor(folder, "--listen", "127.0.0.1:0"):
        yield


def median_ms(action: Callable[[int], object]) -> float:
    times_ms = []
    for number in range(SAMPLES):
        start_s = time.perf_counter()
        action(number)
        times_ms.append((time.perf_counter() - start_s) * 1000)
    return statistics.median(times_ms)


def edit_ms(folder: Path) -> float:
    with closing(Client(folder)) as client:
        etags = [client.send("GET", "/v1/schedule/r-0")[0]]
        return median_ms(
            lambda _: etags.append(client.send("PUT", "/v1/schedule/r-0", BODY, etags[-1])[0])
        )


def creates_per_s(folder: Path, numbers: range) -> float:
    def create(share: range) -> None:
        with closing(Client(folder)) as client:
            for number in share:
                client.send("POST", f"/v1/schedule/r-{number}", BODY)

    start_s = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(create, (numbers[first::CLIENTS] for first in range(CLIENTS))))
    return len(numbers) / (time.perf_counter() - start_s)


def page_ms(folder: Path, path: Callable[[int], str], length: int) -> float:
    with closing(Client(folder)) as client:
        [page] = json.loads(client.send("GET", path(SAMPLES - 1))[1])["data"].values()
        if len(page) != length:
            raise RuntimeError(f"a page of {len(page)}, not {length}")
        return median_ms(lambda number: client.send("GET", path(number)))


def timers() -> list[dict[str, Any]]:
    entry = {"when": "every 1s", "python": "stamp:stamp"}
    return [{"name": f"timer-{number}", **entry} for number in range(TIMERS)]


def late_p99_ms(folder: Path, start_s: float, end_s: float) -> float:
    """Of the runs that were due in that time. One that was missed counts as a second late."""
    with closing(SqliteJournal.open_to_read(folder / ".schedsup" / "journal.db")) as journal:
        records = [r for timer in timers() for r in journal.history(timer["name"], 1000)]
    due = [r for r in records if start_s <= r.scheduled_ms / 1000 <= end_s]
    late_ms = [1000 if r.late_ms is None else r.late_ms for r in due for _ in range(r.count or 1)]
    return harness.percentile(late_ms, 0.99)


def measure_edits(folder: Path) -> dict[str, float]:
    with serving(folder, timers()):
        creates_per_s(folder, range(10))
        few_ms = edit_ms(folder)
        time.sleep(3)  # until the workers are warm
        start_s = time.time()
        rate = creates_per_s(folder, range(10, RESOURCES))
        end_s = time.time()
        many_ms = edit_ms(folder)
    return {
        "edit_with_10_ms": few_ms,
        "edit_with_10000_ms": many_ms,
        "edit_ratio": many_ms / few_ms,
        "creates_per_s": rate,
        "late_p99_during_creates_ms": late_p99_ms(folder, start_s, end_s),
    }


def write_history(folder: Path, names: list[str]) -> None:
    """Round by round, so that a schedule's records lie far apart, as they do in life."""
    now_ms = int(time.time() * 1000)
    with closing(SqliteJournal.open(folder / ".schedsup" / "journal.db")) as journal:
        snapshot = journal.claim("bench")
        cursors, next_id = [snapshot.cursors[name] for name in names], snapshot.next_id
        for round_ in range(RECORDS_EACH):
            at_ms = now_ms - (RECORDS_EACH - round_) * 3_600_000
            rest = (at_ms, at_ms, "timer", "admitted", "completed", "bench")
            records = [
                Record(next_id + n, c.last_id, c.seq + 1, c.name, c.name, *rest)
                for n, c in enumerate(cursors)
            ]
            pairs = zip(cursors, records, strict=True)
            cursors = [replace(cursor, last_id=r.id, seq=r.seq) for cursor, r in pairs]
            journal.commit(Batch(records, cursors), "bench")
            next_id += len(records)


def measure_pages(folder: Path, schedules: int) -> dict[str, float]:
    names = [f"job-{number:06}" for number in range(schedules)]
    entries = [{"name": name, "when": "0 0 29 2 *", "command": "true"} for name in names]
    with serving(folder, entries):
        pass
    write_history(folder, names)
    step = (schedules - 200) // SAMPLES
    pages: dict[str, tuple[Callable[[int], str], int]] = {
        "timetable_page_ms": (lambda n: f"/v1/timetable?after={names[n * step]}", 100),
        "history_page_ms": (lambda n: f"/v1/runs?limit=100&before={200 + n * step * 9}", 100),
        "schedule_history_ms": (lambda n: f"/v1/runs?schedule={names[n * step]}", RECORDS_EACH),
    }
    with serving(folder, entries + timers()):
        time.sleep(3)
        start_s, rounds = time.time(), []
        while time.time() < start_s + 10:
            rounds.append({name: page_ms(folder, *page) for name, page in pages.items()})
        end_s = time.time()
        time.sleep(1)
    medians = {name: statistics.median(round_[name] for round_ in rounds) for name in pages}
    return medians | {"late_p99_during_pages_ms": late_p99_ms(folder, start_s, end_s)}


def measure(schedules: int = 100_000) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        return measure_edits(Path(small)) | measure_pages(Path(large), schedules)


if __name__ == "__main__":
    for figure, value in measure(*map(int, sys.argv[1:])).items():
        print(f"{figure:30}{value:9.1f}")
