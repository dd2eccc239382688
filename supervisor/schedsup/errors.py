"""The errors of the public API."""

from collections.abc import Iterator
from contextlib import contextmanager

from schedsup_actors.errors import RequestError, SchedsupError, StoreError, Unavailable

__all__ = ["RequestError", "SchedsupError", "StoreError", "Unavailable", "one_error"]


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
