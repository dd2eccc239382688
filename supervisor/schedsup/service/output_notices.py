"""Why some or all of a run's output is missing, in words."""

from schedsup_actors.model.records import Record

CLEANED_UP = (
    "Its output has been cleaned up since, to keep within `output_total` and `history_age`."
)
NONE_IS_KEPT = "No output is kept, as `output_per_run` is 0."
_NOT_KNOWN = "No output is kept. Either it printed nothing, or its output has been cleaned up."


def missing_output(record: Record, dropped: int, end: int) -> str | None:
    """`dropped` bytes of those asked for are gone, and `end` is the offset after what is kept."""
    notices = []
    if dropped:
        notices.append(
            f"{dropped:,} earlier bytes were dropped: only the last `output_per_run` is kept."
        )
    if record.lost_bytes:
        notices.append(
            f"{record.lost_bytes:,} bytes could not be written: the disk was full or failing."
        )
    elif not end and record.ticket and not record.is_open and record.has_output is not False:
        notices.append(CLEANED_UP if record.has_output else _NOT_KNOWN)
    return " ".join(notices) or None
