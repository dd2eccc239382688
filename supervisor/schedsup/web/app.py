"""The base of the API's and the dashboard's ASGI apps: JSON envelopes, and errors as statuses."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from schedsup.contract.resource import Resource
from schedsup.service.entries import PutResult
from schedsup.web import wire
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.supervision import describe_crash, first_error

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class HttpError(SchedsupError):
    """An error that only HTTP has, with its own status and headers."""

    def __init__(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message, code=code)
        self.status = status
        self.headers = headers or {}


def wrong_method(methods: Iterable[str]) -> HttpError:
    allowed = ", ".join(sorted(methods))
    return HttpError(405, "method_not_allowed", f"this route takes {allowed}", {"allow": allowed})


def no_route() -> RequestError:
    return RequestError("there is no such route", code="route_not_found")


class JsonApp(ABC):
    """An ASGI app that answers every error with an envelope."""

    def __init__(self, instance_id: str, log: Log) -> None:
        self._instance_id = instance_id
        self._log = log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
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
    async def _answer(self, request: Request) -> Response: ...

    def _succeed(self, request: Request, data: object, status: int = 200) -> Response:
        if isinstance(data, PutResult):
            status = 201 if data.created else 200
            data = data.entry
        success = wire.Success(wire.API_VERSION, _id_of(request), self._instance_id, True, data)
        return as_json(status, success, etag_header(data))

    def _refuse(self, request: Request, error: SchedsupError) -> Response:
        if isinstance(error, HttpError):
            status, headers = error.status, error.headers
            problem = wire.Problem(error.code, str(error), retryable=status == 429)
        else:
            (status, problem), headers = wire.to_wire(error), {}
        failure = wire.Failure(wire.API_VERSION, _id_of(request), self._instance_id, False, problem)
        return as_json(status, failure, headers)


def etag_header(data: object) -> dict[str, str]:
    match data:
        case Resource():
            return {"etag": wire.etag(data.schedule_id, data.revision)}
        case {"etag": str(etag)}:  # a stored entry
            return {"etag": etag}
    return {}


def path_of(request: Request) -> str:
    """Still percent-encoded, so that a slash in an ID stays in the ID."""
    return str(request.scope["raw_path"], "latin-1")


def as_json(status: int, content: object, headers: dict[str, str]) -> Response:
    return Response(msgspec.json.encode(content), status, HEADERS | headers, "application/json")


def _id_of(request: Request) -> str:
    return request.headers.get("x-request-id") or secrets.token_hex(16)
