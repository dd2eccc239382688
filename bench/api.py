"""The HTTP API of a real supervisor: edits, pages, and the timers beside them."""

import json
import secrets
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import harness
import history
import lateness
from report import Figures, Line, Row, none_skipped, show

CLIENTS = 32
RESOURCES = 10_000
SCHEDULES = 100_000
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
        condition = etag and f"If-Match: {etag}\r\n"
        self._socket.sendall(
            f"{method} {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {self._token}\r\n"
            f"Idempotency-Key: {secrets.token_hex(8)}\r\n{condition}"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        status = int(self._answers.readline().split()[1])
        lines = iter(self._answers.readline, b"\r\n")
        headers = dict(line.decode().strip().split(": ", 1) for line in lines)
        answer = self._answers.read(int(headers["content-length"]))
        if status >= 300:
            raise harness.Invalid(answer)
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
            raise harness.Invalid(f"a page of {len(page)}, not {length}")
        return median_ms(lambda number: client.send("GET", path(number)))


def measure_edits(folder: Path) -> dict[str, float]:
    with serving(folder, lateness.probes("function", TIMERS)):
        creates_per_s(folder, range(10))
        few_ms = edit_ms(folder)
        time.sleep(3)  # until the workers are warm
        start_s = time.time()
        rate = creates_per_s(folder, range(10, RESOURCES))
        end_s = time.time()
        many_ms = edit_ms(folder)
        lateness.span(0)
    timers = lateness.ticking(folder, TIMERS, (start_s, end_s))
    return {
        "edit_with_10_ms": few_ms,
        "edit_with_10000_ms": many_ms,
        "creates_per_s": rate,
        "late_p99_during_creates_ms": timers.p99_ms,
        "skipped": timers.skipped,
    }


def measure_pages(folder: Path, schedules: int) -> dict[str, float]:
    names = [f"idle-{number:06}" for number in range(schedules)]
    entries = [{"name": name, "when": "0 0 29 2 *", "command": "true"} for name in names]
    with serving(folder, entries):
        pass
    history.write(folder, names)
    step = (schedules - 200) // SAMPLES
    pages: dict[str, tuple[Callable[[int], str], int]] = {
        "timetable_page_ms": (lambda n: f"/v1/timetable?after={names[n * step]}", 100),
        "history_page_ms": (lambda n: f"/v1/runs?limit=100&before={200 + n * step * 9}", 100),
        "schedule_history_ms": (
            lambda n: f"/v1/runs?schedule={names[n * step]}",
            history.RECORDS_EACH,
        ),
    }
    with serving(folder, entries + lateness.probes("function", TIMERS)):
        time.sleep(3)
        start_s, rounds = time.time(), []
        while time.time() < start_s + 6:
            rounds.append({name: page_ms(folder, *page) for name, page in pages.items()})
        _, end_s = lateness.span(0)
    timers = lateness.ticking(folder, TIMERS, (start_s, end_s))
    medians = {name: statistics.median(round_[name] for round_ in rounds) for name in pages}
    return medians | {"late_p99_during_pages_ms": timers.p99_ms, "skipped": timers.skipped}


def measure() -> Figures:
    with harness.scratch() as small, harness.scratch() as large:
        edits, pages = measure_edits(small), measure_pages(large, SCHEDULES)
    return edits | pages | {"skipped": edits["skipped"] + pages["skipped"]}


LABELS = {
    "edit_with_10_ms": "a durable edit, with 10 resources",
    "edit_with_10000_ms": "a durable edit, with 10,000",
    "creates_per_s": f"durable creates, from {CLIENTS} connections",
    "late_p99_during_creates_ms": "timers during the creates, p99",
    "timetable_page_ms": "a page of the timetable of 100,000",
    "history_page_ms": "a page of a million records",
    "schedule_history_ms": "one schedule's history",
    "late_p99_during_pages_ms": "timers during the pages, p99",
}


def _lines(figures: Figures) -> Iterator[Line]:
    for key, label in LABELS.items():
        yield Line(f"API: {label}", show(figures[key], "ms" if key.endswith("_ms") else "a second"))
    yield none_skipped("API: timers", figures)


ROWS = {"api": Row(measure, _lines)}
