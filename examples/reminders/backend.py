"""A backend that sets, moves and cancels reminders, and is called when one is due.

    pip install schedsup standardwebhooks
    export SCHEDSUP_URL=http://127.0.0.1:8750 SCHEDSUP_TOKEN=$(openssl rand -hex 16)
    export BACKEND_URL=http://127.0.0.1:8000 WEBHOOK_SECRET=whsec_$(openssl rand -base64 24)
    schedsup run --listen 127.0.0.1:8750 &
    python backend.py &

    curl -X PUT $BACKEND_URL/reminders/tea -d '{"when": "in 1h", "text": "Tea is ready."}'
    curl -X PUT $BACKEND_URL/reminders/tea -d '{"when": "in 5s", "text": "Tea is ready."}'
    curl -X DELETE $BACKEND_URL/reminders/tea

It keeps no timers and no table of reminders, so it can restart at any time.
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from standardwebhooks import Webhook, WebhookVerificationError

WEBHOOK = Webhook(os.environ["WEBHOOK_SECRET"])
Answer = tuple[int, str]


def edit_entry(method: str, reminder: str, entry: dict[str, object] | None = None) -> Answer:
    request = Request(
        f"{os.environ['SCHEDSUP_URL']}/v1/entries/reminder:{quote(reminder, safe='')}",
        None if entry is None else json.dumps(entry).encode(),
        {"Authorization": f"Bearer {os.environ['SCHEDSUP_TOKEN']}"},
        method=method,
    )
    try:
        with urlopen(request, timeout=10) as response:
            due = json.load(response)["data"].get("next_at")
            return response.status, f"due at {due}" if due else "done"
    except HTTPError as refusal:
        return refusal.code, json.load(refusal)["error"]["message"]


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self) -> None:
        """Sets a reminder, or moves it."""
        try:
            asked = json.loads(self.body())
            entry = {
                "when": asked["when"],
                "session": "backend",
                "payload": {"text": asked["text"]},
            }
        except (ValueError, KeyError, TypeError):
            self.answer(400, "send JSON with when and text")
        else:
            self.answer(*edit_entry("PUT", self.path.removeprefix("/reminders/"), entry))

    def do_DELETE(self) -> None:
        self.answer(*edit_entry("DELETE", self.path.removeprefix("/reminders/")))

    def do_POST(self) -> None:
        """schedsup's call. A retry has the same webhook-id: record that to act only once."""
        try:
            call = WEBHOOK.verify(self.body(), dict(self.headers))
        except (WebhookVerificationError, ValueError):
            self.answer(401, "the signature is missing or wrong")
        else:
            print(f"{call['schedule']}: {call['payload']['text']}", flush=True)
            self.answer(200, "reminded")

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


if __name__ == "__main__":
    port = urlsplit(os.environ["BACKEND_URL"]).port or 8000
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        print("listening", flush=True)
        server.serve_forever()
