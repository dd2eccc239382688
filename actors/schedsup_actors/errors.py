"""Errors, sorted by whose fault they are. Skipped and failed runs are data, not errors."""


class SchedsupError(Exception):
    """An operation failed. `code` is stable, for programs; the message is for people."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class RequestError(SchedsupError):
    """The caller asked for something that cannot be done. Nothing has changed."""


class StoreError(SchedsupError):
    """The world's fault: the state cannot be read or written."""

    code = "store_failed"


class Unavailable(SchedsupError):
    """The engine stopped or restarted before it answered. The request may have taken effect."""

    code = "unavailable"


class ActorCrashed(SchedsupError):
    """Our bug: an actor raised. The cause is chained."""

    code = "actor_crashed"

    def __init__(self, actor: str) -> None:
        super().__init__(f"the {actor} actor crashed")
        self.actor = actor


def unknown_schedule(name: str) -> RequestError:
    return RequestError(f"there is no schedule named {name!r}", code="schedule_not_found")
