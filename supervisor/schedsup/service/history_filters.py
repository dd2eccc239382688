"""Reads and checks the filters of a search of the history."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict, get_args

from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Outcome, RecordFilter
from schedsup_actors.timing import TimingError, format_instant, parse_duration, parse_instant, to_ms

MAX_FILTER_CHARACTERS = 512

Moment = str | datetime | timedelta  # a duration is that long before now


class HistoryFilters(TypedDict, total=False):
    """The keywords of the library's `history`."""

    before: str | None
    state: Outcome | None
    reason: str | None
    session: str | None
    since: Moment | None
    until: Moment | None


def read_filter(
    schedule: str | None,
    state: Outcome | None,
    reason: str | None,
    session: str | None,
    since: str | None,
    until: str | None,
    now_ms: int,
) -> RecordFilter:
    for key, text in {"schedule": schedule, "reason": reason, "session": session}.items():
        if text and not (len(text) <= MAX_FILTER_CHARACTERS and text.isprintable()):
            raise _invalid(key, f"up to {MAX_FILTER_CHARACTERS} printable characters")
    if schedule and "[" in schedule:
        raise _invalid("schedule", "a name, or a glob whose only wildcards are * and ?")
    if state is not None and state not in get_args(Outcome):
        raise _invalid("state", "one of " + ", ".join(get_args(Outcome)))
    since_ms = None if since is None else read_moment("since", since, now_ms)
    until_ms = None if until is None else read_moment("until", until, now_ms)
    return RecordFilter(schedule, state, reason, session, since_ms, until_ms)


def read_moment(key: str, text: str, now_ms: int, timezone: str = "UTC") -> int:
    with suppress(TimingError):
        return max(0, now_ms - parse_duration(text))
    with suppress(TimingError):
        return parse_instant(text, timezone)
    raise _invalid(key, "an instant such as 2027-01-04T09:00:00Z, or a duration such as 2h")


def as_arguments(filters: HistoryFilters) -> dict[str, Any]:
    """For the service, which takes times as text."""
    since, until = as_text(filters.get("since")), as_text(filters.get("until"))
    return {**filters, "since": since, "until": until}


def as_text(moment: Moment | None) -> str | None:
    """A `datetime` with no zone is in the host's, as elsewhere in Python."""
    if isinstance(moment, timedelta):
        moment = datetime.now(UTC) - moment
    return format_instant(to_ms(moment.astimezone(UTC))) if isinstance(moment, datetime) else moment


def _invalid(key: str, wanted: str) -> RequestError:
    return RequestError(f"`{key}` takes {wanted}", code="invalid_query")
