"""Keeps a loop going while a call that it has made is blocked.

The loop's own thread makes the call, since to hand each one to another would cost more than most
of them take. A second thread looks on, and takes the loop over if the call does not return soon.
"""

import os
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from schedsup_actors.worker.platform import system

TAKEOVER_S = 0.02
MIN_TAKEOVER_S = 0.002


class TakenOver(Exception):
    """The call has returned, but another thread has the loop now."""


class LoopRunner:
    """Runs a loop on one thread, with a spare thread ready to take it over."""

    def __init__(self, loop: Callable[[], None]) -> None:
        self._loop = loop
        self._lock = threading.Lock()
        self._watching = threading.Lock()  # one spare thread at a time looks on
        self._busy = threading.Event()
        self._call: object = None
        self._spare = 0
        self._blocked = 0

    def run(self) -> NoReturn:
        """Run the loop, and exit the process when it ends."""
        self._add_spare()
        self._serve()

    def call(self, function: Callable[[], None]) -> None:
        if not self._spare:
            self._add_spare()
        with self._lock:
            call = self._call = object()
            if not self._busy.is_set():
                self._busy.set()
        function()
        with self._lock:
            if self._call is not call:
                self._blocked -= 1
                self._spare += 1
                raise TakenOver
            self._call = None

    def _add_spare(self) -> None:
        with self._lock, suppress(RuntimeError):  # at the limit on processes
            threading.Thread(target=self._serve, args=[True], name="takeover", daemon=True).start()
            self._spare += 1

    def _serve(self, is_spare: bool = False) -> NoReturn:
        """No thread ends by itself: that would signal a child that asked for PR_SET_PDEATHSIG."""
        while True:
            if is_spare:
                self._wait_for_block()
            try:
                self._loop()
            except TakenOver:
                is_spare = True
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            else:
                os._exit(0)

    def _wait_for_block(self) -> None:
        # Or each child that exits during a spawn would wake this thread.
        with system.deaf_to_exits(), self._watching:
            while self._busy.wait():
                call = self._call
                # Where one call is blocked, many may follow, and their waits would add up.
                time.sleep(max(MIN_TAKEOVER_S, TAKEOVER_S / (1 + self._blocked)))
                with self._lock:
                    if self._call is None:
                        self._busy.clear()
                    elif self._call is call:
                        self._call = None
                        self._blocked += 1
                        self._spare -= 1
                        return
