"""One attempt at one notice. It blocks, and what it returns never quotes the URL."""

import logging
import socket
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import msgspec

from schedsup.reading import Reading
from schedsup.words import outcome_in_words
from schedsup_actors.policy.aftermath import Notice
from schedsup_actors.records import view

if TYPE_CHECKING:
    import ssl

    import httpx

TIMEOUT_S = 10.0
MAX_OUTPUT_BYTES = 16 * 1024

_HEADLINES = {
    "success": "succeeded",
    "failure": "failed",
    "indeterminate": "was cut off",
    "missed": "did not run",
    "recovery": "works again",
    "paused": "is paused after repeated failures, until `schedsup schedule enable`",
    "clock": "will not run until after the time below, which the clock has already shown",
}
_PING_PATHS = {"start": "/start", "success": "", "fail": "/fail"}
_APPRISE_TYPES = {"success": "success", "recovery": "success", "missed": "warning"}
# These log the URL, which a program that embeds schedsup would then print.
_TALKATIVE = (
    "apprise",
    "httpcore.connection",
    "httpcore.http11",
    "httpx",
    "urllib3.connectionpool",
    "urllib3.util.retry",
)

_sending = ContextVar("sending", default=False)


class Failure(NamedTuple):
    error: str
    is_final: bool = False  # another attempt would fare no better


def send(reading: Reading, notice: Notice) -> Failure | None:
    _sending.set(True)
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_is_not_ours)
    try:
        url = urlsplit(notice.url.text)
        if notice.is_ping:
            path = url.path.rstrip("/") + _PING_PATHS[notice.event]
            return _post(url._replace(path=path).geturl(), None)
        message = _message(notice, reading)
        if url.scheme in ("http", "https"):
            return _post(notice.url.text, message)
        return _apprise(notice, message)
    except Exception as error:  # whatever a library raises, its message may hold the URL
        return Failure(type(error).__name__)


def _message(notice: Notice, reading: Reading) -> dict[str, object]:
    record, host = view(notice.record), socket.gethostname()
    text = (
        f"{record.schedule} on {host} {_HEADLINES[notice.event]}."
        f" Due {record.scheduled_for}, {outcome_in_words(record)}."
    )
    message = {"event": notice.event, "text": text, "host": host, **msgspec.to_builtins(record)}
    if notice.with_output and (ticket := record.ticket):
        output, _ = reading.read_now(lambda reader: reader.output(ticket, 0))
        message["output"] = output[-MAX_OUTPUT_BYTES:].decode(errors="replace")
    return message


@cache
def _tls() -> "ssl.SSLContext":
    import httpx

    return httpx.create_ssl_context()


def _post(url: str, message: dict[str, object] | None) -> Failure | None:
    import httpx

    with (
        httpx.Client(verify=_tls(), timeout=TIMEOUT_S) as client,
        client.stream("POST", url, json=message) as response,
    ):
        return _judge(response)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()


def _judge(response: "httpx.Response") -> Failure | None:
    status = response.status_code
    if response.is_success:
        return None
    return Failure(f"http_{status}", is_final=status < 500 and status not in (408, 425, 429))


def _apprise(notice: Notice, message: dict[str, object]) -> Failure | None:
    import apprise

    sent = apprise.Apprise(notice.url.text, apprise.AppriseAsset(async_mode=False)).notify(
        title=f"schedsup: {notice.record.schedule}",
        body="\n\n".join(str(message[key]) for key in ("text", "output") if message.get(key)),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType(_APPRISE_TYPES.get(notice.event, "failure")),
    )
    return None if sent else Failure("not_accepted")
