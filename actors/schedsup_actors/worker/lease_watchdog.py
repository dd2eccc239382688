"""Lease watchdog: it ends a replica's runs before its lease expires and others take over.

Each line on stdin is a new deadline, on the monotonic clock. It is a process of its own, so that
it acts even when the supervisor is frozen or killed. What runs that have ended left detached is
spared, if the file of running tickets can be read.
"""

import json
import os
import select
import signal
import sys
import time
from pathlib import Path

assert sys.platform != "win32"


def wait_for_deadline(deadline_s: float) -> None:
    while select.select([0], [], [], max(0.0, deadline_s - time.monotonic()))[0]:
        if not (lines := os.read(0, 1 << 16).split()):
            return
        deadline_s = float(lines[-1])


def running_tickets(path: Path, engine: str) -> list[str] | None:
    """None if the file is missing, half written or another engine's."""
    try:
        return list(json.loads(path.read_bytes())[engine])
    except (OSError, ValueError, KeyError):
        return None


if __name__ == "__main__":
    engine, grace_s, first_deadline_s = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # it must outlast a drain
        signal.signal(number, signal.SIG_IGN)
    wait_for_deadline(first_deadline_s)

    from schedsup_actors.system.processes import ProcessSet, end_all

    tickets = running_tickets(Path(sys.argv[4]), engine)  # nothing is launched from here on

    def runs() -> list[ProcessSet]:
        return [ProcessSet(runs_of=engine)] if tickets is None else list(map(ProcessSet, tickets))

    end_all([ProcessSet(workers_of=engine), *runs()], grace_s)
    end_all(runs(), 0)  # whatever a dying worker still started
