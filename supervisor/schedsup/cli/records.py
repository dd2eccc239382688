"""Records as a table, with what happened in plain words."""

from collections.abc import Sequence

from schedsup.cli.output import Cell, Column, Styled, print_table
from schedsup.cli.times import local_and_utc, span, viewer_zone
from schedsup_actors.records import RecordView
from schedsup_actors.timing import parse_instant

_NOTABLY_LATE_MS = 1000
_COLUMNS = (
    Column("SCHEDULE"),
    Column("DUE"),
    Column("UTC"),
    Column("RESULT", wraps_at=20),
    Column("TOOK", optional=True),
    Column("COST", optional=True),
    Column("TICKET", optional=True),
    Column("LATE", optional=True),
)
_WORDS = {
    "overlap": "its session was busy",
    "coalesced": "a newer one took its place",
    "missed": "its time was missed",
    "catch_up": "its turn in a catch-up",
    "max_running": "max_running was reached",
    "workers": "every Python worker was busy",
    "removed": "the schedule was removed",
    "disabled": "the schedule was disabled",
    "rescheduled": "the schedule's time was changed",
    "precheck": "its precheck found nothing to do",
    "budget": "its session's budget is spent",
    "session_unavailable": "its session is gone",
    "timeout": "timed out",
    "shutdown": "schedsup was stopped",
}
_STYLES = {
    "completed": "green",
    "running": "cyan",
    "queued": "cyan",
    "skipped": "yellow",
    "rejected": "red",
    "failed": "red",
    "indeterminate": "magenta",
}


def print_records(records: Sequence[RecordView]) -> None:
    zone = viewer_zone()
    print_table(_COLUMNS, [_row(record, zone) for record in records])


def _row(record: RecordView, zone: str) -> tuple[Cell, ...]:
    late_ms = record.late_ms or 0
    return (
        record.schedule,
        *local_and_utc(parse_instant(record.scheduled_for), zone),
        result(record),
        "" if record.duration_ms is None else span(record.duration_ms),
        "" if record.cost_usd is None else f"${record.cost_usd:.2f}",
        Styled(record.ticket or "", "dim"),
        span(late_ms) if late_ms >= _NOTABLY_LATE_MS else "",
    )


def result(record: RecordView) -> Styled:
    outcome = record.state or record.disposition
    times = f" {record.count:,} times" if record.count and record.count > 1 else ""
    notes = (
        _why(record),
        f"{record.denials} denied" if record.denials else "",
        "its conversation was lost" if record.conversation == "restarted" else "",
    )
    why = ", ".join(filter(None, notes))
    return Styled(outcome + times + (f": {why}" if why else ""), _STYLES.get(outcome, ""))


def _why(record: RecordView) -> str:
    if record.state == "indeterminate":
        return "its end was not seen"
    if record.error_code == "exit" and record.exit_code is not None:
        return f"exit code {record.exit_code}"
    if record.state and record.error_code in ("precheck", "verify"):
        return f"its {record.error_code} failed"
    code = (record.error_code if record.state else record.reason) or ""
    return _WORDS.get(code, code.replace("_", " "))
