"""A run's states, from admission to its end."""

from enum import IntEnum, auto

from schedsup_actors.model.jobs import EndState

FIRST_BACKOFF_S = 1.0
MAX_BACKOFF_S = 300.0


class Phase(IntEnum):
    ACTIVE = auto()  # a worker has it
    TIMED_OUT = auto()  # its processes are being ended; it may be tried again
    CANCELLED = auto()  # its processes are being ended, for good
    BACKOFF = auto()  # between two attempts, holding its session
    ENDED = auto()


class Cause(IntEnum):
    ALARM = auto()  # its timeout, or its backoff, is over
    CANCEL = auto()
    STOP = auto()
    RETRYABLE = auto()  # the attempt failed, and another is allowed
    FINISHED = auto()


TRANSITIONS: dict[tuple[Phase, Cause], Phase] = {
    (Phase.ACTIVE, Cause.ALARM): Phase.TIMED_OUT,
    (Phase.ACTIVE, Cause.CANCEL): Phase.CANCELLED,
    (Phase.ACTIVE, Cause.RETRYABLE): Phase.BACKOFF,
    (Phase.ACTIVE, Cause.FINISHED): Phase.ENDED,
    (Phase.TIMED_OUT, Cause.CANCEL): Phase.CANCELLED,
    (Phase.TIMED_OUT, Cause.RETRYABLE): Phase.BACKOFF,
    (Phase.TIMED_OUT, Cause.FINISHED): Phase.ENDED,
    (Phase.CANCELLED, Cause.RETRYABLE): Phase.ENDED,
    (Phase.CANCELLED, Cause.FINISHED): Phase.ENDED,
    (Phase.BACKOFF, Cause.ALARM): Phase.ACTIVE,
    (Phase.BACKOFF, Cause.CANCEL): Phase.ENDED,
    (Phase.BACKOFF, Cause.STOP): Phase.ENDED,
}


def may_retry(state: EndState, attempts: int, retries: int, stopping: bool) -> bool:
    """Never after `indeterminate`: the attempt may have done its work."""
    return state == "failed" and attempts <= retries and not stopping


def backoff_s(attempts: int) -> float:
    return min(FIRST_BACKOFF_S * 2.0 ** min(attempts - 1, 32), MAX_BACKOFF_S)
