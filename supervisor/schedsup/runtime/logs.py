"""Where log events go: to stdout for `schedsup run`, and to `logging` for the library.

JSON lines are written without structlog, whose import, with that of rich, takes 70 ms.
"""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from schedsup_actors.clock import system_clock
from schedsup_actors.log import DROPPED, Fields, Level, Sink
from schedsup_actors.timing import format_instant

Render = Callable[[Level, str, Fields], bytes]

MAX_UNREAD_BYTES = 64 * 1024 * 1024
WRITE_LINES = 256
# At exit, a reader that takes nothing for this long is given up on.
EXIT_PATIENCE_S = 2.0
_SAID_BY_THE_EVENT = ("id", "observed_at", "disposition")


class LogWriter:
    """Writes lines and never waits: those that nobody reads are dropped, and counted."""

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


def _render_json(level: Level, event: str, fields: Fields) -> bytes:
    first = {"timestamp": fields["timestamp"], "level": level, "event": event}
    return msgspec.json.encode({**first, **fields})


def _text_renderer(colours: bool) -> Render:
    import structlog

    console = structlog.dev.ConsoleRenderer(colors=colours, sort_keys=False, pad_event_to=16)

    def render(level: Level, event: str, fields: Fields) -> bytes:
        shown = {key: _escaped(v) for key, v in fields.items() if key not in _SAID_BY_THE_EVENT}
        if shown.get("session") == shown.get("schedule"):
            shown.pop("session", None)
        line = console(None, level, {"level": level, "event": event, **shown})
        return line.encode(errors="replace")

    return render


def _escaped(value: object) -> object:
    """Users' text must not be able to drive the terminal."""
    return repr(value)[1:-1] if isinstance(value, str) and not value.isprintable() else value


# The formats that have every field. Each is given whether it may use colours.
RENDERERS: dict[str, Callable[[bool], Render]] = {
    "json": lambda _: _render_json,
    "text": _text_renderer,
}


@contextmanager
def stream_sink(descriptor: int, render: Render) -> Iterator[Sink]:
    writer = LogWriter(descriptor)

    def sink(level: Level, event: str, fields: Fields) -> object:
        if writer.dropped and writer.has_room:
            count, writer.dropped = writer.dropped, 0
            now = format_instant(int(system_clock()))
            writer.msg(render("warning", "log.dropped", {"timestamp": now, "count": count}))
        dropped = writer.dropped
        writer.msg(render(level, event, fields))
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
    bound = structlog.wrap_logger(
        logging.getLogger("schedsup"),
        [structlog.stdlib.filter_by_level, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    ).bind()
    methods = {"info": bound.info, "warning": bound.warning, "error": bound.error}
    return lambda level, event, fields: methods[level](event, **fields)
