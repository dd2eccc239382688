"""Where log events go: to stdout for `schedsup run`, and to `logging` for the library.

JSON lines are written without structlog, whose import, with that of rich, takes 70 ms.
"""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from schedsup_actors.clock import system_clock
from schedsup_actors.log import DROPPED, Fields, Level, Sink
from schedsup_actors.timing import format_instant

if TYPE_CHECKING:
    from structlog.typing import EventDict, Processor

LogFormat = Literal["json", "text"]

MAX_UNREAD_BYTES = 64 * 1024 * 1024
WRITE_LINES = 256
# At exit, a reader that takes nothing for this long is given up on.
EXIT_PATIENCE_S = 2.0
_SAID_BY_THE_EVENT = ("id", "observed_at", "disposition")


class LogWriter:
    """A structlog logger that never waits: lines that nobody reads are dropped, and counted."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._taken_bytes = 0  # each of these two is written by one thread only
        self._written_bytes = 0
        self._news = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._write_all, name="log", daemon=True)
        self._thread.start()

    @property
    def has_room(self) -> bool:
        return self._taken_bytes - self._written_bytes < MAX_UNREAD_BYTES // 2

    def msg(self, line: bytes) -> None:
        if self._taken_bytes - self._written_bytes > MAX_UNREAD_BYTES:
            self.dropped += 1
            return
        self._taken_bytes += len(line) + 1
        self._lines.append(line)
        if not self._news.is_set():
            self._news.set()

    info = warning = error = msg

    def _write_all(self) -> None:
        while self._lines or not self._closing:
            self._news.wait()
            self._news.clear()
            while self._lines:
                count = min(len(self._lines), WRITE_LINES)
                self._write(b"\n".join([self._lines.popleft() for _ in range(count)]) + b"\n")

    def _write(self, data: bytes) -> None:
        while data:
            try:
                size = os.write(self._descriptor, data)
            except BlockingIOError:
                threading.Event().wait(0.01)
                continue
            except OSError:  # closed, or on a full disk: the jobs matter more than their log
                size = len(data)
            self._written_bytes += size
            data = data[size:]

    def close(self) -> None:
        self._closing = True
        self._news.set()
        written = -1
        while self._thread.is_alive() and written < self._written_bytes:
            written = self._written_bytes
            self._thread.join(EXIT_PATIENCE_S)


def _json_sink(writer: LogWriter) -> Sink:
    def write(level: Level, event: str, fields: Fields) -> None:
        first = {"timestamp": fields["timestamp"], "level": level, "event": event}
        writer.msg(msgspec.json.encode({**first, **fields}))

    return write


def _for_people(_: object, level: str, fields: "EventDict") -> "EventDict":
    if fields.get("session") == fields.get("schedule"):
        fields.pop("session", None)
    if fields["event"] == "stopping" and fields["running"]:
        fields["hint"] = "a second Ctrl-C cancels them"
    # A job's output must not be able to drive the terminal.
    return {"level": level} | {
        key: repr(value)[1:-1] if key == "line" and not value.isprintable() else value
        for key, value in fields.items()
        if key not in _SAID_BY_THE_EVENT
    }


def _text_sink(writer: LogWriter, colours: bool) -> Sink:
    import structlog

    render = structlog.dev.ConsoleRenderer(
        colors=colours,
        sort_keys=False,
        pad_event_to=16,
        exception_formatter=structlog.dev.plain_traceback,  # the default shows locals
    )
    return _sink(writer, [_for_people, lambda *event: render(*event).encode(errors="replace")])


@contextmanager
def stream_sink(descriptor: int, log_format: LogFormat | None) -> Iterator[Sink]:
    is_terminal = os.isatty(descriptor)
    colours = is_terminal and not os.environ.get("NO_COLOR")
    writer = LogWriter(descriptor)
    is_text = log_format == "text" if log_format else is_terminal
    write = _text_sink(writer, colours) if is_text else _json_sink(writer)

    def sink(level: Level, event: str, fields: Fields) -> object:
        if writer.dropped and writer.has_room:
            count, writer.dropped = writer.dropped, 0
            now = format_instant(int(system_clock()))
            write("warning", "log.dropped", {"timestamp": now, "count": count})
        dropped = writer.dropped
        write(level, event, fields)
        return DROPPED if writer.dropped > dropped else None

    try:
        yield sink
    finally:
        writer.close()


def library_sink() -> Sink:
    """The program's structlog setup if it has one; otherwise the logger named `schedsup`."""
    import structlog

    if structlog.is_configured():
        logger = structlog.get_logger("schedsup")
        return lambda level, event, fields: getattr(logger, level)(event, **fields)
    render = structlog.processors.KeyValueRenderer(key_order=["event"])
    return _sink(logging.getLogger("schedsup"), [structlog.stdlib.filter_by_level, render])


def _sink(logger: Any, processors: list["Processor"]) -> Sink:
    import structlog

    wrapper = structlog.make_filtering_bound_logger(logging.INFO)
    bound = structlog.wrap_logger(logger, processors, wrapper_class=wrapper).bind()
    methods = {"info": bound.info, "warning": bound.warning, "error": bound.error}
    return lambda level, event, fields: methods[level](event, **fields)
