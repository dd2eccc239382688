"""Sends an alert to one of Apprise's URLs.

Apprise reports only success or failure, and takes no HTTP client. So `requests.Session.send` is
wrapped, to give its requests our proxy and certificates and to see their answers. Outside an
attempt of ours, the wrapper only passes the call on.
"""

from contextvars import ContextVar
from typing import Any

import apprise
import requests
from apprise.conversion import convert_between

from schedsup.alerts.formats import (
    Failure,
    Message,
    failure_of,
    shorten,
    without_mentions,
    without_mentions_in_output,
)
from schedsup_actors.policy.alert_rules import Alert
from schedsup_actors.system.http_client import authorities_path, describe_failure, proxy_for

_TYPES = {
    "success": "success",
    "recovery": "success",
    "missed": "warning",
    "slow": "warning",
    "answer": "info",
}
# These have no mentions, and programs read them, so the output stays exact.
_NOT_CHATS = ("form", "json", "mailto", "mqtt", "rsyslog", "syslog", "xml")
_TITLE_MARKUP_BYTES = 16  # around a title that Apprise puts into the body

_outcomes: ContextVar[list[Failure | None]] = ContextVar("outcomes")  # of an attempt's requests
_plain_send = requests.Session.send


def send(alert: Alert, message: Message) -> Failure | None:
    subject = f"{alert.event} digest" if alert.digest else alert.record.schedule
    url, title = alert.url.text, without_mentions(f"schedsup: {subject}")
    services = apprise.Apprise(url, apprise.AppriseAsset(async_mode=False))
    is_chat = url.partition(":")[0].lower().removesuffix("s") not in _NOT_CHATS

    def body_of(message: Message) -> str:
        output = (without_mentions_in_output(message) if is_chat else message).output
        return "\n\n".join(filter(None, (message.text, output)))

    message = shorten(message, lambda m: all(_fits(each, title, body_of(m)) for each in services))
    outcomes: list[Failure | None] = [None]
    _outcomes.set(outcomes)
    sent = services.notify(
        title=title,
        body=body_of(message),
        body_format=apprise.NotifyFormat.TEXT,
        notify_type=apprise.NotifyType(_TYPES.get(alert.event, "failure")),
    )
    return None if sent else outcomes[-1] or Failure("not_accepted")


def _fits(service: Any, title: str, body: str) -> bool:
    if service.overflow_mode not in (apprise.OverflowMode.UPSTREAM, apprise.OverflowMode.TRUNCATE):
        return True  # the URL asks for all of it, in several messages or as a file
    markup = service.resolve_format(apprise.NotifyFormat.TEXT)
    room = service.body_maxlen
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        body, room = f"{title}\n{body}", room - _TITLE_MARKUP_BYTES
    if 0 < service.body_max_line_count < len(body.splitlines()) and "\n\n" in body:
        return False
    converted = convert_between(apprise.NotifyFormat.TEXT, markup, body)  # type: ignore[no-untyped-call]
    sizes = (len(form.encode()) for form in (converted, service.dialect_convert(converted, markup)))
    return bool(service.body_maxlen <= 0 or max(sizes) <= room)


def _send_request(
    session: requests.Session, request: requests.PreparedRequest, **options: Any
) -> requests.Response:
    if (outcomes := _outcomes.get(None)) is None:
        return _plain_send(session, request, **options)
    # Some plugins would sleep through a Retry-After, past the attempt's end, and then send again.
    if not _asks_to_wait(outcomes[-1]):
        try:
            proxy = proxy_for(request.url or "")
            options["proxies"] = {"all": str(proxy)} if proxy else {}
            if options.get("verify") is True:
                options["verify"] = authorities_path() or True
            response = _plain_send(session, request, **options)
        except Exception as error:
            outcomes.append(Failure(describe_failure(error)))
            raise
        outcomes.append(failure_of(response.status_code, response.headers))
        if not _asks_to_wait(outcomes[-1]):
            return response
        response.close()
    raise requests.RequestException("the service asks to wait")


def _asks_to_wait(failure: Failure | None) -> bool:
    return failure is not None and failure.retry_after_ms is not None


requests.Session.send = _send_request  # type: ignore[method-assign, assignment]
