"""What became of an occurrence, in plain words."""

from contextlib import suppress
from signal import Signals

from schedsup_actors.model.records import RecordView

_WORDS = {
    "overlap": "its session was busy",
    "upstream": "because of its upstreams",
    "backlog": "too many of its occurrences were waiting",
    "coalesced": "a newer one took its place",
    "missed": "its time was missed",
    "catch_up": "its turn in a catch-up",
    "backfill": "its turn in a backfill",
    "max_running": "max_running was reached",
    "concurrency": "its session's concurrency was reached",
    "workers": "every Python worker was busy",
    "removed": "the schedule was removed",
    "disabled": "the schedule was disabled",
    "rescheduled": "the schedule's time was changed",
    "precheck": "its precheck or input found nothing to do",
    "input_too_large": "its input was too large",
    "budget": "its session's budget is spent",
    "session_unavailable": "its session is gone",
    "clock": "the clock has already shown that time",
    "rate_limited": "its provider's rate limit was reached",
    "auth_failed": "its agent is not logged in",
    "timeout": "timed out",
    "shutdown": "schedsup was stopped",
}


def outcome_in_words(record: RecordView) -> str:
    outcome: str = record.state or record.disposition
    if record.retry_at is not None:
        outcome = f"waiting to retry at {record.retry_at}"
    times = f" {record.count:,} times" if record.count and record.count > 1 else ""
    why = notes_in_words(record)
    return outcome + times + (f": {why}" if why else "")


def notes_in_words(record: RecordView) -> str:
    """Why it ended so, and what else is worth knowing. Empty for a plain success."""
    notes = (
        _why(record),
        f"not retried, as {_WORDS.get(record.reason)}" if record.state and record.reason else "",
        f"{record.denials} denied" if record.denials else "",
        f"branch {record.branch}" if record.branch else "",
        "its conversation was lost" if record.conversation == "restarted" else "",
        "a notification failed" * any(d.fate != "delivered" for d in record.deliveries),
    )
    return ", ".join(filter(None, notes))


def _why(record: RecordView) -> str:
    if record.state == "indeterminate":
        return "its end was not seen"
    if record.error_code == "exit" and record.exit_code is not None:
        return f"exit code {record.exit_code}"
    if record.error_code == "signal" and record.exit_code is not None:
        with suppress(ValueError):
            return f"killed by {Signals(-record.exit_code).name}"
        return f"killed by signal {-record.exit_code}"
    if record.state and record.error_code in ("precheck", "input", "verify"):
        return f"its {record.error_code} failed"
    if record.state and record.error_code == "budget":
        return "stopped at max_usd or daily_usd"
    code = (record.error_code if record.state else record.reason) or ""
    return _WORDS.get(code, code.replace("_", " "))
