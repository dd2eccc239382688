"""The ASGI app: authenticate, route, call, wrap the answer."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from urllib.parse import unquote

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from schedsup.api import openapi, wire
from schedsup.api.bodies import read_body
from schedsup.api.routes import ROUTES, RUN_ROUTES, Call, Route
from schedsup.contract.resource import Resource
from schedsup.errors import RequestError, SchedsupError, Unavailable
from schedsup.service import Service
from schedsup_actors.log import Log
from schedsup_actors.supervision import describe_crash, first_error

_DOCUMENT = Route("getOpenApi", "GET", openapi.PATH, "", openapi.serve, dict)
_PATTERNS = [(compile_path(route.path)[0], route) for route in (*ROUTES, _DOCUMENT)]
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PUBLIC = ("/healthz", "/readyz", "/metrics")
_PUBLIC_METHODS = ["GET", "HEAD"]
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class BearerApi:
    """`tokens` is empty until this process serves the state, and is filled in then."""

    def __init__(self, service: Service, tokens: Sequence[str], instance_id: str, log: Log) -> None:
        self._service = service
        self._tokens = tokens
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

    async def _answer(self, request: HTTPConnection) -> Response:
        if isinstance(request, Request) and _path(request) in _PUBLIC:
            return await self._answer_anybody(request)
        if not self._tokens:
            raise Unavailable("this supervisor is starting, or standing by")
        return await self._answer_bearer(request)

    async def _answer_bearer(self, request: HTTPConnection) -> Response:
        token = await self._authenticate(request)
        if not isinstance(request, Request):
            raise RequestError("there is no WebSocket route", code="route_not_found")
        route, subject = _find_route(request)
        query, body = _query(request, route), await read_body(request)
        data = await route.handle(Call(self._service, subject, query, request.headers, body, token))
        if route is _DOCUMENT:
            return _json(200, data, {})
        headers = {}
        if isinstance(data, Resource):
            headers["etag"] = wire.etag(data.schedule_id, data.revision)
        success = wire.Success(wire.API_VERSION, _id_of(request), self._instance_id, True, data)
        return _json(route.status, success, headers)

    async def _answer_anybody(self, request: Request) -> Response:
        if request.method not in _PUBLIC_METHODS:
            raise RequestError("this route takes GET, HEAD", code="method_not_allowed")
        path, headers = _path(request), _closing(request)
        if path == "/metrics":
            text = await self._service.metrics(trusted=self._accepts(_bearer(request)))
            return Response(text, 200, _HEADERS | headers, _METRICS_TYPE)
        health = await self._service.health()
        is_well = health.healthy if path == "/healthz" else health.ready
        return _json(200 if is_well else 503, health, headers)

    def _accepts(self, token: str) -> bool:
        given = _digest(token)
        return sum(hmac.compare_digest(given, _digest(known)) for known in self._tokens) > 0

    async def _authenticate(self, request: HTTPConnection) -> str:
        token = _bearer(request)
        if _path(request).startswith(RUN_ROUTES):
            await self._service.self_schedules(token)  # refuses any but a live run's
        elif not self._accepts(token):
            raise RequestError("the bearer token is missing or wrong", code="unauthorized")
        return token

    def _refuse(self, request: HTTPConnection, error: SchedsupError) -> Response:
        status, problem = wire.to_wire(error)
        headers = {}
        if status == 401:
            headers["www-authenticate"] = "Bearer"
        if status == 405:
            headers["allow"] = ", ".join(_methods_at(_path(request)))
        if status in (401, 404, 405, 408, 413) or error.code == "invalid_query" or not self._tokens:
            headers |= _closing(request)
        failure = wire.Failure(wire.API_VERSION, _id_of(request), self._instance_id, False, problem)
        return _json(status, failure, headers)


def _bearer(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class RunApi(BearerApi):
    """With no `tokens` and no public routes, so only a run's token opens anything."""

    async def _answer(self, request: HTTPConnection) -> Response:
        return await self._answer_bearer(request)


def _digest(token: str) -> bytes:
    """Of one length, so that a comparison does not give away the token's."""
    return hashlib.sha256(token.encode()).digest()


def _id_of(request: HTTPConnection) -> str:
    return request.headers.get("x-request-id") or secrets.token_hex(16)


def _path(request: HTTPConnection) -> str:
    """Still percent-encoded, so that a slash in an ID stays in the ID."""
    return str(request.scope["raw_path"], "latin-1")


def _closing(request: HTTPConnection) -> dict[str, str]:
    """After a body that was left unread, HTTP/1 cannot go on: say so, lest the client try."""
    headers = request.headers
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    return {"connection": "close"} if has_body and request.scope["http_version"] != "2" else {}


def _find_route(request: Request) -> tuple[Route, str]:
    path, method = _path(request), request.method
    for pattern, route in _PATTERNS:
        if route.method == method and (found := pattern.match(path)):
            return route, unquote("".join(found.groups()))
    if methods := _methods_at(path):
        raise RequestError(f"this route takes {', '.join(methods)}", code="method_not_allowed")
    raise RequestError("there is no such route", code="route_not_found")


def _methods_at(path: str) -> list[str]:
    if path in _PUBLIC:
        return _PUBLIC_METHODS
    return sorted({route.method for pattern, route in _PATTERNS if pattern.match(path)})


def _query(request: Request, route: Route) -> msgspec.Struct:
    if not request.scope["query_string"]:
        return route.query()
    try:
        return msgspec.convert(dict(request.query_params), route.query, strict=False)
    except msgspec.ValidationError as error:
        raise RequestError(f"in the query: {error}", code="invalid_query") from None


def _json(status: int, content: object, headers: dict[str, str]) -> Response:
    return Response(msgspec.json.encode(content), status, _HEADERS | headers, "application/json")
