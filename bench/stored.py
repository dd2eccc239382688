"""Stored entries: a million of them, creates, a burst of calls, and replicas."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import urlopen
from zoneinfo import ZoneInfo

import psutil

import api
import harness
import lateness
import peers
import replicas
from api import CLIENTS, TIMERS, Client
from harness import Entry, Invalid
from report import Figures, Line, Row, listing, none_skipped, show, under

MILLION = 1_000_000
BATCH = 1000
SINGLES = 20_000
CALLS = 20_000
CONCURRENCY = 50
CALL_S = 0.01  # that the receiver takes
DAY_S = 86_400
HEAD = '[sessions.many]\npython = "stamp:ignore"\nper_schedule = true\n'
LISTEN = ("--listen", "127.0.0.1:0")
PEERS = {
    "APScheduler on SQLite": peers.Peer(("apscheduler_creates",), ("apscheduler", "sqlalchemy")),
    "DBOS on SQLite": peers.Peer(("dbos_creates",), ("dbos",)),
}


def _at(seconds: float) -> str:
    return f"at {datetime.fromtimestamp(int(seconds), UTC):%FT%T}Z"


def _entry(chance: random.Random) -> Entry:
    """Half are one-shots and half monthly crons, and none is due within the hour."""
    due_s = time.time() + chance.uniform(3600, 27 * DAY_S)
    keys = {"when": _at(time.time() + chance.uniform(3600, 30 * DAY_S))}
    if chance.random() < 0.5:
        zone = chance.choice(harness.ZONES)
        due = datetime.fromtimestamp(due_s, ZoneInfo(zone))
        keys = {"when": f"{due.minute} {due.hour} {due.day} * *", "timezone": zone}
    customer = chance.getrandbits(48)
    name = f"{chance.choice(('trial-end', 'report', 'remind'))}:{customer:012x}"
    return {"name": name, "session": "many", "payload": {"customer": customer}, **keys}


def _batches(count: int) -> list[str]:
    chance = random.Random(count)
    sizes = [min(BATCH, count - done) for done in range(0, count, BATCH)]
    return [json.dumps({"put": [_entry(chance) for _ in range(size)]}) for size in sizes]


def _per_s(folder: Path, requests: list[tuple[str, str, str]], clients: int) -> float:
    def send(share: list[tuple[str, str, str]]) -> None:
        with closing(Client(folder)) as client:
            for request in share:
                client.send(*request)

    start_s = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, (requests[first::clients] for first in range(clients))))
    return len(requests) / (time.perf_counter() - start_s)


def _put(folder: Path, batches: list[str]) -> float:
    """Entries a second, from two connections."""
    return BATCH * _per_s(folder, [("POST", "/v1/entries", batch) for batch in batches], 2)


def _command_ms(folder: Path, *arguments: str) -> float:
    times_ms = []
    for _ in range(7):
        start_s = time.perf_counter()
        argv = [sys.executable, "-m", "schedsup", *arguments]
        subprocess.run(argv, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        times_ms.append((time.perf_counter() - start_s) * 1000)
    return statistics.median(times_ms)


def _reads(folder: Path, size: str) -> Figures:
    """After `kill -9`. The config has no entries of its own."""
    harness.write_config(folder, [], HEAD)
    with harness.supervisor(folder, *LISTEN) as supervisor:
        time.sleep(1.5)
        figures = {"ready_s": supervisor.ready_s, "pss_mb": supervisor.pss_mb()}
        figures["page_ms"] = api.page_ms(folder, lambda _: "/v1/entries?prefix=re&limit=50", 50)
        figures["status_ms"] = _command_ms(folder, "status")
    figures["tick_ms"] = _command_ms(folder, "tick")
    return {f"{key} {size}": value for key, value in figures.items()}


def peer_creates(names: Iterable[str]) -> Figures:
    figures = {}
    for name in names:
        if (peer := PEERS[name]).installed:
            with harness.scratch() as folder, peer.run(folder, []):
                figures[name] = float((folder / "rate").read_text())
    return figures


def _million() -> Figures:
    chance, batches = random.Random(0), _batches(MILLION - SINGLES)
    entries = [_entry(chance) for _ in range(SINGLES)]
    singles = [("PUT", f"/v1/entries/{e['name']}", json.dumps(e)) for e in entries]
    with harness.scratch() as small, harness.scratch() as large:
        harness.write_config(small, [], HEAD)
        with harness.supervisor(small, *LISTEN) as supervisor:
            _put(small, _batches(100))
            supervisor.process.kill()
        harness.write_config(large, lateness.probes("function", TIMERS), HEAD)
        with harness.supervisor(large, *LISTEN) as supervisor:
            time.sleep(3)  # until the workers are warm
            start_s = time.time()
            figures = {"batch_per_s": _put(large, batches)}
            end_s = time.time()
            figures["single_per_s"] = _per_s(large, singles, CLIENTS)
            lateness.span(0)
            supervisor.process.kill()
        timers = lateness.ticking(large, TIMERS, (start_s, end_s))
        figures |= {"late_ms": timers.p99_ms, "skipped": timers.skipped}
        return figures | _reads(small, "few") | _reads(large, "many") | peer_creates(PEERS)


def _million_lines(figures: Figures) -> Iterator[Line]:
    work = f"{MILLION:,} stored entries"
    yield under(f"{work}: `ready` after `kill -9`", figures["ready_s many"], 1, "s")
    yield under(f"{work}: PSS", figures["pss_mb many"], 150, "MB")
    reads = {"tick": "`tick`, none due", "status": "`status`", "page": "a page, by prefix"}
    for key, label in reads.items():
        few, many = figures[f"{key}_ms few"], figures[f"{key}_ms many"]
        shown = f"{show(many, 'ms')} ({show(few, 'ms')} with 100)"
        yield Line(f"{work}: {label}", shown, "", "within twice", many <= 2 * few)
    others = listing(figures, PEERS, "a second")
    creates = {
        "batch": (f"in batches of {BATCH:,}", 20_000),
        "single": (f"one at a time, from {CLIENTS} connections", 2000),
    }
    for key, (label, least) in creates.items():
        rate, target = figures[f"{key}_per_s"], f"{least:,} a second"
        yield Line(
            f"Durable creates, {label}", show(rate, "a second"), others, target, rate >= least
        )
    yield under("Timers during the batches, p99", figures["late_ms"], 50, "ms")
    yield none_skipped("Timers during the batches", figures)


@contextmanager
def receiver(wait_s: float) -> Iterator[tuple[Path, str]]:
    """The folder of its stamps, and its URL."""
    argv = (sys.executable, str(harness.BENCH / "receiver.py"), str(wait_s))
    with harness.scratch() as folder, harness.process(folder, *argv):
        yield folder, f"http://127.0.0.1:{(folder / 'log').read_text().split()[0]}/"


def _calls_by(start: Callable[[Path, str, int], object], lead_s: int) -> Figures:
    with receiver(CALL_S) as (stamps, url), harness.scratch() as folder, ExitStack() as stack:
        due_s = int(time.time()) + lead_s
        stack.enter_context(start(folder, url, due_s))
        if time.time() > due_s - 1:
            raise Invalid("the calls were not all stored in time")
        harness.wait_for_stamps(stamps, CALLS)
        time.sleep(2)  # for any that is made twice
        found = harness.stamps(stamps)
        with urlopen(url) as answer:
            most = int(answer.read())
    wrong = sum(len(found[number]) != 1 for number in range(CALLS))
    return {"seconds": max(map(max, found.values())) - due_s, "most": most, "skipped": wrong}


@contextmanager
def _our_calls(folder: Path, url: str, due_s: int) -> Iterator[None]:
    head = f'[sessions.many]\nurl = "{url}"\nper_schedule = true\nconcurrency = {CONCURRENCY}\n'
    harness.write_config(folder, [], head)
    entries = [{"name": f"call-{n}", "when": _at(due_s), "session": "many"} for n in range(CALLS)]
    with harness.supervisor(folder, *LISTEN):
        _put(folder, [json.dumps({"put": entries[n : n + BATCH]}) for n in range(0, CALLS, BATCH)])
        yield


def _calls() -> Figures:
    figures = _calls_by(_our_calls, 12)
    peer = peers.Peer(("apscheduler_calls", str(CONCURRENCY)), ("apscheduler", "sqlalchemy"))

    def start(folder: Path, url: str, due_s: int) -> object:
        return peer.run(folder, [{"url": url, "due_s": due_s, "count": CALLS}])

    if peer.installed:
        figures["APScheduler on SQLite"] = _calls_by(start, 25)["seconds"]
    return figures


def _call_lines(figures: Figures) -> Iterator[Line]:
    work = f"{CALLS:,} stored calls due at once, `concurrency = {CONCURRENCY}`"
    others = listing(figures, ["APScheduler on SQLite"], "s")
    yield under(f"{work}: the last", figures["seconds"], 15, "s", others)
    most, target = figures["most"], f"at most {CONCURRENCY}"
    yield Line(f"{work}: at a time", f"{most:.0f}", "", target, most <= CONCURRENCY)
    yield none_skipped(work, figures)


def _on_replicas() -> Figures:
    probes = [
        {"name": f"job-{number}", "when": "every 2s", "session": "probes", "payload": number}
        for number in range(replicas.PROBES)
    ]
    head = HEAD + '[sessions.probes]\npython = "stamp:stamp_payload"\nper_schedule = true\n'
    with replicas.databases() as create, ExitStack() as stack:
        url = create()
        folders, running = replicas.start_three(stack, [], replicas.head(url) + head, *LISTEN)
        figures = {"batch_per_s": _put(folders[0], _batches(MILLION))}
        [(size,)] = replicas.ask(url, "SELECT pg_total_relation_size('schedsup.definitions')")
        _put(folders[0], [json.dumps({"put": probes})])
        harness.wait_for_stamps(folders[-1], replicas.PROBES // 2)
        figures |= {"pss_mb": max(r.pss_mb() for r in running), "entry_bytes": size / MILLION}
        own = (psutil.Process(r.process.pid).memory_full_info().pss for r in running)
        figures["own_mb"] = max(own) / 1e6
        return figures | {"seconds": replicas.failover_s(folders, running[-1])}


def _replica_lines(figures: Figures) -> Iterator[Line]:
    work = f"{MILLION:,} stored entries on three replicas"
    yield under(f"{work}: PSS of the largest supervisor", figures["own_mb"], 200, "MB")
    workers = f"with the workers for its share of {replicas.PROBES} new functions"
    yield under(f"{work}: the same {workers}", figures["pss_mb"], 200, "MB")
    yield under(f"{work}: a killed one's share has run elsewhere", figures["seconds"], 10, "s")
    yield Line(f"{work}: creates, in batches", show(figures["batch_per_s"], "a second"))
    yield Line("In PostgreSQL: a stored entry, with its indexes", show(figures["entry_bytes"], "B"))


ROWS = {
    "stored": Row(_million, _million_lines),
    "stored-calls": Row(_calls, _call_lines),
    "stored-replicas": Row(_on_replicas, _replica_lines),
}
