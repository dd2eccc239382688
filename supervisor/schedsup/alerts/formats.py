"""The request that each kind of receiver is sent, and what its answer's status means.

A run's output is anybody's text, so in a chat it mentions nobody and cannot leave its code block.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from schedsup.service.outcomes import outcome_in_words
from schedsup_actors.agents.credentials import login_advice
from schedsup_actors.model.records import view
from schedsup_actors.policy.alert_rules import Alert, Digest
from schedsup_actors.system.http_client import retry_after_ms
from schedsup_actors.timing import format_duration, format_instant

Json = dict[str, object]

_HEADLINES = {
    "success": "succeeded",
    "failure": "failed",
    "indeterminate": "was cut off",
    "missed": "did not run",
    "recovery": "works again",
    "paused": "is paused after repeated failures, until `schedsup schedule enable`",
}
_DIGEST_HEADLINES = {
    "failure": "failed",
    "indeterminate": "cut off",
    "missed": "did not run",
    "recovery": "working again",
    "paused": "paused after repeated failures",
    "stale": "without a completed run for too long",
    "slow": "running for too long",
    "clock": "held back, as the clock has already shown that time",
}
_MAX_STEPS_NAMED = 10
_PING_PATHS = {"start": "/start", "success": "", "fail": "/fail"}
_UPTIME_KUMA_PATH = re.compile(r".*/api/push/[^/]+/?")

_ZERO_WIDTH_SPACE = "\u200b"
# The first character of @everyone, <users/all>, <at>, (met)all(met), [CQ:at] and their like.
# Apprise makes <!channel> even of `!channel>`.
_MENTION_START = re.compile(r"[@<](?=\S)|!(?=\w)|\((?=met\))|\[(?=CQ:)")
_MARKUP_START = re.compile(r"\](?=\()|`(?=`)")  # a link that hides its address, or a code block


class Message(NamedTuple):
    """An alert's content, before it is put into a receiver's format."""

    text: str
    output: str | None  # None unless it was asked for
    fields: Json
    is_answer: bool = False  # then `output` is an agent's answer


class Request(NamedTuple):
    method: str
    url: str
    body: Json | None = None
    refusal: re.Pattern[bytes] | None = None  # finds the real status in the body of a 200


def message_of(alert: Alert, host: str, output: str | None) -> Message:
    if alert.digest:
        return _digest_message(alert, alert.digest, host)
    record = view(alert.record)
    if alert.event == "clock":
        news = (
            f"will not run until after {record.scheduled_for}, as the clock has already shown"
            f" that time. If the clock was wrong, run `schedsup schedule reset {record.schedule}`."
        )
    elif alert.event == "stale":
        news = f"has not completed a run since {record.scheduled_for}."
    elif alert.event == "slow":
        so_far_ms = alert.made_ms - alert.record.started_ms
        so_far = format_duration(so_far_ms - so_far_ms % 1000 or so_far_ms)
        news = f"is still running after {so_far}. Due {record.scheduled_for}."
    elif alert.answer is not None:
        news, output = "says:", alert.answer.text
    else:
        news = f"{_HEADLINES[alert.event]}. Due {record.scheduled_for}, {outcome_in_words(record)}."
    if alert.logged_out:
        news += f" {login_advice(alert.logged_out)}"
    who, fields = (
        record.schedule,
        {"event": alert.event, "host": host, **msgspec.to_builtins(record)},
    )
    if skipped := alert.skipped:
        more = len(skipped) - _MAX_STEPS_NAMED
        names = ", ".join(skipped[:_MAX_STEPS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        news += f" Skipped because of it: {names}."
        fields["skipped"] = list(skipped)
    if alert.description:
        who += " (" + _MARKUP_START.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", alert.description) + ")"
        fields["description"] = alert.description
    # Chats that take Slack's format at any address, such as Mattermost, show `text`.
    text = without_mentions(f"{who} on {host} {news}")
    return Message(text, output, fields, alert.answer is not None)


def _digest_message(alert: Alert, digest: Digest, host: str) -> Message:
    first_at, last_at = format_instant(alert.made_ms), format_instant(digest.last_ms)
    text = (
        f"{digest.count:,} more on {host} from {first_at} to {last_at}:"
        f" {_DIGEST_HEADLINES[alert.event]}. Among them: {', '.join(digest.names)}."
    )
    fields: Json = {
        "event": "digest",
        "host": host,
        "id": str(alert.record.id),
        "topic": alert.event,
        "count": digest.count,
        "names": list(digest.names),
        "first_at": first_at,
        "last_at": last_at,
    }
    return Message(without_mentions(text), None, fields)


def without_mentions(text: str) -> str:
    """It looks the same, but no chat finds a mention in it."""
    return _MENTION_START.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def shorten(message: Message, fits: Callable[[Message], bool]) -> Message:
    """Keep as much of the output's end, or an answer's start, as fits; else of the text's start."""
    if fits(message):
        return message
    text, output = message.text, message.output or ""

    def cut(characters: int) -> Message:
        if characters < len(output) and message.is_answer:
            return message._replace(output=output[: len(output) - characters] + "…")
        if characters < len(output):
            return message._replace(output="…" + output[characters:])
        return message._replace(text=text[: len(output) + len(text) - characters], output=None)

    cuts = range(len(output) + len(text) - 1)  # an empty message would be refused
    return cut(bisect_left(cuts, True, key=lambda characters: fits(cut(characters))))


def is_needless(alert: Alert) -> bool:
    """Uptime Kuma knows only up and down, and a start is neither."""
    return alert.event == "start" and _is_uptime_kuma(alert.url.text)


def _is_uptime_kuma(url: str) -> bool:
    return bool(_UPTIME_KUMA_PATH.fullmatch(urlsplit(url).path))


def ping_request(alert: Alert) -> Request:
    url = urlsplit(alert.url.text)
    if not _is_uptime_kuma(alert.url.text):
        path = url.path.rstrip("/") + _PING_PATHS[alert.event]
        return Request("POST", url._replace(path=path).geturl())
    query = dict(parse_qsl(url.query, keep_blank_values=True)) | {"status": "up"}
    if alert.event == "fail":
        query |= {"status": "down", "msg": outcome_in_words(view(alert.record))}
    return Request("GET", url._replace(query=urlencode(query)).geturl())


def _plain(message: Message) -> Json:
    if message.is_answer:  # in `text` too, which is all that some chats show
        text = _with_code_block(without_mentions_in_output(message))
        return {**message.fields, "text": text, "answer": message.output}
    output = {} if message.output is None else {"output": message.output}
    return {**message.fields, "text": message.text, **output}


def _plain_without_mentions(message: Message) -> Json:
    return _plain(without_mentions_in_output(message))


def _with_code_block(message: Message) -> str:
    if not (output := (message.output or "").rstrip()):
        return message.text
    output = re.sub("`(?=`)", f"`{_ZERO_WIDTH_SPACE}", output)
    return f"{message.text}\n```\n{output}\n```"


def _discord(message: Message) -> Json:
    return {"content": _with_code_block(message), "allowed_mentions": {"parse": []}}


def _slack(message: Message) -> Json:
    text = _with_code_block(message)
    return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")}


def _google_chat(message: Message) -> Json:
    return {"text": _with_code_block(without_mentions_in_output(message))}


def _teams(message: Message) -> Json:
    body: list[Json] = [{"type": "TextBlock", "text": message.text, "wrap": True}]
    if output := without_mentions_in_output(message).output:
        run = {"type": "TextRun", "text": output, "fontType": "Monospace"}  # not Markdown
        body.append({"type": "RichTextBlock", "inlines": [run]})
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": body,
        "msteams": {"width": "Full"},
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _workflow(message: Message) -> Json:
    """Any flow of Power Automate or Logic Apps has such a URL, and may read the plain fields."""
    return _plain_without_mentions(message) | _teams(message)


def without_mentions_in_output(message: Message) -> Message:
    return message._replace(output=message.output and without_mentions(message.output))


def _text_within(key: str, limit: int) -> Callable[[Json], bool]:
    """In UTF-16 units, the stricter way to count characters."""
    return lambda body: len(str(body[key]).encode("utf-16-le")) // 2 <= limit


def _fits_teams(body: Json) -> bool:
    """Teams takes 28 KB, and counts two bytes for a character."""
    return len(json.dumps(body)) <= 13_000


class _Chat(NamedTuple):
    """A chat service whose webhooks are recognised by their URL."""

    address: str  # a pattern for the start of host and path
    render: Callable[[Message], Json]
    fits: Callable[[Json], bool]
    refusal: re.Pattern[bytes] | None = None


_CHATS = (
    _Chat(
        r"(\w+\.)?discord(app)?\.com/api/(v\d+/)?webhooks/", _discord, _text_within("content", 2000)
    ),
    _Chat(r"hooks\.slack(-gov)?\.com/services/", _slack, _text_within("text", 4000)),
    # Slack's workflows, whose author picks among the fields
    _Chat(r"hooks\.slack(-gov)?\.com/", _plain_without_mentions, lambda _: True),
    _Chat(r"chat\.googleapis\.com/", _google_chat, _text_within("text", 4000)),
    _Chat(
        r"([^/]+\.webhook|outlook)\.office(365)?\.(com|us)/webhook",
        _teams,
        _fits_teams,
        re.compile(rb"Microsoft Teams endpoint returned HTTP error ([0-9]{3})"),
    ),
    _Chat(
        r"[^/]+\.(logic\.azure|powerplatform|appsplatform)\.[^/]+/(.+/)?workflows/",
        _workflow,
        _fits_teams,
    ),
)


def webhook_request(url: str, message: Message) -> Request:
    parts = urlsplit(url)
    for chat in _CHATS:
        if re.match(chat.address, f"{parts.hostname}{parts.path}"):
            break
    else:
        return Request("POST", url, _plain(message))
    if chat.render is _discord:  # its endpoint for Slack's format cannot turn mentions off
        url = parts._replace(path=parts.path.removesuffix("/slack")).geturl()
    body = chat.render(shorten(message, lambda shorter: chat.fits(chat.render(shorter))))
    return Request("POST", url, body, chat.refusal)


class Failure(NamedTuple):
    """Why an attempt at an alert failed, and whether and when to try again."""

    error: str  # never quotes the URL
    is_final: bool = False  # another attempt would fare no better
    retry_after_ms: int | None = None


def failure_of(status: int, headers: Mapping[str, str]) -> Failure | None:
    if 200 <= status < 300:
        return None
    if status < 500 and status not in (408, 425, 429):
        return Failure(f"http_{status}", is_final=True)
    return Failure(f"http_{status}", retry_after_ms=retry_after_ms(headers))
