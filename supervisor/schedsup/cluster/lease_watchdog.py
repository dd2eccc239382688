"""Starts and feeds the watchdog process, which ends a replica's runs if its lease lapses."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio

from schedsup_actors.model.errors import CutOff, StoreError
from schedsup_actors.system.files import private_opener
from schedsup_actors.system.threads import in_thread


class LeaseWatchdog:
    def __init__(self, run_lease_ms: int, kill_after_ms: int, tickets_file: Path) -> None:
        self._tickets_file = tickets_file
        lease_s = run_lease_ms / 1000
        self._grace_s = min(kill_after_ms / 1000, lease_s / 4)
        self._life_s = lease_s - self._grace_s - lease_s / 10  # the last tenth is for the kill
        self._deadline_s = float("inf")
        self._watchdog: subprocess.Popen[bytes] | None = None

    def renew(self, engine: str, asked_s: float) -> None:
        """`asked_s` is the monotonic time just before the database was asked."""
        self.check()
        self._deadline_s = asked_s + self._life_s
        if self._watchdog is None or self._watchdog.poll() is not None:
            self._watchdog = self._start(engine)
        assert self._watchdog.stdin is not None
        with suppress(OSError):
            os.write(self._watchdog.stdin.fileno(), f"{self._deadline_s}\n".encode())

    def _start(self, engine: str) -> subprocess.Popen[bytes]:
        module = "schedsup_actors.worker.lease_watchdog"
        argv = [sys.executable, "-P", "-m", module, engine, self._grace_s, self._deadline_s]
        watchdog = subprocess.Popen(
            list(map(str, [*argv, self._tickets_file])),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert watchdog.stdin is not None
        os.set_blocking(watchdog.stdin.fileno(), False)
        return watchdog

    def note_running(self, engine: str, tickets: Collection[str]) -> None:
        """Before any is launched. With no list, the watchdog ends what any run has started."""
        try:
            self._tickets_file.unlink(missing_ok=True)
        except OSError as error:  # an old list would let a new run escape
            raise StoreError(f"cannot replace {self._tickets_file}: {error.strerror}") from None
        with suppress(OSError), open(self._tickets_file, "w", opener=private_opener) as file:
            file.write(json.dumps({engine: list(tickets)}))

    def check(self) -> None:
        if time.monotonic() >= self._deadline_s:
            raise CutOff

    async def watch(self) -> None:
        while True:
            self.check()
            await trio.sleep(min(1.0, max(0.0, self._deadline_s - time.monotonic())))

    async def stop(self, *, runs_are_left: bool) -> None:
        """Returns once none of the engine's runs has a process."""
        if (watchdog := self._watchdog) is not None and watchdog.stdin is not None:
            if not runs_are_left:
                watchdog.kill()
            watchdog.stdin.close()
            await in_thread(watchdog.wait)
