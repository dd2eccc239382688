"""The log actor. Events are stamped when they happen, and rendered when there is time."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
import trio

from schedsup_actors.channels import BurstTracker, Wakeup
from schedsup_actors.model.messages import Event
from schedsup_actors.model.records import Record, view
from schedsup_actors.policy.counters import Counters
from schedsup_actors.timing import format_instant

Level = Literal["info", "warning", "error"]
Fields = dict[str, Any]
Sink = Callable[[Level, str, Fields], object]
Line = tuple[Level, str, Fields]

DROPPED = object()  # what a sink returns for a line that it had no room for

SLICE = 100
COUNTED_IN_A_SLICE = 2000
MAX_WAITING_LINES = 1_000_000
MAX_WAITING_CHARACTERS = 64_000_000
MAX_DEFERRAL_S = 5.0


class Log:
    def __init__(self, sink: Sink, wall: Callable[[], float]) -> None:
        self.bursts = BurstTracker()
        self.counters = Counters()
        self.dropped = 0
        self.on_events: Callable[[list[Event]], None] = lambda _: None
        self._sink = sink
        self._wall = wall
        # Each entry: when it came, its lines, how many they are, their characters of output.
        self._waiting: deque[tuple[float, Iterator[Line], int, int]] = deque()
        self._lines = 0
        self._characters = 0
        self._arrived = Wakeup()

    def info(self, event: str, **fields: object) -> None:
        self._emit("info", event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._emit("warning", event, fields)

    def error(self, event: str, **fields: object) -> None:
        self._emit("error", event, fields)

    def _emit(self, level: Level, event: str, fields: Fields) -> None:
        if event == "actor.restarted":
            self.counters.restarts[fields["actor"]] += 1
        self._push(iter([(level, event, {"timestamp": self._timestamp(), **fields})]), 1, 0)

    def extend(self, events: list[Event]) -> None:
        self.counters.defer(events)
        self.on_events(events)
        outputs = [output.lines for _, _, output in events if output is not None]
        lines = len(events) - len(outputs) + sum(map(len, outputs))
        characters = sum(sum(map(len, output)) for output in outputs)
        self._push(_render(self._timestamp(), events), lines, characters)

    def _timestamp(self) -> str:
        return format_instant(int(self._wall()))

    def _push(self, rendered: Iterator[Line], lines: int, characters: int) -> None:
        if self._is_fuller_than(1.0):
            self.dropped += lines
            self.counters.lines_dropped += lines
            # Or the counters would keep their output in memory.
            self.counters.count_deferred(COUNTED_IN_A_SLICE)
            return
        self._waiting.append((trio.current_time(), rendered, lines, characters))
        self._lines += lines
        self._characters += characters
        self._arrived.set()

    def _is_fuller_than(self, share: float) -> bool:
        return (
            self._lines > share * MAX_WAITING_LINES
            or self._characters > share * MAX_WAITING_CHARACTERS
        )

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        try:
            while True:
                if not self._waiting:
                    await self._arrived.wait()
                    continue
                await trio.sleep(self._deferral_s())
                if not self._deferral_s():
                    self._write_slice()
        finally:
            while self._waiting:
                self._write_slice()

    def _deferral_s(self) -> float:
        overdue = trio.current_time() - self._waiting[0][0] > MAX_DEFERRAL_S
        return 0.0 if overdue or self._is_fuller_than(0.5) else self.bursts.remaining_s

    def _write_slice(self) -> None:
        self.counters.count_deferred(COUNTED_IN_A_SLICE)
        for _ in range(SLICE):
            if (line := next(self._waiting[0][1], None)) is not None:
                if self._sink(*line) is DROPPED:
                    self.counters.lines_dropped += 1
                continue
            _, _, lines, characters = self._waiting.popleft()
            self._lines -= lines
            self._characters -= characters
            if not self._waiting:
                break
        if self.dropped and not self._is_fuller_than(0.5):
            dropped, self.dropped = self.dropped, 0
            self.warning("log.dropped", count=dropped)


def _render(timestamp: str, events: list[Event]) -> Iterator[Line]:
    for event, record, output in events:
        if output is None:
            fields = msgspec.to_builtins(view(record))
            fields["timestamp"] = timestamp
            yield "warning" if event == "run.slow" else _level(record), event, fields
            continue
        shared = {
            "timestamp": timestamp,
            "schedule": record.schedule,
            "session": record.session,
            "ticket": record.ticket,
            "stream": output.stream,
        }
        for line in output.lines:
            yield "info", event, {**shared, "line": line}


def _level(record: Record) -> Level:
    if record.disposition == "rejected" or record.state in ("failed", "indeterminate"):
        return "error"
    return "warning" if record.disposition == "skipped" and record.reason != "precheck" else "info"
