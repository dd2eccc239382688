"""A replica's dead man's switch: it ends an engine's runs before others take them for ended.

Each line on stdin is a new deadline, on the monotonic clock. It is a process of its own, so that
it acts even when the supervisor is frozen or killed.
"""

import os
import select
import signal
import sys
import time

assert sys.platform != "win32"


def wait_for_silence(deadline_s: float) -> None:
    while select.select([0], [], [], max(0.0, deadline_s - time.monotonic()))[0]:
        if not (lines := os.read(0, 1 << 16).split()):
            return
        deadline_s = float(lines[-1])


if __name__ == "__main__":
    engine, grace_s, first_deadline_s = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # it must outlast a drain
        signal.signal(number, signal.SIG_IGN)
    wait_for_silence(first_deadline_s)

    from schedsup_actors.system.processes import Victim, end_all

    end_all([Victim(workers_of=engine), Victim(runs_of=engine)], grace_s)
    end_all([Victim(runs_of=engine)], 0)  # whatever a dying worker still started
