"""What an application hooks into a worker with: wrappers around runs, and the log of exceptions."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from schedsup_actors.model.wire import Launch

if TYPE_CHECKING:
    import logging

LOGGER = "schedsup.job"
FLUSH_S = 2.0

Wrapper = Callable[[], AbstractContextManager[object]]

wrappers: list[Wrapper] = []


def around_each_run(wrapper: Wrapper) -> None:
    """Have this worker call each later job inside `with wrapper():`. For a `worker_init`."""
    if wrapper not in wrappers:  # a `worker_init` that fails is tried again
        wrappers.append(wrapper)


@contextmanager
def wrapped() -> Iterator[None]:
    with ExitStack() as stack:
        for wrapper in wrappers:
            stack.enter_context(wrapper())
        yield


def log_exception(launch: Launch, error: BaseException) -> None:
    """Pass a job's exception to `logging`. The caller prints it, so console handlers do not."""
    if launch.job.prompt is not None or "logging" not in sys.modules:  # then nothing listens
        return
    import logging

    logger = logging.getLogger(LOGGER)
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())  # or the handler of last resort would print it
    for name in (LOGGER, "schedsup", None):
        for handler in filter(_is_console, logging.getLogger(name).handlers):
            handler.addFilter(_is_from_elsewhere)
    report_exception(launch, error)


def report_exception(launch: Launch, error: BaseException) -> None:
    """To Sentry, if it is loaded, and to every handler of `logging`."""
    import logging

    logger = logging.getLogger(LOGGER)
    extra = {"schedule": launch.schedule, "ticket": launch.ticket}
    # From version 3, Sentry makes no event of a log record. Before that, it drops the duplicate.
    if (sentry := sys.modules.get("sentry_sdk")) is not None:
        with suppress(Exception):
            sentry.capture_exception(error, extras=extra)
    with suppress(Exception):  # a broken handler must not take the worker with it
        logger.error("job %s failed", launch.schedule, exc_info=error, extra=extra)


def _is_console(handler: "logging.Handler") -> bool:
    stream = getattr(handler, "stream", None)
    with suppress(AttributeError, OSError, ValueError):
        return stream is not None and (stream in (sys.stdout, sys.stderr) or stream.fileno() <= 2)
    return False


def _is_from_elsewhere(record: "logging.LogRecord") -> bool:
    return record.name != LOGGER


def flush_reports() -> None:
    """Wait for Sentry's thread to send what it holds: a worker may be killed once a run ends."""
    if (sentry := sys.modules.get("sentry_sdk")) is not None:
        with suppress(Exception):
            sentry.flush(timeout=FLUSH_S)
