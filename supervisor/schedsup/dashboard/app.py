"""The dashboard's ASGI app: check who asks, then serve a file or call the service."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import trio
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from schedsup.dashboard.logins import LIFE_S, Logins, MemoryStore, Throttle, csrf_token
from schedsup.dashboard.redaction import redact
from schedsup.dashboard.routes import PREFIX, endpoints
from schedsup.dashboard.site import ROOT, Credential, Origin, Site
from schedsup.service.backend import ExpiringStore
from schedsup.service.core import Service
from schedsup.web import wire
from schedsup.web.app import (
    HttpError,
    JsonApp,
    etag_header,
    no_route,
    path_of,
    wrong_method,
)
from schedsup.web.bodies import decode_json, read_body
from schedsup.web.handlers import Router, read_query
from schedsup.web.tokens import is_same
from schedsup_actors.clock import WallClock, system_clock
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable

_STATIC = f"{ROOT}static/"
_READS = ("GET", "HEAD")
# Not from `mimetypes`, which asks the host, and on Windows may call a script plain text.
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_FILE_NAME = re.compile(rf"(?:[\w-]+/)*[\w-]+\.({'|'.join(_TYPES)})", re.ASCII)
_SECURITY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, a form's Origin would be "null"
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_WRONG_HOST = (
    "the dashboard is not served under this Host. Set [server] public_origin (or --public-origin) "
    "to the origin in the browser's address bar, and have any proxy pass Host on"
)
_WRONG_ORIGIN = (
    "the Origin is missing, or is not the dashboard's. Behind a proxy, set [server] public_origin "
    "(or --public-origin)"
)


class Dashboard(JsonApp):
    """`credential` gives None until this process serves the state."""

    def __init__(
        self,
        service: Service,
        site: Site,
        credential: Callable[[], Credential | None],
        instance_id: str,
        log: Log,
        *,
        logins: ExpiringStore | None = None,
        wall: WallClock = system_clock,
    ) -> None:
        super().__init__(instance_id, log)
        self._service = service
        self._site = site
        self._credential = credential
        self._store = logins or MemoryStore()
        self._wall = wall
        self._throttle = Throttle()
        self._router = Router(endpoints(wall, shows_output=site.shows_output))
        self._login_routes = {
            f"{PREFIX}/session": ("GET", self._describe_login),
            f"{PREFIX}/login": ("POST", self._log_in),
            f"{PREFIX}/logout": ("POST", self._log_out),
        }

    def beside(self, api: ASGIApp) -> ASGIApp:
        """Takes its own paths, and a browser that comes to `/`."""

        async def either(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope)
            path = path_of(request)
            is_browser = path == "/" and "text/html" in request.headers.get("accept", "")
            await (self if is_browser or f"{path}/".startswith(ROOT) else api)(scope, receive, send)

        return either

    async def _answer(self, request: Request) -> Response:
        origin, path = self._check_origin(request), path_of(request)
        if not path.startswith(f"{PREFIX}/"):
            response = await _page(request)
        elif path in self._login_routes:
            method, handle = self._login_routes[path]
            if request.method != method:
                raise wrong_method([method])
            read_query(request)
            response = await handle(request, origin, await read_body(request))
        else:
            response = await self._call(request, origin)
        response.headers.update(_SECURITY)
        return response

    def _refuse(self, request: Request, error: SchedsupError) -> Response:
        response = super()._refuse(request, error)
        response.headers.update(_SECURITY)
        return response

    def _check_origin(self, request: Request) -> Origin:
        if (origin := self._site.origin_for(request.headers.get("host", ""))) is None:
            raise HttpError(403, "host_forbidden", _WRONG_HOST)
        given = request.headers.get("origin")
        is_plain_read = given is None and request.method in _READS
        if not is_plain_read and Origin.parse(given or "") != origin:
            raise HttpError(403, "origin_forbidden", _WRONG_ORIGIN)
        return origin

    async def _call(self, request: Request, origin: Origin) -> Response:
        await self._authenticate(request, origin)
        endpoint, call = await self._router.read(request, self._service, "")
        data = await endpoint.handle(call)
        response = self._succeed(request, redact(data), endpoint.status)
        response.headers.update(etag_header(data))
        return response

    @property
    def _secret(self) -> str:
        if (credential := self._credential()) is None:
            raise Unavailable("this supervisor is starting, or standing by")
        return credential.secret

    @property
    def _logins(self) -> Logins:
        return Logins(self._store, self._secret, self._wall)

    async def _authenticate(self, request: Request, origin: Origin) -> str:
        if not await self._logins.is_live(cookie := _cookie(request, origin)):
            raise RequestError("log in to the dashboard", code="unauthorized")
        given = request.headers.get("x-csrf-token", "")
        if request.method not in _READS and not is_same(given, csrf_token(cookie)):
            raise HttpError(
                403, "csrf_forbidden", "X-CSRF-Token is missing or wrong: reload the page"
            )
        return cookie

    def _logged_in(self, request: Request, cookie: str) -> Response:
        about = {"csrfToken": csrf_token(cookie), "showsOutput": self._site.shows_output}
        return self._succeed(request, {"authenticated": True, **about})

    async def _describe_login(self, request: Request, origin: Origin, body: bytes) -> Response:
        if await self._logins.is_live(cookie := _cookie(request, origin)):
            return self._logged_in(request, cookie)
        return self._succeed(request, {"authenticated": False})

    async def _log_in(self, request: Request, origin: Origin, body: bytes) -> Response:
        self._check_credential(request.scope["client"][0], body)
        await self._logins.end(_cookie(request, origin))
        response = self._logged_in(request, cookie := await self._logins.begin())
        return _with_cookie(response, origin, cookie, LIFE_S)

    def _check_credential(self, address: str, body: bytes) -> None:
        """It never waits, so that guesses sent together cannot all pass before one is counted."""
        now_s = trio.current_time()
        if wait_s := self._throttle.wait_s(address, now_s):
            message = f"too many wrong credentials: try again in {wait_s} s"
            raise HttpError(429, "too_many_attempts", message, {"retry-after": str(wait_s)})
        match decode_json(body):
            case {"credential": str(given)}:
                if not is_same(given.strip(), self._secret):
                    self._throttle.note_failure(address, now_s)
                    raise RequestError(
                        "that is not the dashboard's credential", code="unauthorized"
                    )
            case _:
                raise RequestError('the body must be {"credential": "…"}', code="invalid_json")

    async def _log_out(self, request: Request, origin: Origin, body: bytes) -> Response:
        await self._logins.end(await self._authenticate(request, origin))
        return _with_cookie(self._succeed(request, wire.Done(True)), origin, "", 0)


async def _page(request: Request) -> Response:
    path, known = path_of(request), request.headers.get("if-none-match", "")
    if path not in ("/", ROOT, ROOT.rstrip("/")) and not path.startswith(_STATIC):
        raise no_route()
    if request.method not in _READS:
        raise wrong_method(_READS)
    if not path.startswith(ROOT):
        return RedirectResponse(ROOT, 302)
    return _asset("index.html" if path == ROOT else path.removeprefix(_STATIC), known)


def _cookie_name(origin: Origin) -> str:
    """A browser has one jar for all the ports of a host."""
    return f"schedsup-dash-{origin.port}"


def _cookie(request: Request, origin: Origin) -> str:
    return request.cookies.get(_cookie_name(origin), "")


def _with_cookie(response: Response, origin: Origin, cookie: str, life_s: int) -> Response:
    response.set_cookie(
        _cookie_name(origin),
        cookie,
        max_age=life_s,
        path=ROOT,
        secure=origin.scheme == "https",
        httponly=True,
        samesite="Strict",  # type: ignore[arg-type]
    )
    return response


@cache
def _static_file(name: str) -> tuple[bytes, str]:
    """With its ETag."""
    content = (files(__package__) / "static" / name).read_bytes()
    return content, f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _asset(name: str, if_none_match: str) -> Response:
    if not (found := _FILE_NAME.fullmatch(name)):
        raise no_route()
    try:
        content, etag = _static_file(name)
    except OSError:
        raise no_route() from None
    headers = {"etag": etag, "cache-control": "no-cache"}
    if etag in if_none_match:  # in a list, or weakened by a proxy
        return Response(None, 304, headers)
    return Response(content, 200, headers, _TYPES[found[1]])
