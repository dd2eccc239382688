"""The HTTP client of `url` runs, alerts and `--url` commands: proxies, certificates, Retry-After.

aiohttp can read the proxy variables itself, but takes neither SOCKS nor address ranges from them.
It is imported only where it is used, as that takes longer than most commands' work.
"""

import os
import re
import socket
import ssl
import sys
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    import aiohttp
    from yarl import URL

MAX_RETRY_AFTER_MS = 3_600_000
# A request that crosses the server's closing of an idle connection has an unknown fate. So a
# connection is reused only well within the shortest common idle limit, gunicorn's 2 s.
MAX_IDLE_S = 0.5
MAX_HEADER_BYTES = 64 * 1024

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")
_LEFT_UNQUOTED = "%/?:@!$&'()*+,;=[]\\^|"


class SettingError(Exception):
    """A proxy or certificate variable cannot be used. The message names it, but not its value."""


class NotAnswered(Exception):
    """The request may have been sent, and no answer came."""


class Target(NamedTuple):
    url: "URL"
    headers: dict[str, str]  # for the user and password that the URL had
    proxy: "URL | None"


def target_of(text: str, *, direct: bool = False) -> Target:
    """Raises SettingError, or ValueError for a bad URL."""
    from yarl import URL

    parsed, parts = URL(text), urlsplit(text)
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("not an HTTP URL")
    # yarl would rewrite escapes such as %2F, and so break a signed URL.
    url = URL.build(
        scheme=parsed.scheme,
        authority=parsed.with_user(None).raw_authority,
        path=quote(parts.path, _LEFT_UNQUOTED),
        query_string=quote(parts.query, _LEFT_UNQUOTED),
        encoded=True,
    )
    headers = {}
    if parsed.user or parsed.password:
        login = f"{parsed.user or ''}:{parsed.password or ''}"
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    return Target(url, headers, None if direct else proxy_for(text))


def new_session(scheme: str, proxy: "URL | None", **options: Any) -> "aiohttp.ClientSession":
    """For URLs of this scheme and proxy. It keeps no cookies. Raises SettingError."""
    import aiohttp

    is_secure = "https" in (scheme, proxy and proxy.scheme)
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": MAX_IDLE_S}
    pool["ssl"] = tls_context() if is_secure else True
    connector: aiohttp.TCPConnector
    if proxy and proxy.scheme.startswith("socks"):
        from aiohttp_socks import ProxyConnector

        host, port = proxy.host or "", proxy.port or 1080
        connector = ProxyConnector(
            host=host, port=port, username=proxy.user, password=proxy.password, rdns=True, **pool
        )
        proxy = None
    else:
        connector = aiohttp.TCPConnector(use_dns_cache=False, **pool)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "schedsup"},
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        **options,
    )


@asynccontextmanager
async def request_once(
    method: str,
    target: Target,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    connect_s: float,
    read_s: float | None = None,
) -> AsyncIterator["aiohttp.ClientResponse"]:
    """On a connection of its own. Any error but NotAnswered means that nothing was sent."""
    import aiohttp

    is_sent = False

    async def on_sent(*_: object) -> None:
        nonlocal is_sent
        is_sent = True

    async def never_again(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp would repeat a GET, PUT or DELETE whose connection is lost."""
        try:
            return await send(request)
        except aiohttp.ClientError as error:
            if is_sent:
                raise NotAnswered from error
            raise

    trace = aiohttp.TraceConfig()
    trace.on_request_headers_sent.append(on_sent)
    async with new_session(
        target.url.scheme,
        target.proxy,
        timeout=aiohttp.ClientTimeout(connect=connect_s, sock_read=read_s),
        trace_configs=[trace],
        middlewares=[never_again],
    ) as session:
        try:
            async with session.request(
                method,
                target.url,
                headers={**headers, **target.headers},
                data=body,
                allow_redirects=False,
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            if is_sent:
                raise NotAnswered from error
            raise


def proxy_for(url: str) -> "URL | None":
    """The proxy that the environment gives this URL. Raises SettingError."""
    from urllib.request import getproxies

    from yarl import URL

    proxies, parsed = getproxies(), URL(url)
    kind = parsed.scheme if parsed.scheme in proxies else "all"
    host, port = parsed.host or "", parsed.port or 80
    if not (text := proxies.get(kind)) or is_excluded(host, port, proxies.get("no", "")):
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in _PROXY_SCHEMES or not proxy.host:
        raise SettingError(f"{kind.upper()}_PROXY is not an http, https, socks5 or socks5h URL")
    return proxy


def is_excluded(host: str, port: int, no_proxy: str) -> bool:
    """As for curl: `*`, domains with all below them, addresses and ranges. A port may follow."""
    for entry in no_proxy.lower().replace(",", " ").split():
        pattern = entry.rpartition("://")[2]
        if with_port := _HOST_AND_PORT.fullmatch(pattern):
            if int(with_port[2]) != port:
                continue
            pattern = with_port[1]
        if pattern == "*" or _matches(host, pattern):
            return True
    return False


def _matches(host: str, pattern: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{pattern.lstrip('*').strip('.')}")
    try:
        return address in ip_network(re.sub(r"[][]", "", pattern), strict=False)
    except ValueError:
        return False


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts what SSL_CERT_FILE and SSL_CERT_DIR name; without them, the system and certifi."""
    import certifi

    file, folder = _named_authorities()
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file, capath=folder)
        except OSError:
            raise SettingError("SSL_CERT_FILE is not a readable file of certificates") from None
    context: ssl.SSLContext
    if sys.platform == "darwin" or sys.platform == "win32":
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:  # here truststore would parse the system's file again for each connection
        context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # a slim image may have no store
    return context


def authorities_path() -> str | None:
    """The nearest to `tls_context`, for a library that takes only a path."""
    file, folder = _named_authorities()
    return file or folder or ssl.get_default_verify_paths().cafile


def _named_authorities() -> tuple[str | None, str | None]:
    return os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None


def retry_after_ms(headers: Mapping[str, str]) -> int | None:
    """How long an answer asks to be left alone, in seconds or as a date; at most an hour."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        wait_s = float(value)
    elif (then_s := _http_date_s(value)) is not None:
        # By the server's own clock, which need not agree with ours.
        wait_s = then_s - (_http_date_s(headers.get("Date", "")) or time.time())
    else:
        return None
    return int(min(max(wait_s * 1000, 0), MAX_RETRY_AFTER_MS))


def _http_date_s(text: str) -> int | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None


def describe_failure(error: BaseException) -> str:
    """Why a request failed. A library's own message is left out, as it may quote the URL."""
    if isinstance(error, SettingError):
        return str(error)
    cause: BaseException | None = error
    while cause is not None:
        if reason := _reason(cause):
            return f"{type(error).__name__}: {reason}"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


def _reason(error: BaseException) -> str | None:
    error = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ssl.SSLCertVerificationError):
        # After a comma comes the host's name.
        why = getattr(error, "verify_message", "").partition(",")[0]
        return f"the certificate is not trusted ({why})"
    if isinstance(error, ssl.SSLError):
        return getattr(error, "reason", None)
    if isinstance(error, socket.gaierror):
        return "the host's name was not found"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
