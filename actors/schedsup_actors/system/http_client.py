"""HTTP clients for `url` runs, alerts and `--url` commands: proxies, certificates, Retry-After.

httpx reads the proxy variables itself, but its NO_PROXY takes no address ranges and fails on
`[::1]`, and it trusts only certifi's authorities.
"""

import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from functools import cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    import httpx

MAX_RETRY_AFTER_MS = 3_600_000

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")


class SettingError(Exception):
    """A proxy or certificate variable cannot be used. The message names it, but not its value."""


class ClientOptions(TypedDict):
    verify: ssl.SSLContext
    proxy: "httpx.Proxy | None"
    trust_env: bool


def client_options(url: "httpx.URL", *, direct: bool = False) -> ClientOptions:
    """For an httpx client that calls only this URL's origin. Raises SettingError."""
    import httpx

    proxy = None
    if address := None if direct else proxy_for(url):
        tls = tls_context() if address.scheme == "https" else None
        proxy = httpx.Proxy(address, ssl_context=tls)
    verify = tls_context() if url.scheme == "https" else _unused_context()
    return {"verify": verify, "proxy": proxy, "trust_env": False}


def proxy_for(url: "httpx.URL") -> "httpx.URL | None":
    """The proxy that the environment gives this URL. Raises SettingError."""
    from urllib.request import getproxies

    import httpx

    proxies = getproxies()
    kind = url.scheme if url.scheme in proxies else "all"
    port = url.port or (443 if url.scheme == "https" else 80)
    if not (text := proxies.get(kind)) or is_excluded(url.host, port, proxies.get("no", "")):
        return None
    try:
        proxy = httpx.URL(text if "://" in text else f"http://{text}")
    except (httpx.InvalidURL, UnicodeError):
        proxy = httpx.URL()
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


@cache
def _unused_context() -> ssl.SSLContext:
    """httpx wants one even for plain HTTP, and loading certificates is slow."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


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
        if isinstance(cause, BaseExceptionGroup):  # trio tries each of a host's addresses
            cause = cause.exceptions[0]
        else:
            cause = cause.__cause__ or cause.__context__
    return type(error).__name__


def _reason(error: BaseException) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        # After a comma comes the host's name.
        why = getattr(error, "verify_message", "").partition(",")[0]
        return f"the certificate is not trusted ({why})"
    if isinstance(error, ssl.SSLError):
        return getattr(error, "reason", None)
    if isinstance(error, socket.gaierror):
        return "the host's name was not found"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
