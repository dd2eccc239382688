"""Why some or all of a run's output is missing, in words."""

from schedsup_actors.model.records import Record

CLEANED_UP = (
    "Its output has been cleaned up since, to keep within `output_total` and `history_age`."
)
NONE_IS_KEPT = "No output is kept, as `output_per_run` is 0."
_NOT_KNOWN = "No output is kept. Either it printed nothing, or its output has been cleaned up."


def missing_output(record: Record, end: int) -> str | None:
    """`end` is the offset after what is kept. What its limit has dropped is not counted here."""
    if record.lost_bytes:
        return f"{record.lost_bytes:,} bytes could not be written: the disk was full or failing."
    if end or not record.ticket or record.is_open or record.has_output is False:
        return None
    return CLEANED_UP if record.has_output else _NOT_KNOWN
