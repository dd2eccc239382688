"""Outside services. A proxy on loopback stands in for each, so their names are never looked up."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import apprise
import pytest
import requests

from live import once, until
from schedsup.alerts import by_apprise
from schedsup.alerts.formats import Message, message_of, webhook_request
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.records import Record
from schedsup_actors.policy.alert_rules import Alert

MENTIONS = "@everyone a@here <!channel> <@U1> <@&1> <users/all> <at>All</at> @**all** ``` & END"
OUTPUT = "<é> 🚀 &\n" * 3000 + MENTIONS
MENTION = re.compile(r"@(everyone|here|U1|&1|\*)|!channel|<users/|<at>")
CHATS = {
    "discord": "http://discord.com/api/webhooks/1/token",
    "slack": "http://hooks.slack.com/services/T/B/token",
    "google": "http://chat.googleapis.com/v1/spaces/A/messages?key=k&token=t%3D",
    "connector": "http://shop.webhook.office.com/webhookb2/a@b/IncomingWebhook/c/d",
    "logic": "http://prod-1.westus.logic.azure.com/workflows/a/triggers/manual/paths/invoke?sig=s",
    "flow": "http://a.b.environment.api.powerplatform.com/powerautomate/automations/direct"
    "/workflows/a/triggers/manual/paths/invoke?sig=s",
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.heard.setdefault(self.path, []).append((self.command, body, time.monotonic()))
        status, headers, text = self.server.first_answers.pop(self.path, (200, {}, b"1"))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def services(live):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.first_answers = {}, {}
        live.environment["ALL_PROXY"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def notice_to(url, event="failure"):
    record = Record(1, 0, 1, "job", "job", 0, 0, "timer", "skipped")
    return Alert("key", Secret(url), event, False, record, True, 0)


def test_each_chat_gets_its_format_with_the_end_of_the_output_as_text(live, services):
    live.write("output", OUTPUT)
    urls = [*CHATS.values(), "http://plain.test/"]
    live.configure(once("job", command="cat output; false", notify=urls, notify_output=True))
    live.cli("tick")
    sent = {name: services.heard[url][0][1] for name, url in CHATS.items()}

    assert sent["discord"].pop("allowed_mentions") == {"parse": []}
    for name, key, limit in [
        ("discord", "content", 2000),
        ("slack", "text", 4000),
        ("google", "text", 4000),
    ]:
        text = sent[name].pop(key)
        assert sent[name] == {}
        assert limit - 20 < len(text.encode("utf-16-le")) / 2 <= limit
        assert re.match(r"job on \S+ failed\..*\n```\n…", text)
        assert text.endswith(" END\n```")
        assert text.count("```") == 2
        assert name != "slack" or ("&lt;!channel&gt;" in text and "<" not in text)
        assert name != "google" or not MENTION.search(text)
    for name in ("connector", "logic", "flow"):
        [attachment] = sent[name]["attachments"]
        assert sent[name]["type"] == "message"
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        headline, output = attachment["content"]["body"]
        assert "exit code 1" in headline["text"]
        assert output["inlines"][0]["text"].replace("\u200b", "").endswith(MENTIONS)
        assert not MENTION.search(json.dumps(sent[name]))
        assert len(json.dumps(sent[name]).encode("utf-16")) < 28_000
    assert (sent["flow"]["event"], sent["flow"]["exit_code"]) == ("failure", 1)
    assert services.heard["http://plain.test/"][0][1]["output"].endswith(MENTIONS)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://canary.discordapp.com:443/api/v10/webhooks/1/t?thread_id=2", "content"),
        ("https://outlook.office.com/webhook/a/IncomingWebhook/b/c", "attachments"),
        ("https://a.api.high.powerplatform.microsoft.us:443/x/workflows/a/triggers", "attachments"),
        ("https://discord.com.example.test/api/webhooks/1/t", "event"),
        ("https://example.test/discord.com/api/webhooks/1/t", "event"),
    ],
)
def test_a_service_is_known_by_its_address(url, key):
    request = webhook_request(url, Message("text", None, {"event": "failure"}))
    assert key in request.body
    assert request.url == url


def test_discords_endpoint_for_slacks_format_gets_no_mentions_either():
    request = webhook_request(CHATS["discord"] + "/slack", Message("text", MENTIONS, {}))
    assert (request.url, request.body["allowed_mentions"]) == (CHATS["discord"], {"parse": []})


def test_a_slack_workflow_gets_the_fields_without_mentions():
    body = webhook_request("https://hooks.slack.com/triggers/T/1/t", Message("", MENTIONS, {})).body
    assert body["output"].replace("\u200b", "") == MENTIONS
    assert not MENTION.search(body["output"])


def test_a_clock_alert_names_the_time_and_the_way_out():
    text = message_of(notice_to("", "clock"), "host", None).text
    assert "will not run until after 1970-01-01T00:00:00" in text
    assert "`schedsup schedule reset job`" in text


@pytest.mark.parametrize(
    ("url", "key"),
    [
        (f"discord://{'1' * 18}/{'t' * 64}", "content"),
        ("slack://T1/B1/token", "text"),
        ("gchat://space/key/token", "text"),
        ("mmost://chat.test/token", "text"),
        ("workflow://flow.test/workflow/signature", "text"),
    ],
)
def test_an_apprise_chat_gets_what_fits_and_no_mention(monkeypatch, url, key):
    bodies = []

    def accept(session, request, **options):
        bodies.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    def texts(value):
        if isinstance(value, dict):
            yield from filter(None, [value.get(key)])
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            yield from texts(item)

    monkeypatch.setattr(by_apprise, "_plain_send", accept)
    assert by_apprise.send(notice_to(url), Message("It failed", OUTPUT * 2, {})) is None

    [body] = bodies
    text = max(texts(body), key=len)
    assert "It failed" in text
    assert text.endswith("END")
    assert len(text) <= apprise.Apprise.instantiate(url).body_maxlen
    assert not MENTION.search(json.dumps(body))
    assert "allow_mentions" not in body


def test_uptime_kuma_is_told_up_or_down_and_not_of_a_start(live, services):
    url = "http://kuma.test/api/push/{}?status=up&msg=OK&ping="
    live.configure(*(once(name, command=name, ping=url.format(name)) for name in ("true", "false")))
    live.cli("tick")
    live.cli("tick")
    heard = [
        (method, urlsplit(url).path, dict(parse_qsl(urlsplit(url).query)))
        for url, requests in sorted(services.heard.items())
        for method, _, _ in requests
    ]
    assert heard == [
        ("GET", "/api/push/false", {"status": "down", "msg": "failed: exit code 1"}),
        ("GET", "/api/push/true", {"status": "up", "msg": "OK"}),
    ]


def test_an_answer_decides_whether_and_when_an_alert_is_retried(live, services):
    throttled = b"Microsoft Teams endpoint returned HTTP error 429 with ContextId tcid=0"
    services.first_answers |= {
        "http://busy.test/": (429, {"Retry-After": "3"}, b""),
        "http://apprise.test/busy": (503, {"Retry-After": "3"}, b""),
        "http://apprise.test/gone": (400, {}, b""),
        CHATS["connector"]: (200, {}, throttled),
    }
    urls = [url.replace("http://apprise", "json://apprise") for url in services.first_answers]
    supervisor = live.run(once("job", command="false", notify=urls))
    until(lambda: len(supervisor.events("notify.delivered", attempts=2)) == 3)
    supervisor.expect("notify.abandoned", attempts=1, error="http_400")
    for url in ("http://busy.test/", "http://apprise.test/busy"):
        (*_, first_s), (*_, second_s) = services.heard[url]
        assert second_s - first_s >= 3
