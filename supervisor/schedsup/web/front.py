"""What the API and the dashboard share: routing, reading a call, and the envelope."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from urllib.parse import unquote

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from schedsup.contract.resource import Resource
from schedsup.service.protocol import Service
from schedsup.web import wire
from schedsup.web.bodies import read_body
from schedsup.web.routes import Call, NoQuery, Route
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.supervision import describe_crash, first_error

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Refusal(SchedsupError):
    """An error that only HTTP has, with its own status and headers."""

    def __init__(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.status = status
        self.headers = headers or {}


def wrong_method(methods: Iterable[str]) -> Refusal:
    allowed = ", ".join(sorted(methods))
    return Refusal(405, "method_not_allowed", f"this route takes {allowed}", {"allow": allowed})


def no_route() -> RequestError:
    return RequestError("there is no such route", code="route_not_found")


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._patterns = [(compile_path(route.path)[0], route) for route in routes]

    async def read(
        self, request: HTTPConnection, service: Service, token: str
    ) -> tuple[Route, Call]:
        if not isinstance(request, Request):
            raise RequestError("there is no WebSocket route", code="route_not_found")
        route, subject = self._find(request.method, path_of(request))
        query, body = read_query(request, route.query), await read_body(request)
        return route, Call(service, subject, query, request.headers, body, token)

    def _find(self, method: str, path: str) -> tuple[Route, str]:
        for pattern, route in self._patterns:
            if route.method == method and (found := pattern.match(path)):
                return route, unquote("".join(found.groups()))
        methods = {route.method for pattern, route in self._patterns if pattern.match(path)}
        raise wrong_method(methods) if methods else no_route()


class Front(ABC):
    """An ASGI app that answers every error with an envelope."""

    def __init__(self, instance_id: str, log: Log) -> None:
        self._instance_id = instance_id
        self._log = log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A WebSocket handshake is refused like any other request.
        request = Request(scope, receive) if scope["type"] == "http" else HTTPConnection(scope)
        try:
            response = await self._answer(request)
        except SchedsupError as error:
            response = self._refuse(request, error)
        except Exception as error:
            self._log.error("api.failed", error=describe_crash(first_error(error)))
            crash = SchedsupError("a fault in schedsup: see its log", code="internal_error")
            response = self._refuse(request, crash)
        await response(scope, receive, send)

    @abstractmethod
    async def _answer(self, request: HTTPConnection) -> Response: ...

    def _succeed(self, request: HTTPConnection, data: object, status: int = 200) -> Response:
        success = wire.Success(wire.API_VERSION, _id_of(request), self._instance_id, True, data)
        return as_json(status, success, {})

    def _refuse(self, request: HTTPConnection, error: SchedsupError) -> Response:
        if isinstance(error, Refusal):
            status, headers = error.status, error.headers
            problem = wire.Problem(error.code, str(error), retryable=status == 429)
        else:
            (status, problem), headers = wire.to_wire(error), {}
        if status in (401, 403, 404, 405, 408, 413, 503) or error.code == "invalid_query":
            headers = headers | closing(request)
        failure = wire.Failure(wire.API_VERSION, _id_of(request), self._instance_id, False, problem)
        return as_json(status, failure, headers)


def etag_header(data: object) -> dict[str, str]:
    return (
        {"etag": wire.etag(data.schedule_id, data.revision)} if isinstance(data, Resource) else {}
    )


def path_of(request: HTTPConnection) -> str:
    """Still percent-encoded, so that a slash in an ID stays in the ID."""
    return str(request.scope["raw_path"], "latin-1")


def closing(request: HTTPConnection) -> dict[str, str]:
    """After a body that was left unread, HTTP/1 cannot go on: say so, lest the client try."""
    if request.scope["type"] == "websocket":  # nor can it after a refused handshake
        return {"connection": "close"}
    headers = request.headers
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    return {"connection": "close"} if has_body and request.scope["http_version"] != "2" else {}


def as_json(status: int, content: object, headers: dict[str, str]) -> Response:
    return Response(msgspec.json.encode(content), status, HEADERS | headers, "application/json")


def _id_of(request: HTTPConnection) -> str:
    return request.headers.get("x-request-id") or secrets.token_hex(16)


def read_query(request: Request, shape: type[msgspec.Struct] = NoQuery) -> msgspec.Struct:
    if not request.scope["query_string"]:
        return shape()
    given, known = request.query_params, shape.__struct_encode_fields__
    for name in given:
        if name not in known:  # it is not quoted, as it may be anything
            raise _bad_query(f"an unknown parameter; this route takes {', '.join(known) or 'none'}")
        if len(given.getlist(name)) > 1:
            raise _bad_query(f"{name} is given more than once")
    try:
        return msgspec.convert(dict(given), shape, strict=False)
    except msgspec.ValidationError as error:
        raise _bad_query(str(error)) from None


def _bad_query(fault: str) -> RequestError:
    return RequestError(f"in the query: {fault}", code="invalid_query")
