"""Records as a table, with what happened in plain words."""

from collections.abc import Sequence

from schedsup.cli.output import Cell, Column, Styled, print_table
from schedsup.cli.times import local_and_utc, span, viewer_zone
from schedsup.service.outcomes import outcome_in_words
from schedsup_actors.model.records import RecordView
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
    return Styled(outcome_in_words(record), _STYLES.get(record.state or record.disposition, ""))
