"""The server's side of a route: match a request, read its arguments, and call the service."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from starlette import routing
from starlette.requests import Request

from schedsup.contract.resource import Action, Edit
from schedsup.contract.validation import check_id
from schedsup.entries import payloads
from schedsup.service.core import Service
from schedsup.web import wire
from schedsup.web.app import no_route, path_of, wrong_method
from schedsup.web.bodies import decode_json, read_body
from schedsup.web.routes import NoQuery, Parameter, Route
from schedsup_actors.model.errors import RequestError

_MAX_DEPTH = payloads.MAX_DEPTH + 4  # a batch has a payload three levels down


class Call(msgspec.Struct, frozen=True):
    """A request that has been authenticated and read."""

    service: Service
    subject: str  # the path's parameter, decoded
    query: Any
    headers: Mapping[str, str]
    body: bytes
    token: str  # the bearer

    def __repr__(self) -> str:
        return f"Call({self.subject!r})"


Handler = Callable[[Call], Awaitable[object]]


class Endpoint(NamedTuple):
    method: str
    path: str
    handle: Handler
    query: type[msgspec.Struct] = NoQuery
    status: int = 200
    max_body_bytes: int = wire.MAX_BODY_BYTES


def endpoint_of(route: Route) -> Endpoint:
    handle = partial(_handle, route)
    return Endpoint(
        route.method, route.path, handle, route.query, route.status, route.max_body_bytes
    )


class Router:
    """Starlette's routes, without its `Router`, whose 405 names one route's methods alone."""

    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._routes = [(routing.Route(e.path, e.handle), e) for e in endpoints]

    async def read(self, request: Request, service: Service, token: str) -> tuple[Endpoint, Call]:
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise RequestError("there is no WebSocket route", code="route_not_found")
        endpoint, subject = self._find(request.method, path_of(request))
        query = read_query(request, endpoint.query)
        body = await read_body(request, endpoint.max_body_bytes)
        return endpoint, Call(service, subject, query, request.headers, body, token)

    def _find(self, method: str, path: str) -> tuple[Endpoint, str]:
        scope = {"type": "http", "method": method, "path": path}
        for route, endpoint in self._routes:
            if endpoint.method == method and (found := route.matches(scope)[1]):
                return endpoint, unquote("".join(found["path_params"].values()))
        methods = {endpoint.method for route, endpoint in self._routes if route.matches(scope)[1]}
        raise wrong_method(methods) if methods else no_route()


async def _handle(route: Route, call: Call) -> object:
    arguments = {p.name: _argument(route, p, call) for p in route.parameters}
    operation = getattr(call.service, route.operation.__name__)
    return route.wrap(await operation(**arguments, **route.fixed))


def _argument(route: Route, parameter: Parameter, call: Call) -> object:
    match parameter.place:
        case "edit":
            assert route.action is not None
            return _read_edit(route.action, call)
        case "path":
            return call.subject
        case "query":
            return getattr(call.query, parameter.name)
        case "whole query":
            return call.query
        case "bearer":
            return call.token
        case "key":
            key = call.headers.get("idempotency-key")
            return None if key is None else wire.check_key(key)
        case "conditions":
            return wire.conditions_in(call.headers)
        case "body":
            is_left_out = not call.body and parameter.default is None
            return None if is_left_out else _read_json(call.body, parameter.kind)


def _read_edit(action: Action, call: Call) -> Edit:
    check_id(call.subject)
    key = wire.check_key(call.headers.get("idempotency-key", ""))
    body = decode_json(call.body) if action in ("create", "update") else None
    # The service judges the revision, since a replay and a 404 come before a 412.
    revision = wire.revision_in(call.headers.get("if-match", ""), call.subject)
    keeps_prompt = action == "update" and call.query.keep_prompt
    created_at = wire.created_at_in(call.headers)
    return Edit(action, call.subject, body, revision, key, keeps_prompt, created_at)


def _read_json(body: bytes, kind: Any) -> object:
    try:
        return msgspec.convert(decode_json(body, _MAX_DEPTH), kind)
    except msgspec.ValidationError as error:  # but for an unknown key, it quotes no text
        known = ", ".join(getattr(kind, "__struct_fields__", ()))
        unknown = f"there is an unknown key; the keys here are {known}"
        problem = unknown if "unknown field" in str(error) else error
        raise RequestError(f"in the body: {problem}", code="invalid_schedule") from None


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
