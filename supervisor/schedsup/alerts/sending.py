"""Sends one alert, once. It blocks, and what it returns never quotes the URL."""

import logging
import socket
from contextvars import ContextVar
from urllib.parse import urlsplit

from schedsup.alerts.formats import (
    Failure,
    Request,
    failure_of,
    message_of,
    ping_request,
    webhook_request,
)
from schedsup.state.reading import Reading
from schedsup_actors.policy.alert_rules import Alert
from schedsup_actors.system.http_client import client_options, describe_failure

TIMEOUT_S = 10.0
MAX_OUTPUT_BYTES = 16 * 1024
MAX_REFUSAL_BYTES = 4096

# These log the URL, which a program that embeds schedsup would then print.
_LOGGERS_OF_URLS = (
    "apprise",
    "httpcore.connection",
    "httpcore.http11",
    "httpcore.proxy",
    "httpcore.socks",
    "httpx",
    "urllib3.connectionpool",
    "urllib3.util.retry",
)

_sending = ContextVar("sending", default=False)


def send(reading: Reading, alert: Alert) -> Failure | None:
    _sending.set(True)
    for name in _LOGGERS_OF_URLS:
        logging.getLogger(name).addFilter(_is_not_ours)
    try:
        if alert.is_ping:
            return _send_request(ping_request(alert))
        message = message_of(alert, socket.gethostname(), _output(alert, reading))
        if urlsplit(alert.url.text).scheme in ("http", "https"):
            return _send_request(webhook_request(alert.url.text, message))
        from schedsup.alerts import by_apprise

        return by_apprise.send(alert, message)
    except Exception as error:
        return Failure(describe_failure(error))


def _output(alert: Alert, reading: Reading) -> str | None:
    if not alert.with_output or not (ticket := alert.record.ticket):
        return None
    output, _ = reading.read_now(lambda reader: reader.output(ticket, 0))
    return output[-MAX_OUTPUT_BYTES:].decode(errors="replace")


def _send_request(request: Request) -> Failure | None:
    import httpx

    url = httpx.URL(request.url)
    with (
        httpx.Client(timeout=TIMEOUT_S, **client_options(url)) as client,
        client.stream(request.method, url, json=request.body) as response,
    ):
        status = response.status_code
        if request.refusal and response.is_success:
            found = request.refusal.search(next(response.iter_bytes(MAX_REFUSAL_BYTES), b""))
            status = int(found[1]) if found else status
        return failure_of(status, response.headers)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()
