"""Errors, sorted by whose fault they are. Skipped and failed runs are data, not errors."""

from collections.abc import Iterator
from contextlib import contextmanager


class SchedsupError(Exception):
    """An operation failed. `code` is stable, for programs; the message is for people."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class RequestError(SchedsupError):
    """The caller asked for something that cannot be done. Nothing has changed."""


class StoreError(SchedsupError):
    """The environment's fault: the state cannot be read or written."""

    code = "store_failed"


class Unavailable(SchedsupError):
    """The engine stopped or restarted before it answered. The request may have taken effect."""

    code = "unavailable"


class Outage(Unavailable):
    """The shared database does not answer just now. What was asked may have been committed."""

    code = "database_unreachable"


class CutOff(SchedsupError):
    """A replica has not renewed its run lease in time, so its runs must end."""

    code = "cut_off"

    def __init__(self) -> None:
        super().__init__("this replica's run lease has run out, and its runs are ended")


class ActorCrashed(SchedsupError):
    """Our bug: an actor raised. The cause is chained."""

    code = "actor_crashed"

    def __init__(self, actor: str) -> None:
        super().__init__(f"the {actor} actor crashed")
        self.actor = actor


def unknown_schedule(name: str, *causes: str) -> RequestError:
    message = "; ".join([f"there is no schedule named {name!r}", *causes])
    return RequestError(message, code="schedule_not_found")


@contextmanager
def one_error() -> Iterator[None]:
    """A nursery wraps even a single error in a group, which callers should not have to expect."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
