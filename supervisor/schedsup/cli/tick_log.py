"""A tick's log, in plain sentences, and the rotation of its `--log` file."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from schedsup.cli.output import local_and_utc, now_ms, printable, span, viewer_zone
from schedsup.cli.plain_log import event_in_words
from schedsup.cli.tables import result
from schedsup.service.views import RecordView
from schedsup_actors.log import Fields, Level
from schedsup_actors.system.files import make_private_folder, private_opener
from schedsup_actors.timing import format_instant, parse_instant

NOTHING_DUE = "Nothing was due."
MAX_LOG_BYTES = 1024 * 1024

_DECISIONS = ("run.finished", "trigger.queued", "trigger.skipped", "trigger.rejected")


class TickLog:
    """A log sink for people. What jobs print is left to `schedsup logs`."""

    def __init__(self, write: Callable[[bytes], None], log: Path | None, *, collect: bool) -> None:
        self.decided = False
        self.records: dict[str, RecordView] = {}
        self._write = write
        self._log = log
        self._collect = collect

    def __call__(self, level: Level, event: str, fields: Fields) -> None:
        if event in _DECISIONS:
            self.decided = True
            record = msgspec.convert(fields, RecordView)
            if self._collect:
                self.records[record.id] = record
            else:
                took = "" if record.duration_ms is None else f" in {span(record.duration_ms)}"
                self.say(_line(record, result(record).text + took))
        elif level != "info" or (event == "stopping" and fields["running"]):
            words = event_in_words(event, fields, viewer_zone())
            self.say(f"{fields['schedule']}: {words}" if "schedule" in fields else words)

    def say(self, text: str) -> None:
        if self._log is not None:
            text = f"{format_instant(now_ms())} {text}"
            if os.fstat(1).st_size > MAX_LOG_BYTES:  # a tick can last as long as its runs
                with suppress(OSError):
                    divert_output(self._log)
        self._write(printable(text).encode())


def would(record: RecordView) -> str:
    starts = record.disposition == "admitted"
    return _line(record, "would run" if starts else f"would be {result(record).text}")


def _line(record: RecordView, outcome: str) -> str:
    due = local_and_utc(parse_instant(record.scheduled_for), viewer_zone())[0]
    return f"{record.schedule}, due {due}: {outcome}"


def divert_output(path: Path) -> None:
    """Send stdout and stderr to the end of a file. A full one becomes `<name>.1`."""
    make_private_folder(path.absolute().parent)
    with suppress(OSError):  # it is not there yet, or another tick has just moved it
        if path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_name(path.name + ".1"))
    descriptor = private_opener(str(path), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
