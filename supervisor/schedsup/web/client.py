"""The service, over HTTP."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio

from schedsup.contract.resource import Edit, Resource, ResourceStatus
from schedsup.contract.validation import check_id
from schedsup.service.board_views import Board, BoardQuery, Timeline, TimelineQuery
from schedsup.service.health import Health, judge
from schedsup.service.protocol import Control
from schedsup.service.views import (
    Limitation,
    OutputChunk,
    RecordView,
    ScheduleView,
    SelfScheduleRequest,
    SelfScheduleView,
    SessionView,
    StatusView,
)
from schedsup.state.project import Project
from schedsup.web import wire
from schedsup.web.tokens import clean_token
from schedsup.web.transports import Exchange, by_socket, by_url, unanswered
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable

T = TypeVar("T")

ANSWER_S = 120.0
HEALTH_S = 8.0  # longer than the supervisor gives its probe

_JSON = {"content-type": "application/json"}
_EDITS = {
    "create": ("POST", ""),
    "update": ("PUT", ""),
    "delete": ("DELETE", ""),
    "enable": ("POST", "/enable"),
    "disable": ("POST", "/disable"),
}


@asynccontextmanager
async def over_socket(project: Project, token: str) -> AsyncIterator["HttpService"]:
    yield HttpService(partial(by_socket, project), token)


@asynccontextmanager
async def over_url(url: str, token: str) -> AsyncIterator["HttpService"]:
    async with by_url(url) as exchange:
        yield HttpService(exchange, token)


class HttpService:
    def __init__(self, exchange: Exchange, token: str) -> None:
        self._exchange = exchange
        self._headers = _bearer(token) if token else {}

    async def _call(
        self,
        kind: type[T],
        method: str,
        target: str,
        headers: dict[str, str] | None = None,
        body: bytes = b"",
    ) -> T:
        headers = self._headers | (headers or {})
        with trio.move_on_after(ANSWER_S):
            return _unwrap(kind, *await self._exchange(method, target, headers, body))
        raise unanswered()

    async def _get(self, kind: type[T], path: str, **query: str | int | None) -> T:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{path}?{urlencode(given, errors='replace')}" if given else path
        return await self._call(kind, "GET", target)

    async def status(self) -> StatusView:
        return await self._get(StatusView, "/v1/status")

    async def health(self) -> Health:
        try:
            with trio.fail_after(HEALTH_S):
                status, body = await self._exchange("GET", "/healthz", {}, b"")
            return msgspec.json.decode(body, type=Health)
        except trio.TooSlowError:
            return judge("absent", f"the supervisor did not answer within {HEALTH_S:g} s")
        except Unavailable as error:
            return judge("absent", str(error))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return judge("absent", f"the answer (HTTP {status}) is not a supervisor's")

    async def metrics(self, *, trusted: bool) -> bytes:
        with trio.move_on_after(ANSWER_S):
            headers = self._headers if trusted else {}
            status, body = await self._exchange("GET", "/metrics", headers, b"")
            return body if status == 200 else _unwrap(bytes, status, body)
        raise unanswered()

    async def sessions(self) -> list[SessionView]:
        return (await self._get(wire.Sessions, "/v1/session")).sessions

    async def timetable(self, limit: int = 100, after: str | None = None) -> list[ScheduleView]:
        async def page(size: int, last: ScheduleView | None) -> list[ScheduleView]:
            start = last.name if last else after
            found = await self._get(wire.Timetable, "/v1/timetable", limit=size, after=start)
            return found.schedules

        return await _paged(page, limit)

    async def schedule(self, name: str) -> ScheduleView:
        return await self._get(ScheduleView, _schedule_path(name))

    async def board(self, query: BoardQuery) -> Board:
        return await self._get(Board, "/v1/board", **msgspec.structs.asdict(query))

    async def timeline(self, query: TimelineQuery) -> Timeline:
        return await self._get(Timeline, "/v1/timeline", **msgspec.structs.asdict(query))

    async def control(self, name: str, control: Control) -> ScheduleView:
        return await self._call(ScheduleView, "POST", f"{_schedule_path(name)}/{control}")

    async def remove(self, name: str) -> None:
        await self._call(wire.Deleted, "DELETE", _schedule_path(name))

    async def reload(self) -> None:
        await self._call(wire.Done, "POST", "/v1/reload")

    async def tick(self) -> None:
        await self._call(wire.Done, "POST", "/v1/tick")

    async def trigger(
        self, name: str, limitation: Limitation | None = None, key: str | None = None
    ) -> RecordView:
        body = _encode(limitation or Limitation())
        headers = _JSON if key is None else _JSON | {"idempotency-key": wire.check_key(key)}
        return await self._call(RecordView, "POST", f"{_schedule_path(name)}/run", headers, body)

    async def schedule_self(self, token: str, wish: SelfScheduleRequest) -> SelfScheduleView:
        return await self._call(
            SelfScheduleView, "POST", "/v1/self", _bearer(token) | _JSON, _encode(wish)
        )

    async def self_schedules(self, token: str) -> list[SelfScheduleView]:
        return (
            await self._call(wire.SelfScheduleList, "GET", "/v1/self", _bearer(token))
        ).schedules

    async def cancel_self(self, token: str, name: str) -> None:
        await self._call(wire.Deleted, "DELETE", f"/v1/self/{_segment(name)}", _bearer(token))

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        async def page(size: int, last: RecordView | None) -> list[RecordView]:
            start = last.id if last else before
            found = await self._get(wire.Runs, "/v1/runs", schedule=name, limit=size, before=start)
            return found.runs

        return await _paged(page, limit)

    async def run(self, reference: str) -> RecordView:
        return await self._get(RecordView, _run_path(reference))

    async def cancel(self, reference: str) -> RecordView:
        return await self._call(RecordView, "POST", f"{_run_path(reference)}/cancel")

    async def output(self, ticket: str, offset: int = 0) -> OutputChunk:
        return await self._get(OutputChunk, f"{_run_path(ticket)}/output", offset=offset)

    async def capabilities(self) -> dict[str, Any]:
        return await self._get(dict[str, Any], "/v1/capabilities")

    async def resources(
        self, session: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[Resource]:
        found = await self._get(
            wire.Resources, "/v1/schedule", session=session, limit=limit, after=after
        )
        return found.schedules

    async def resource(self, schedule_id: str) -> Resource:
        return await self._get(Resource, _resource_path(schedule_id))

    async def resource_status(self) -> ResourceStatus:
        return await self._get(ResourceStatus, "/v1/schedule/status")

    async def edit(self, edit: Edit) -> Resource | None:
        method, suffix = _EDITS[edit.action]
        target = _resource_path(edit.schedule_id) + suffix
        if edit.keeps_prompt:
            target += "?keep_prompt=true"
        key = secrets.token_hex(16) if edit.key is None else wire.check_key(edit.key)
        headers, body = {"idempotency-key": key}, b""
        if edit.revision is not None:
            headers["if-match"] = wire.etag(edit.schedule_id, edit.revision)
        if edit.created_at is not None:
            headers[wire.CREATED_AT] = edit.created_at
        if edit.action == "delete":
            await self._call(wire.Deleted, method, target, headers)
            return None
        if edit.action in ("create", "update"):
            headers, body = headers | _JSON, _encode(edit.body)
        return await self._call(Resource, method, target, headers, body)


async def _paged(page: Callable[[int, T | None], Awaitable[list[T]]], limit: int) -> list[T]:
    items: list[T] = []
    while (size := min(limit - len(items), wire.MAX_PAGE)) > 0:
        items += (found := await page(size, items[-1] if items else None))
        if len(found) < size:
            break
    return items


def _bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {clean_token(token, 'this request')}"}


def _segment(text: str) -> str:
    """No path can hold an empty segment, or `..` as it is. A blank names nothing either."""
    return quote(text or " ", safe="", errors="replace").replace(".", "%2E")


def _schedule_path(name: str) -> str:
    return f"/v1/timetable/{_segment(name)}"


def _run_path(reference: str) -> str:
    return f"/v1/runs/{_segment(reference)}"


def _resource_path(schedule_id: str) -> str:
    check_id(schedule_id)  # `status` would reach another route
    return f"/v1/schedule/{_segment(schedule_id)}"


def _encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except (TypeError, ValueError, RecursionError):
        raise RequestError("the schedule is not JSON data", code="invalid_schedule") from None


# The local service is given a schedule, not a body.
_LOCAL_CODES = {"body_too_large": "schedule_too_large", "invalid_json": "invalid_schedule"}


def _unwrap(kind: type[T], status: int, body: bytes) -> T:
    try:
        if status < 300:
            return msgspec.json.decode(body, type=wire.Success[kind]).data  # type: ignore[valid-type]
        error = wire.from_wire(status, msgspec.json.decode(body, type=wire.Failure).error)
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = f"the answer (HTTP {status}) is not one of schedsup's API"
        if status in (502, 503, 504):  # a proxy's
            raise Unavailable(message) from None
        raise SchedsupError(message, code="invalid_answer") from None
    error.code = _LOCAL_CODES.get(error.code, error.code)
    raise error
