"""What the server and the client agree on: envelopes, ETags, pages, and errors as statuses."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from schedsup.contract import fields
from schedsup.contract.resource import Resource
from schedsup.service.costs import ScheduleCost
from schedsup.service.entries import Conditions, EntryView
from schedsup.service.sessions import SessionUsage
from schedsup.service.views import RecordView, ScheduleView, SelfScheduleView, SessionView
from schedsup_actors.model.errors import (
    Outage,
    RequestError,
    SchedsupError,
    StoreError,
    Unavailable,
)

T = TypeVar("T")

API_VERSION: Literal["1.0"] = "1.0"
KEY_PATTERN = "^[!-~]([ -~]{0,510}[!-~])?$"
# An ETag holds only the ID and the revision, which a resource that is created again repeats.
CREATED_AT = "If-Created-At"

MAX_BODY_BYTES = 512 * 1024  # the longest prompt fits with every character escaped
MAX_BATCH_BYTES = 4 * 1024 * 1024  # 4 KiB for each entry of a full batch

# Any other RequestError is a 400.
STATUSES = {
    "unauthorized": 401,
    "route_not_found": 404,
    "run_not_found": 404,
    "schedule_not_found": 404,
    "session_not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "idempotency_conflict": 409,
    "run_ended": 409,
    "schedule_disabled": 409,
    "schedule_exists": 409,
    "schedule_identity_conflict": 409,
    "schedule_read_only": 409,
    "revision_conflict": 412,
    "body_too_large": 413,
    "schedule_too_large": 413,
    "schedule_capacity": 429,
    "self_schedule_limit": 429,
    "stopping": 503,
}
_PRECONDITION_FAILED = "schedule_precondition_failed"  # the wire's word for `revision_conflict`


class Problem(Struct, frozen=True):
    code: str
    message: str
    retryable: bool


class Envelope(Struct, frozen=True, rename="camel"):
    api_version: Literal["1.0"]
    request_id: str
    host_instance_id: str
    ok: bool


class Success(Envelope, Generic[T], frozen=True):
    data: T


class Failure(Envelope, frozen=True):
    error: Problem


class Resources(Struct, frozen=True):
    schedules: list[Resource]


class Timetable(Struct, frozen=True):
    schedules: list[ScheduleView]


class Entries(Struct, frozen=True):
    entries: list[EntryView]


class Runs(Struct, frozen=True):
    runs: list[RecordView]


class Costs(Struct, frozen=True):
    schedules: list[ScheduleCost]


class Sessions(Struct, frozen=True):
    sessions: list[SessionView]


class SessionUsages(Struct, frozen=True):
    sessions: list[SessionUsage]


class SelfScheduleList(Struct, frozen=True):
    schedules: list[SelfScheduleView]


class Deleted(Struct, frozen=True):
    deleted: bool


class Done(Struct, frozen=True):
    done: bool


def etag(schedule_id: str, revision: int) -> str:
    return f'"{urlsafe_b64encode(schedule_id.encode()).decode().rstrip("=")}:{revision}"'


def revision_in(if_match: str, schedule_id: str) -> int | None:
    """None unless it is exactly an ETag of this schedule."""
    found = re.search(r':([0-9]{1,18})"$', if_match)
    return int(found[1]) if found and if_match == etag(schedule_id, int(found[1])) else None


def created_at_in(headers: Mapping[str, str]) -> str | None:
    given = headers.get(CREATED_AT)
    return None if given is None else fields.instant(given, CREATED_AT)


def conditions_in(headers: Mapping[str, str]) -> Conditions | None:
    """What is not a strong ETag matches nothing."""
    if_match, if_none_match = headers.get("if-match"), headers.get("if-none-match")
    if if_none_match not in (None, "*"):
        raise RequestError("If-None-Match: an edit takes only *", code="invalid_header")
    if if_match is None:
        return Conditions(if_absent=True) if if_none_match else None
    tags = [tag.strip() for tag in if_match.split(",")]
    return Conditions(tuple(t for t in tags if re.fullmatch(r'"\w+"|\*', t)), bool(if_none_match))


def headers_of(conditions: Conditions) -> dict[str, str]:
    headers = {"if-none-match": "*"} if conditions.if_absent else {}
    if conditions.etags is not None:
        headers["if-match"] = ", ".join(conditions.etags)
    return headers


def check_key(key: str) -> str:
    if not re.fullmatch(KEY_PATTERN, key):
        raise RequestError(
            "an edit needs an Idempotency-Key of 1 to 512 printable ASCII characters",
            code="invalid_idempotency_key",
        )
    return key


def to_wire(error: SchedsupError) -> tuple[int, Problem]:
    if isinstance(error, RequestError):
        status = STATUSES.get(error.code, 400)
    else:
        status = 503 if isinstance(error, Unavailable | StoreError) else 500
    retryable = status in (408, 429, 503) and not isinstance(error, StoreError)
    code = _PRECONDITION_FAILED if error.code == "revision_conflict" else error.code
    # Its reason names the database's host, and some routes need no bearer. The log has it.
    message = "the database cannot be reached" if isinstance(error, Outage) else str(error)
    return status, Problem(code, message, retryable)


def from_wire(status: int, problem: Problem) -> SchedsupError:
    code = "revision_conflict" if problem.code == _PRECONDITION_FAILED else problem.code
    if status < 500 or code in STATUSES:
        return RequestError(problem.message, code=code)
    if status == 503:
        return (Unavailable if problem.retryable else StoreError)(problem.message, code=code)
    return SchedsupError(problem.message, code=code)
