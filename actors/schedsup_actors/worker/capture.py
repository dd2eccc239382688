"""Capturing a run's output: to its file, and, unless it had a prompt, to the log as lines."""

import codecs
import math
import time
from collections import defaultdict
from collections.abc import Sized
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedsup_actors.model.wire import Finished, Launch, Output, Report, Setup, Stream
from schedsup_actors.store.output import OutputWriter, has_room
from schedsup_actors.store.short_output import SHORT_BYTES, SharedFiles

if TYPE_CHECKING:
    from schedsup_actors.worker.platform import system

# All that a pipe holds, so that no read of the other pipe comes between its parts.
READ_BYTES = 64 * 1024
MAX_LINE_CHARACTERS = 16 * 1024
# The most that is passed on of one run. A job that prints faster waits, as on any slow pipe.
LINES_PER_S = 50_000
LOGGED_BYTES_PER_S = 20_000_000
BYTES_PER_S = 200_000_000
BURST_S = 0.2
# Divided among the runs that are throttled: for how long each may keep the full rate to itself.
FLOOD_S = 10.0
# For how long, and for how much, one stream waits for the end of the other's line.
MAX_WAIT_S = 2.0
MAX_WAITING_BYTES = 1024 * 1024
_STDIO_BUFFER_BYTES = 4096


class Throttle:
    """The rate limit of one run. Lasting floods share one rate, so that the log keeps up."""

    def __init__(self, throttled: Sized = ()) -> None:
        self._throttled = throttled  # the worker's other runs that are waiting for theirs
        self._paid_until_s = 0.0
        self._flooded_s = 0.0

    def charge(self, size: int, output: list[Output]) -> None:
        cost_s = size / BYTES_PER_S
        if output:
            cost_s = size / LOGGED_BYTES_PER_S + len(output[0].lines) / LINES_PER_S
        now_s, floods = time.monotonic(), len(self._throttled) + 1
        idle_s = max(0.0, now_s - BURST_S - self._paid_until_s)
        self._flooded_s = max(0.0, self._flooded_s - idle_s) + cost_s
        if self._flooded_s > FLOOD_S / floods:
            cost_s *= floods
        self._paid_until_s += idle_s + cost_s

    @property
    def pause_s(self) -> float:
        return max(0.0, self._paid_until_s - time.monotonic())


class _Lines:
    """Decodes a stream, and splits it into lines of bounded length."""

    def __init__(self) -> None:
        self._undecoded = b""  # the start of a character
        self._partial = ""

    def close(self) -> list[str]:
        return self.feed(b"", final=True) if self._partial or self._undecoded else []

    def feed(self, data: bytes, *, final: bool = False) -> list[str]:
        data = self._undecoded + data
        text, used = codecs.utf_8_decode(data, "replace", final)
        text, self._undecoded = self._partial + text, data[used:]
        lines = text.replace("\r\n", "\n").split("\n")
        if len(text) > MAX_LINE_CHARACTERS and max(map(len, lines)) > MAX_LINE_CHARACTERS:
            lines = [
                line[start : start + MAX_LINE_CHARACTERS]
                for line in lines
                for start in range(0, len(line) or 1, MAX_LINE_CHARACTERS)
            ]
        self._partial = lines.pop() if not (final and lines[-1]) else ""
        return lines


class _Merger:
    """Writes two streams to one file, and neither into the middle of a line of the other."""

    def __init__(self, file: OutputWriter) -> None:
        self.due_s = math.inf
        self._file = file
        self._unended: Stream | None = None  # the file ends in the middle of a line of this one
        self._waiting = bytearray()  # of the other
        self._cut_off: dict[Stream, bytes] = {}

    def feed(self, stream: Stream, data: bytes) -> None:
        data = self._cut_off.pop(stream, b"") + data
        # A full buffer is flushed in mid-line, and the rest of that line may be long in coming.
        if len(data) >= _STDIO_BUFFER_BYTES and (end := data.rfind(b"\n") + 1):
            data, self._cut_off[stream] = data[:end], data[end:]
        self._add(stream, data)

    def _add(self, stream: Stream, data: bytes) -> None:
        if self._waiting and stream == self._unended and (end := data.find(b"\n") + 1):
            self._file.write(data[:end])
            self._write_waiting()
            data = data[end:]
        if not data:
            return
        if self._unended in (None, stream):
            self._write(stream, data)
        else:
            self._waiting += data
            self.due_s = min(self.due_s, time.monotonic() + MAX_WAIT_S)
            if len(self._waiting) > MAX_WAITING_BYTES:
                self.flush()

    def _write(self, stream: Stream, data: bytes) -> None:
        self._file.write(data)
        self._unended = None if data.endswith(b"\n") else stream

    def _write_waiting(self) -> None:
        self._write("stdout" if self._unended == "stderr" else "stderr", bytes(self._waiting))
        self._waiting.clear()
        self.due_s = math.inf

    def flush(self) -> None:
        if self._waiting:
            self._file.write(b"\n")
            self._write_waiting()

    def close(self) -> None:
        for stream, data in self._cut_off.items():
            self._add(stream, data)
        self.flush()
        self._file.close()


class Capture:
    """The output of one run."""

    def __init__(self, launch: Launch, setup: Setup, throttle: Throttle | None = None) -> None:
        self.throttle = throttle or Throttle()  # it is charged for all that is fed
        self.file = OutputWriter(
            setup.output_dir, launch.ticket, setup.output_bytes, launch.is_first
        )
        self._merger = _Merger(self.file)
        self._id = launch.id
        self._logged = launch.job.prompt is None
        self._streams: defaultdict[Stream, _Lines] = defaultdict(_Lines)

    def feed(self, stream: Stream, data: bytes) -> list[Output]:
        self._merger.feed(stream, data)
        lines = self._streams[stream].feed(data) if self._logged else []
        output = [Output(self._id, stream, lines)] if lines else []
        self.throttle.charge(len(data), output)
        return output

    def keep(self, stream: Stream, data: bytes) -> None:
        """To the file alone."""
        self._merger.feed(stream, data)

    def flush_overdue(self) -> float | None:
        """Keep what has waited too long for the end of a line. Returns when to call again."""
        if (wait_s := self._merger.due_s - time.monotonic()) <= 0:
            self._merger.flush()
        return wait_s if 0 < wait_s < math.inf else None

    def close(self) -> list[Output]:
        self._merger.close()
        streams = self._streams.items()
        return [Output(self._id, name, rest) for name, lines in streams if (rest := lines.close())]

    def with_sizes(self, finished: Finished) -> Finished:
        """The report, with how much was kept and lost. Call it after `close`."""
        return replace(
            finished,
            kept_bytes=finished.kept_bytes + self.file.kept_bytes,
            lost_bytes=finished.lost_bytes + self.file.lost_bytes,
        )


class WholeCapture:
    """Captures output that comes in one piece as its run ends. If short, it needs no `Capture`."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._files = SharedFiles(setup.output_dir, has_room)
        self._short_bytes = min(setup.output_bytes, SHORT_BYTES)

    def keep(self, launch: Launch, stream: Stream, data: bytes, finished: Finished) -> list[Report]:
        """Returns the run's last reports."""
        is_short = 0 < len(data) <= self._short_bytes and launch.job.prompt is None
        if is_short and launch.is_first and (size := self._files.append(launch.ticket, 0, data)):
            text = data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n")
            return [Output(launch.id, stream, text.split("\n")), replace(finished, kept_bytes=size)]
        capture = Capture(launch, self._setup)
        return [*capture.feed(stream, data), *capture.close(), capture.with_sizes(finished)]


class ReadOrder:
    """Has a run's two pipes read in the order in which they were written to.

    epoll and kqueue list pipes in the order in which they became readable, so it is enough to empty
    each in turn. But a pipe that has been listed keeps its place until a poll finds it empty. So
    the pipe that was read last is kept ahead of the other: what it still has is likely older.
    """

    def __init__(self, selector: "system.Selector") -> None:
        self.last: int | None = None
        self._selector = selector

    def note(self, pipe: int) -> None:
        """Call it for each pipe that the selector lists. `last` must be registered, or None."""
        if self.last is not None and self.last != pipe:
            key = self._selector.unregister(self.last)
            self._selector.register(self.last, key.events, key.data)
        self.last = pipe
