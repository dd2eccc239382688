"""Retries: whether a run gets another attempt, and the waits until then.

Between attempts a run is only its record, with a `RetryWait`. That goes to the front of its lane's
queue, so it is stored, restored, handed over, cancelled and dropped as all that waits is.
"""

import heapq
import math
from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import RETRY_DELAYS_MS, Rules, Schedule
from schedsup_actors.model.records import Record, RetryWait, orphaned
from schedsup_actors.model.wire import AUTH_FAILED, Finished
from schedsup_actors.policy.limits import Limit, Limiter
from schedsup_actors.policy.turn import TurnBuilder

SHORT_WAIT_S = 60.0  # a tick stays for an attempt that is due before the next tick

_GONE = "http_410"
_CLOCK_STEP_MS = 5000


def is_retried(rules: Rules, result: Finished) -> bool:
    """Given attempts to spare. What is `indeterminate` may have done its work."""
    if result.state == "completed" or result.error_code in ("cancelled", _GONE, AUTH_FAILED):
        return False
    is_cut_off = result.state == "indeterminate" or result.error_code == "shutdown"
    return ("indeterminate" if is_cut_off else "failure") in rules.retry_on


def is_overtaken(admitted: Schedule, current: Schedule) -> bool:
    """Whether its timing has been edited since a run was admitted."""
    return not (admitted.after and current.after) and any(
        getattr(admitted, field) != getattr(current, field)
        for field in ("when", "timezone", "dst", "period", "edited_ms")
    )


def delay_ms(delays_ms: tuple[int, ...], attempts: int) -> int:
    return delays_ms[min(attempts, len(delays_ms)) - 1]


def backoff_s(attempts: int) -> float:
    return delay_ms(RETRY_DELAYS_MS, attempts) / 1000


def waiting(ended: Record, plan: RetryWait, now_ms: int) -> Record:
    """The record of a run that is to be tried again, given the end of its latest attempt."""
    assert ended.state in ("failed", "indeterminate")
    return replace(
        ended,
        state="running",
        attempts=ended.attempts or 1,
        pid=None,
        pid_ms=None,
        retry=replace(plan, due_ms=now_ms + plan.wait_ms, outcome=ended.state),
        if_lost=None,
        waited_ms=ended.waited_ms + plan.wait_ms,
    )


def after_loss(run: Record, now_ms: int) -> Record:
    """What becomes of a run whose supervisor is gone: it ends, or waits for another attempt."""
    if (plan := run.if_lost) is None:
        return orphaned(run)
    return waiting(orphaned(run), plan, now_ms)


class _Wait(Struct, gc=False):
    lane: Limit
    due_s: float  # on the monotonic clock
    due_ms: int  # on the wall clock


class RetryWaits:
    """Holds the lane of each run that waits, and no other slot, until its attempt is due."""

    def __init__(self, turn: TurnBuilder, limiter: Limiter) -> None:
        self._turn = turn
        self._limiter = limiter
        self._waits: dict[int, _Wait] = {}
        self._timers: list[tuple[float, int]] = []  # a heap; some are of waits that have ended
        self._wall_offset_ms = math.inf

    @property
    def alarm_s(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def begin(self, lane: str, record_id: int, retry: RetryWait) -> None:
        # No longer than it was to be, even if the clock has gone back.
        left_ms = min(max(0, retry.due_ms - self._turn.now_ms), retry.wait_ms)
        due_s = self._turn.monotonic_s + left_ms / 1000
        self._hold(lane, record_id, due_s, retry.due_ms)
        heapq.heappush(self._timers, (due_s, record_id))

    def hold_lane(self, record_id: int, retry: RetryWait) -> None:
        """With no timer, for a run whose schedule has yet to be loaded."""
        self._hold(retry.lane, record_id, math.inf, retry.due_ms)

    def _hold(self, lane: str, record_id: int, due_s: float, due_ms: int) -> None:
        self.end(record_id)
        wait = self._waits[record_id] = _Wait(self._limiter.lane(lane), due_s, due_ms)
        self._limiter.take((wait.lane,))

    def end(self, record_id: int) -> None:
        if (wait := self._waits.pop(record_id, None)) is not None:
            self._limiter.give_back((wait.lane,))

    def end_due(self) -> None:
        self._follow_wall_clock()
        while self.alarm_s <= self._turn.monotonic_s:
            due_s, record_id = heapq.heappop(self._timers)
            if record_id in self._waits and self._waits[record_id].due_s == due_s:
                self.end(record_id)

    def _follow_wall_clock(self) -> None:
        """The monotonic clock stands still while a machine sleeps, but that time counts."""
        offset_ms = self._turn.now_ms - self._turn.monotonic_s * 1000
        if offset_ms > self._wall_offset_ms + _CLOCK_STEP_MS:
            timed = {n: wait for n, wait in self._waits.items() if wait.due_s < math.inf}
            for wait in timed.values():
                wait.due_s = min(wait.due_s, (wait.due_ms - offset_ms) / 1000)
            self._timers = sorted((wait.due_s, n) for n, wait in timed.items())
        self._wall_offset_ms = offset_ms

    def any_short(self, lanes: Container[str] | None) -> bool:
        """In these lanes, or else in any."""
        soon_s = self._turn.monotonic_s + SHORT_WAIT_S
        return self.alarm_s < soon_s and any(
            wait.due_s < soon_s and (lanes is None or wait.lane.key in lanes)
            for wait in self._waits.values()
        )
