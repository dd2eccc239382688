"""examples/reminders, against a real supervisor."""

import socket
import sys

import httpx

from live import until
from pages import ROOT

EXAMPLE = ROOT / "examples" / "reminders"


def test_reminders_are_set_moved_and_cancelled_and_only_a_signed_call_counts(live):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    env = {"BACKEND_URL": url, "WEBHOOK_SECRET": "whsec_" + "abcd" * 8, "SCHEDSUP_TOKEN": "t"}
    live.config.write_text((EXAMPLE / "schedules.toml").read_text())
    address = live.start("--listen", "127.0.0.1:0", env=env).expect("ready")["listen"]
    env |= {"SCHEDSUP_URL": f"http://{address}", "no_proxy": "*"}
    backend = live.spawn(sys.executable, EXAMPLE / "backend.py", env=env)
    until(lambda: "listening" in backend.stdout)

    with httpx.Client(base_url=url, trust_env=False) as http:

        def remind(name, when):
            return http.put(f"/reminders/{name}", json={"when": when, "text": "Now."}).status_code

        assert (remind("tea", "in 1h"), remind("nap", "in 1h")) == (201, 201)
        assert [http.delete("/reminders/nap").status_code for _ in range(2)] == [200, 404]
        assert (remind("tea", "soon"), remind("tea", "in 1s")) == (400, 200)
        unsigned = {"schedule": "reminder:nap", "payload": {"text": "Now."}}
        assert http.post("/due", json=unsigned).status_code == 401

    assert live.ended("reminder:tea")["state"] == "completed"
    assert backend.stdout.splitlines() == ["listening", "reminder:tea: Now."]
