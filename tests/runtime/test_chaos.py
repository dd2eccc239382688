"""Kill processes at random, then compare the journal with what the jobs themselves wrote."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from audit import audit, write_jobs
from live import every_second


def entries():
    for lane, beats in (("left", 2), ("right", 6), (None, 0), (None, 15)):
        keys = {"session": lane} if lane else {}
        yield every_second(f"command{beats}", command=["sh", "job.sh", str(beats)], **keys)
        yield every_second(f"python{beats}", python="jobs:work", args=[beats], **keys)


def wreak_havoc(live, cycles, seed):
    write_jobs(live)
    supervisor = live.run(*entries(), sessions={"left": {}, "right": {}})
    chance = random.Random(seed)
    for _ in range(cycles):
        time.sleep(chance.uniform(0, 1.5))
        victims, share = chance.choice(["supervisor", "workers", "both"]), chance.choice([0.5, 1])
        workers = [] if victims == "supervisor" else supervisor.workers()
        for worker in workers[: round(share * len(workers))]:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        if victims != "workers":
            supervisor.kill()
            supervisor = live.start()
    supervisor.expect("run.finished", state="completed")
    supervisor.stop()
    records = live.history()
    audit(live, records, [entry["name"] for entry in entries()])
    return Counter(record.get("state", record["disposition"]) for record in records)


def test_no_run_is_repeated_lost_or_overlapped_whatever_is_killed(live):
    outcomes = wreak_havoc(live, cycles=8, seed=1)
    assert outcomes["completed"]
    assert outcomes["indeterminate"]
