"""The service's HTTP client. Its methods follow from the route table."""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlencode

import msgspec
import trio

from schedsup.contract.resource import Edit
from schedsup.contract.validation import check_id
from schedsup.service.core import Service
from schedsup.service.views import MAX_PAGE, Health, judge
from schedsup.state.project import Project
from schedsup.web import wire
from schedsup.web.routes import Place, Route, routes_of
from schedsup.web.tokens import clean_token
from schedsup.web.transports import Exchange, by_socket, by_url, unanswered
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable

T = TypeVar("T")

ANSWER_S = 120.0
HEALTH_S = 8.0  # longer than the supervisor gives its probe


@asynccontextmanager
async def over_socket(project: Project, token: str) -> AsyncIterator[Service]:
    yield over(partial(by_socket, project), token)


@asynccontextmanager
async def over_url(url: str, token: str) -> AsyncIterator[Service]:
    async with by_url(url) as exchange:
        yield over(exchange, token)


def over(exchange: Exchange, token: str) -> Service:
    return cast(Service, _Client(exchange, token))


class _Client:
    def __init__(self, exchange: Exchange, token: str) -> None:
        self._exchange = exchange
        self._headers = _bearer(token) if token else {}

    def __getattr__(self, operation: str) -> Callable[..., Awaitable[Any]]:
        if not (routes := routes_of(operation)):
            raise AttributeError(operation)
        return partial(self._call, routes)

    async def _call(self, routes: list[Route], /, *args: object, **kwargs: object) -> Any:
        bound = routes[0].signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        route = next(route for route in routes if _takes(route, bound.arguments))
        return await (self._send_pages if route.next_page else self._send)(route, bound.arguments)

    async def _send_pages(self, route: Route, arguments: dict[str, Any]) -> list[Any]:
        assert route.next_page is not None
        (marker, field), limit = route.next_page, arguments["limit"]
        items: list[Any] = []
        while (size := min(limit - len(items), MAX_PAGE)) > 0:
            items += (page := await self._send(route, arguments | {"limit": size}))
            if len(page) < size:
                break
            last = page[-1]
            arguments[marker] = last[field] if isinstance(last, dict) else getattr(last, field)
        return items

    async def _send(self, route: Route, arguments: dict[str, Any]) -> Any:
        request = _Request(route, arguments)
        headers = self._headers | request.headers
        with trio.move_on_after(ANSWER_S):
            status, body = await self._exchange(route.method, request.target, headers, request.body)
            return route.unwrap(_unwrap(route.data, status, body), status)
        raise unanswered()

    # These two are outside the table: they need no bearer, and have no envelope.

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


def _takes(route: Route, arguments: dict[str, Any]) -> bool:
    """Of the several routes that one operation may have."""
    if route.action is not None:
        return bool(route.action == arguments["edit"].action)
    return all(arguments[name] == value for name, value in route.fixed.items())


class _Request:
    """An operation's arguments, each in the place that its route has for it."""

    def __init__(self, route: Route, arguments: dict[str, Any]) -> None:
        self.headers: dict[str, str] = {}
        self.body = b""
        self._path = route.path
        self._query: dict[str, object] = {}
        for name, place, _, _ in route.parameters:
            if (value := arguments[name]) is not None:
                self._put(name, place, value)

    @property
    def target(self) -> str:
        given = {name: value for name, value in self._query.items() if value is not None}
        return f"{self._path}?{urlencode(given, errors='replace')}" if given else self._path

    def _put(self, name: str, place: Place, value: Any) -> None:
        match place:
            case "edit":
                self._put_edit(value)
            case "path":
                self._put_subject(value)
            case "query":
                self._query[name] = value
            case "whole query":
                self._query = msgspec.structs.asdict(value)
            case "bearer":
                self.headers |= _bearer(value)
            case "key":
                self.headers["idempotency-key"] = wire.check_key(value)
            case "conditions":
                self.headers |= wire.headers_of(value)
            case "body":
                self._put_body(value)

    def _put_subject(self, subject: str) -> None:
        if self._path.startswith("/v1/schedule/"):
            check_id(subject)  # `status` would reach another route
        self._path = re.sub("{.*}", _segment(subject), self._path)

    def _put_body(self, body: object) -> None:
        self.headers["content-type"] = "application/json"
        try:
            self.body = msgspec.json.encode(body)
        except (TypeError, ValueError, RecursionError):
            raise RequestError("the schedule is not JSON data", code="invalid_schedule") from None

    def _put_edit(self, edit: Edit) -> None:
        self._put_subject(edit.schedule_id)
        self._put("key", "key", secrets.token_hex(16) if edit.key is None else edit.key)
        if edit.keeps_prompt:
            self._query["keep_prompt"] = "true"
        if edit.revision is not None:
            self.headers["if-match"] = wire.etag(edit.schedule_id, edit.revision)
        if edit.created_at is not None:
            self.headers[wire.CREATED_AT] = edit.created_at
        if edit.action in ("create", "update"):
            self._put_body(edit.body)


def _bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {clean_token(token, 'this request')}"}


def _segment(text: str) -> str:
    """No path can hold an empty segment, or `..` as it is. A blank names nothing either."""
    return quote(text or " ", safe="", errors="replace").replace(".", "%2E")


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
