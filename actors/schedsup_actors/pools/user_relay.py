"""Validates the reports, and keeps the output, of a Python worker that has a `user`.

That worker cannot reach the state, so its output is kept here. It also shares its process with the
job, so it is believed only on what its own run printed and how that ended.
"""

import time

import trio

from schedsup_actors.model.jobs import EndState
from schedsup_actors.model.wire import (
    ABORTED,
    Finished,
    Imported,
    Launch,
    Printed,
    Ready,
    Report,
    Setup,
    Started,
)
from schedsup_actors.pools.worker_process import ProtocolError
from schedsup_actors.system.threads import in_thread_or_here
from schedsup_actors.system.users import UNKNOWN_USER, USER_NOT_PERMITTED
from schedsup_actors.worker.capture import Capture
from schedsup_actors.worker.link import ms_since, now_ms

_ERROR_CODES = frozenset((None, "exit", "exception", "import_failed", "worker_init_failed")).union(
    (ABORTED, "not_async", "cwd_not_found", "spawn_failed", UNKNOWN_USER, USER_NOT_PERMITTED)
)


class UserRelay:
    def __init__(self, setup: Setup, pid: int) -> None:
        self._setup = setup
        self._pid = pid
        self._pid_ms = now_ms()
        self._capture: Capture | None = None  # of the run that has started
        self._started_s = 0.0

    async def validate(self, reports: list[Report], launch: Launch | None) -> list[Report]:
        """The reports to believe instead, of a worker given this run. Raises ProtocolError."""
        await trio.sleep(self._capture.throttle.pause_s if self._capture else 0)
        return await in_thread_or_here(self._validate, reports, launch)

    def _validate(self, reports: list[Report], launch: Launch | None) -> list[Report]:
        valid: list[Report] = []
        for report in reports:
            if isinstance(report, Ready):
                valid.append(report)
            elif launch is None or isinstance(report, Imported) or report.id != launch.id:
                raise ProtocolError
            elif isinstance(report, Started) and self._capture is None:
                self._capture, self._started_s = Capture(launch, self._setup), time.monotonic()
                valid.append(Started(launch.id, now_ms(), self._pid, self._pid_ms))
            elif isinstance(report, Printed) and self._capture is not None:
                valid += self._capture.feed(report.stream, report.data)
                self._capture.flush_overdue()
            elif isinstance(report, Finished) and self._capture is not None:
                valid += self._finish(report, self._capture)
                launch = None
            else:
                raise ProtocolError
        return valid

    def _finish(self, told: Finished, capture: Capture) -> list[Report]:
        if told.error_code not in _ERROR_CODES or abs(told.exit_code or 0) >= 2**31:
            raise ProtocolError
        state: EndState = "failed" if told.error_code else "completed"
        output, took_ms = self.close(), ms_since(self._started_s)
        ended = Finished(told.id, state, told.error_code, told.exit_code, took_ms, spent=told.spent)
        return [*output, capture.with_sizes(ended)]

    def close_file(self) -> None:
        """Until the run prints again."""
        if self._capture is not None:
            self._capture.file.close()

    def close(self) -> list[Report]:
        capture, self._capture = self._capture, None
        return [] if capture is None else [*capture.close()]
