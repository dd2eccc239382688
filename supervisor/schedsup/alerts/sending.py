"""Sends one alert, once. It blocks, and what it returns never quotes the URL."""

import logging
import socket
from contextvars import ContextVar
from urllib.parse import urlsplit

import msgspec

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
from schedsup_actors.system.http_client import describe_failure, request_once, target_of

TIMEOUT_S = 10.0
MAX_OUTPUT_BYTES = 16 * 1024
MAX_REFUSAL_BYTES = 4096

# These log the URL, which a program that embeds schedsup would then print.
_LOGGERS_OF_URLS = ("apprise", "urllib3.connectionpool", "urllib3.util.retry")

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
    import asyncio

    return asyncio.run(_exchange(request))


async def _exchange(request: Request) -> Failure | None:
    body = None if request.body is None else msgspec.json.encode(request.body)
    headers = {"Content-Type": "application/json"} if body else {}
    async with request_once(
        request.method, target_of(request.url), headers, body, connect_s=TIMEOUT_S, read_s=TIMEOUT_S
    ) as response:
        status = response.status
        if request.refusal and 200 <= status < 300:
            start = b""
            while data := await response.content.read(MAX_REFUSAL_BYTES - len(start)):
                start += data
            status = int(found[1]) if (found := request.refusal.search(start)) else status
        return failure_of(status, response.headers)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()
