"""Many `url` runs that are due at once. Each is late by as much as its request's arrival."""

import math
import time
from functools import partial

import harness
import lateness
from burst import SETTLE_S
from lateness import TooSoon, with_lead
from peers import Peer
from report import Figures, Row, ahead
from stored import receiver

PEER = "APScheduler with aiohttp"
# aiohttp's limit on connections: its default, and a lower one. Without one it takes twice as long.
PEERS = [Peer(("apscheduler_aiohttp", limit), ("apscheduler", "uvloop")) for limit in ("100", "25")]


def _p99_ms(peer: Peer | None, count: int, lead_s: float) -> float:
    due_s = math.ceil(time.time() + lead_s)
    when = time.strftime("at %Y-%m-%dT%H:%M:%SZ", time.gmtime(due_s))
    with receiver(0) as (stamps, url), harness.scratch() as folder:
        jobs = [{"name": f"call-{n}", "url": url, "when": when} for n in range(count)]
        harness.write_config(folder, jobs)
        theirs = [job | {"every_s": 3600, "due_s": due_s} for job in jobs]
        with peer.run(folder, theirs) if peer else harness.supervisor(folder):
            if time.time() > due_s - SETTLE_S:
                raise TooSoon(peer)
            harness.wait_for_stamps(stamps, count)
        return lateness.p99_ms(stamps, {number: [due_s] for number in range(count)})


def burst(count: int) -> Figures:
    def p99_ms(peer: Peer | None) -> float:
        return with_lead(partial(_p99_ms, peer, count), 3)

    return {"schedsup": p99_ms(None)} | (
        {PEER: min(map(p99_ms, PEERS))} if PEERS[0].installed else {}
    )


def _row(count: int) -> Row:
    work = f"{count:,} `url` runs due at once, p99"
    return Row(partial(burst, count), lambda figures: [ahead(work, figures, [PEER], "ms", 2)])


ROWS = {f"urls-{count // 1000}k": _row(count) for count in (1_000, 5_000)}
