"""Why a schedule needs attention, in plain words."""

from collections.abc import Iterable, Mapping

from schedsup.service.outcomes import outcome_in_words
from schedsup.service.views import Attention
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor, Record, view
from schedsup_actors.policy import attention
from schedsup_actors.store import Reader
from schedsup_actors.timing import format_duration, format_instant


def read_evidence(reader: Reader, cursors: Iterable[Cursor]) -> dict[int, Record]:
    """By ID: each one's latest record, and those that it needs attention for."""
    ids = {n for c in cursors for n in (c.last_id, c.missed_id, c.failing and c.failure_id) if n}
    return {record.id: record for record in reader.records(ids)}


def explain(
    cursor: Cursor, schedule: Schedule | None, evidence: Mapping[int, Record], now_ms: int
) -> Attention | None:
    cursor = attention.with_latest(cursor, evidence.get(cursor.last_id))
    if (cause := attention.cause_of(cursor, schedule, now_ms)) is None:
        return None
    ids = {"paused": cursor.failure_id, "failed": cursor.failure_id, "missed": cursor.missed_id}
    record = evidence.get(ids.get(cause, 0))  # the sweep may have taken it
    shown = view(record) if record else None
    words = shown and outcome_in_words(shown)
    match cause:
        case "paused":
            words = f"{words or 'failed'}; paused by failures"
        case "failed":
            words = words or "its latest run failed"
        case "missed":
            words = words or "an occurrence was missed"
        case "clock":
            words = f"held back until {format_instant(cursor.floor_ms)}, which the clock has shown"
        case "holidays":
            fault = schedule and attention.holidays_fault(schedule, cursor, now_ms)
            words = f"no next run: {fault or 'its holiday data had run out'}"
        case "stale":
            words = _stale_words(cursor, schedule)
    return Attention(cursor.name, cause, words, shown)


def _stale_words(cursor: Cursor, schedule: Schedule | None) -> str:
    if schedule and schedule.alerts and (within_ms := schedule.alerts.expect_within_ms):
        return f"stale: no run has completed within {format_duration(within_ms)}"
    return f"stale: no run has completed since {format_instant(cursor.reported_stale_ms)}"
