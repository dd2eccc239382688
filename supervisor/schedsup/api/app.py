"""The API's ASGI app: authenticate, route, call."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response

from schedsup.api import openapi
from schedsup.service.core import Service
from schedsup.web.app import HEADERS, JsonApp, as_json, path_of, wrong_method
from schedsup.web.handlers import Call, Endpoint, Router, endpoint_of, read_query
from schedsup.web.routes import LOCAL_ROUTES, ROUTES, RUN_ROUTES
from schedsup.web.tokens import is_same
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable


async def _document(call: Call) -> openapi.Json:
    return openapi.document()


_DOCUMENT = Endpoint("GET", "/v1/openapi.json", _document)
_ROUTER = Router([*map(endpoint_of, ROUTES), _DOCUMENT])
_LOCAL_ROUTER = Router([*map(endpoint_of, ROUTES + LOCAL_ROUTES), _DOCUMENT])
_PUBLIC = ("/healthz", "/readyz", "/metrics")
_PUBLIC_METHODS = ["GET", "HEAD"]
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class BearerApi(JsonApp):
    """`tokens` is empty until this process serves the state, and is filled in then."""

    def __init__(self, service: Service, tokens: Sequence[str], instance_id: str, log: Log) -> None:
        super().__init__(instance_id, log)
        self._service = service
        self._tokens = tokens

    async def _answer(self, request: Request) -> Response:
        if path_of(request) in _PUBLIC:
            return await self._answer_public(request)
        if not self._tokens:
            raise Unavailable("this supervisor is starting, or standing by")
        return await self._answer_bearer(request)

    async def _answer_bearer(self, request: Request) -> Response:
        token = await self._authenticate(request)
        endpoint, call = await self._router_for(token).read(request, self._service, token)
        data = await endpoint.handle(call)
        if endpoint is _DOCUMENT:
            return as_json(200, data, {})
        return self._succeed(request, data, endpoint.status)

    def _router_for(self, token: str) -> Router:
        return _ROUTER

    async def _answer_public(self, request: Request) -> Response:
        if request.method not in _PUBLIC_METHODS:
            raise wrong_method(_PUBLIC_METHODS)
        read_query(request)
        path = path_of(request)
        if path == "/metrics":
            text = await self._service.metrics(trusted=self._accepts(_bearer(request)))
            return Response(text, 200, HEADERS, _METRICS_TYPE)
        health = await self._service.health()
        is_well = health.healthy if path == "/healthz" else health.ready
        return as_json(200 if is_well else 503, health, {})

    def _accepts(self, token: str) -> bool:
        return sum(is_same(token, known) for known in self._tokens) > 0

    async def _authenticate(self, request: Request) -> str:
        token = _bearer(request)
        if path_of(request).startswith(RUN_ROUTES):
            await self._service.self_schedules(token)  # refuses any but a live run's
        elif not self._accepts(token):
            raise RequestError("the bearer token is missing or wrong", code="unauthorized")
        return token

    def _refuse(self, request: Request, error: SchedsupError) -> Response:
        response = super()._refuse(request, error)
        if response.status_code == 401:
            response.headers["www-authenticate"] = "Bearer"
        return response


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class SocketApi(BearerApi):
    """On the owner's Unix socket, where its own token also opens the local routes."""

    def __init__(
        self, service: Service, bearer: str, owner_token: str, instance_id: str, log: Log
    ) -> None:
        super().__init__(service, (bearer, owner_token), instance_id, log)
        self._owner_token = owner_token

    def _router_for(self, token: str) -> Router:
        return _LOCAL_ROUTER if is_same(token, self._owner_token) else _ROUTER


class RunApi(BearerApi):
    """With no `tokens` and no public routes, so only a run's token opens anything."""

    async def _answer(self, request: Request) -> Response:
        return await self._answer_bearer(request)
