"""Async jobs that wait a second, all due at once, with `run_in = "shared"`."""

import math
import time
from collections.abc import Iterator
from functools import partial

import harness
import lateness
from burst import SETTLE_S, _best
from harness import Entry
from lateness import TooSoon, with_lead
from peers import Peer
from report import Figures, Line, Row, ahead, under

PEERS = {"APScheduler on asyncio": (Peer(("apscheduler_on_asyncio",), ("apscheduler",)),)}
MAX_MB = 150


def _job(number: int) -> Entry:
    return harness.job("function", number) | {"python": "stamp_async:stamp_and_wait"}


def _ours(count: int, lead_s: float) -> Figures:
    keys = {"when": f"every {math.ceil(lead_s)}s", "first_run": "next", "run_in": "shared"}
    with harness.scratch() as folder:
        entries = [_job(number) | keys for number in range(count)]
        harness.write_config(folder, entries, f"[limits]\nmax_running = {count}\n")
        with harness.supervisor(folder) as running:
            ready_s = time.time()
            harness.wait_for_stamps(folder, count)
            pss_mb = running.pss_mb()  # while they wait
        instants = {ms for each in lateness.instants_ms(folder).values() for ms in each}
        if len(instants) > 1 or min(instants) / 1000 < ready_s + SETTLE_S:
            raise TooSoon(f"{len(instants)} instants, the first at {min(instants)}")
        due_s = {number: [min(instants) / 1000] for number in range(count)}
        return {"schedsup": lateness.p99_ms(folder, due_s), "pss_mb": pss_mb}


def _measure(count: int) -> Figures:
    def theirs(number: int, due_s: int) -> Entry:
        return _job(number) | {"every_s": 3600, "due_s": due_s}

    return with_lead(partial(_ours, count), 4 + count // 5000) | _best(PEERS, theirs, count)


def _lines(count: int, figures: Figures) -> Iterator[Line]:
    work = f"{count:,} async jobs that wait 1 s, on a shared worker"
    yield ahead(f"{work}, p99", figures, PEERS, "ms", 2)
    yield under(f"{work}, memory", figures["pss_mb"], MAX_MB, "MB")


ROWS = {
    f"async-{count // 1000}k": Row(partial(_measure, count), partial(_lines, count))
    for count in (1_000, 10_000)
}
