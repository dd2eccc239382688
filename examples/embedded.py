"""The scheduler inside a program. Run it with `python examples/embedded.py`."""

import tempfile
import time

from schedsup import BackgroundScheduler


def refresh(cache: str) -> None:
    print("refreshing", cache)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state, BackgroundScheduler(state_dir=state) as scheduler:
        scheduler.add("refresh", "every 1s", python=refresh, args=["prices"])
        time.sleep(2.5)
        for record in scheduler.history():
            print(record.scheduled_for, record.schedule, record.state)
