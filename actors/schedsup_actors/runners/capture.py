"""Where a run's output goes: to its file, and, unless it had a prompt, to the log as lines."""

import codecs
import time

from schedsup_actors.store.output import OutputWriter
from schedsup_actors.wire import Launch, Output, Setup, Stream

READ_BYTES = 16 * 1024
MAX_LINE_CHARACTERS = 16 * 1024
# The most that one worker passes on. A job that prints faster waits, as on any slow pipe.
LINES_PER_S = 50_000
LOGGED_BYTES_PER_S = 20_000_000
BYTES_PER_S = 200_000_000
BURST_S = 0.2

_Decoder = codecs.getincrementaldecoder("utf-8")


class Throttle:
    def __init__(self) -> None:
        self._paid_until_s = 0.0

    def charge(self, size: int, output: list[Output]) -> None:
        cost_s = size / BYTES_PER_S
        if output:
            cost_s = size / LOGGED_BYTES_PER_S + len(output[0].lines) / LINES_PER_S
        self._paid_until_s = max(self._paid_until_s, time.monotonic() - BURST_S) + cost_s

    @property
    def pause_s(self) -> float:
        return max(0.0, self._paid_until_s - time.monotonic())


class _Lines:
    def __init__(self) -> None:
        self._decoder = _Decoder("replace")
        self._partial = ""

    def feed(self, data: bytes, *, final: bool = False) -> list[str]:
        text = self._partial + self._decoder.decode(data, final)
        *lines, self._partial = text.replace("\r\n", "\n").split("\n")
        if self._partial and (final or len(self._partial) >= MAX_LINE_CHARACTERS):
            lines.append(self._partial)
            self._partial = ""
        return lines


class Capture:
    def __init__(self, launch: Launch, setup: Setup) -> None:
        self.file = OutputWriter(setup.output_dir, launch.ticket, setup.output_bytes)
        self._id = launch.id
        self._logged = launch.job.prompt is None
        self._streams: dict[Stream, _Lines] = {}

    def feed(self, stream: Stream, data: bytes) -> list[Output]:
        self.file.write(data)
        if not self._logged:
            return []
        if stream not in self._streams:
            self._streams[stream] = _Lines()
        lines = self._streams[stream].feed(data)
        return [Output(self._id, stream, lines)] if lines else []

    def close(self) -> list[Output]:
        self.file.close()
        rests = ((name, lines.feed(b"", final=True)) for name, lines in self._streams.items())
        return [Output(self._id, name, lines) for name, lines in rests if lines]
