"""Reads a request for past occurrences, and finds which they are."""

import hashlib
from collections.abc import Sequence

from msgspec import json

from schedsup.entries.periods import bound
from schedsup.entries.problems import Invalid
from schedsup.service.views import RunRequest
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Past
from schedsup_actors.model.records import Backfill, RecordView
from schedsup_actors.policy import edits
from schedsup_actors.policy.backfills import not_completed, pack_gaps, past_occurrences
from schedsup_actors.policy.planning import series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import Bound, Period, TimingError, format_instant, format_local

_MAX_RECORDS = 100_000  # that `failed` looks through


def read_period(request: RunRequest) -> Period | None:
    """When the occurrences that it asks for are. None if it is for a run now."""
    if request.at is not None and (request.since, request.until) != (None, None):
        raise _invalid("give either at, or since and until")
    if request.at is not None:
        at = _bound("at", request.at)
        return Period(at, at)
    if request.since is not None:
        until = None if request.until is None else _bound("until", request.until)
        return Period(_bound("since", request.since), until)
    for key in ("until", "failed", "dry_run"):
        if getattr(request, key) not in (None, False):
            raise _invalid(f"{key} needs since" + ("" if key == "until" else " or at"))
    return None


def _bound(key: str, text: str) -> Bound:
    try:
        return bound(text)
    except Invalid as fault:
        raise _invalid(f"{key} {fault.message}" + (f": {fault.fix}" if fault.fix else "")) from None


def _invalid(message: str) -> RequestError:
    return RequestError(message, code="invalid_backfill")


def find_instants(
    reader: Reader, name: str, root: Schedule, period: Period, failed: bool, now_ms: int
) -> list[int]:
    """`root` has the timing: it is the schedule itself, unless that is a step."""
    cursor = reader.cursors([root.name]).get(root.name) or edits.first_cursor(root, now_ms)
    instants, zone = series_of(root, cursor), cursor.timezone
    first_ms, last_ms = period.first_ms(zone), period.last_ms(zone)
    if last_ms < first_ms:
        raise _invalid("until is before since")
    if period.end is None:
        last_ms = max(first_ms, now_ms)
    elif not period.end.is_date and last_ms % 1000 == 0:
        last_ms += 999  # an interval's instants have milliseconds, which tables leave out
    if root.period is not None and root.period.calendar is not None:
        try:  # beyond its holiday data, a series would only seem to have nothing
            for end_ms in (max(first_ms, root.period.first_ms(zone)), last_ms):
                root.period.calendar.check_known(min(end_ms, now_ms), zone)
        except TimingError as error:
            raise _invalid(str(error)) from None
    found = past_occurrences(name, instants, zone, first_ms, last_ms, now_ms)
    if not failed:
        return found
    records = [*reader.history(name, _MAX_RECORDS), *reader.open_records(name)]
    wanted, unknown = not_completed(found, records, instants)
    if unknown:
        last = format_local(unknown[-1], zone)
        message = f"the history of {name!r} no longer shows whether {len(unknown):,} of these"
        raise RequestError(
            f"{message} completed: ask for those after {last}, or not only for the failed",
            code="history_expired",
        )
    return wanted


def digest_of(request: RunRequest) -> str:
    """Of what makes two requests for a backfill the same. Empty for a run now."""
    if request.at is None and request.since is None:
        return ""
    asked = json.encode([request.at, request.since, request.until, request.failed])
    return hashlib.sha256(asked).hexdigest()[:16]


def as_past(instants: Sequence[int], request: RunRequest) -> Past:
    backfill = Backfill(0, pack_gaps(instants), digest_of(request), len(instants))
    return Past(instants[0], len(instants), backfill)


def unrecorded(schedule: Schedule, instants: Sequence[int], now_ms: int) -> RecordView:
    """The answer to a dry run, or where `failed` leaves nothing. No record has its empty ID."""
    return RecordView(
        id="",
        schedule=schedule.name,
        session=schedule.session_name,
        scheduled_for=format_instant(instants[0] if instants else now_ms),
        observed_at=format_instant(now_ms),
        source="manual",
        disposition="skipped",
        reason="dry_run" if instants else "none_failed",
        count=len(instants),
        occurrences=tuple(map(format_instant, instants)),
    )
