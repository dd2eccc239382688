"""What runs are handed, and how an agent's run ends when its CLI misbehaves."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from live import once

ANSWER = (
    """echo '{"type":"item.completed","item":{"type":"agent_message","text":"Fine."}}';"""
    """printf '{"type":"turn.completed"}'"""
)
SCOPE = {"scope": {"tools": ["Read"], "until": "90s"}, "enforces": ["tools"]}


def run_as_codex(live, script):
    """The only programs on the PATH are the script, if any, and those that it names in full."""
    if script is not None:
        live.write("codex", f'#!/bin/sh\n[ "$1" = --version ] && exit\n{script}\n').chmod(0o755)
    env = {"PATH": str(live.folder), "HOME": str(live.folder), "CODEX_HOME": str(live.folder)}
    supervisor = live.run(once("job", agent="codex", prompt="Hello.", env=env))
    return supervisor, live.ended("job")


@pytest.mark.parametrize(
    ("script", "code", "text"),
    [
        (None, "executable_not_found", "cannot start codex"),
        ("echo '{\"type\": 1}'; echo '{\"'", "no_result", "without a result"),
        ("echo 'unknown flag' >&2; exit 2", "exit", "unknown flag"),
        (f"{ANSWER}; exit 3", "exit", "Fine."),
    ],
)
def test_only_a_result_and_exit_0_together_are_success(live, script, code, text):
    _, record = run_as_codex(live, script)
    assert (record["state"], record["error_code"]) == ("failed", code)
    assert text in live.cli("logs", "job").stdout


def test_an_endless_line_is_dropped_in_bounded_memory(live):
    flood = """import sys; [sys.stdout.write('{"' * 500_000) for _ in range(200)]; print()"""
    live.write("flood.py", flood)
    supervisor, record = run_as_codex(live, f"{sys.executable} flood.py; {ANSWER}")
    assert record["state"] == "completed"
    assert live.cli("logs", "job").stdout == "Fine.\n"
    if sys.platform == "linux":
        for launcher in supervisor.workers("launcher"):
            status = Path(f"/proc/{launcher.pid}/status").read_text()
            assert int(status.split("VmHWM:")[1].split()[0]) < 100_000  # in KiB


@pytest.mark.parametrize("runner", ["command", "python"])
def test_a_token_and_a_scope_are_for_their_own_run_alone(live, runner):
    live.write(
        "jobs.py",
        """
        import json, os

        def tell(run=None):
            token, folder = map(os.environ.get, ("SCHEDSUP_RUN_TOKEN", "SCHEDSUP_STATE_DIR"))
            assert not run or run.token == token
            scope = run.scope if run else json.loads(os.environ["SCHEDSUP_SCOPE"])
            print(json.dumps([token, folder, scope]))
        """,
    )
    command = [sys.executable, "-c", "import jobs; jobs.tell()"]
    keys = {"command": command} if runner == "command" else {"python": "jobs:tell"}
    live.run(
        once("first", session="able", prompt="Hello."),
        {"name": "second", "when": "manual", **keys},
        sessions={"able": {"schedule_self": True, **keys, **SCOPE}},
    )
    live.ended("first")
    live.cli("schedule", "run", "second")
    token, folder, scope = json.loads(live.cli("logs", "first").stdout)
    assert token and (folder, scope) == (str(live.state_dir), {"tools": ["Read"], "until": 90})
    assert json.loads(live.cli("logs", "second").stdout) == [None, None, {}]


def test_a_url_is_sent_its_scope_and_a_token_only_if_it_has_one(live):
    bodies = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            bodies[body["schedule"]] = body
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        live.run(
            once("first", session="able", prompt="Hello."),
            once("second", url=url),
            sessions={"able": {"url": url, "schedule_self": True, **SCOPE}},
        )
        live.ended("first"), live.ended("second")
        server.shutdown()
    assert bodies["first"]["token"]
    assert bodies["first"]["scope"] == {"tools": ["Read"], "until": 90}
    assert "token" not in bodies["second"] and bodies["second"]["scope"] == {}


def test_an_agent_that_cannot_be_prepared_harms_no_other_run(live):
    (live.folder / "loop").symlink_to("loop")
    env = {"PATH": str(live.folder), "HOME": str(live.folder)}
    supervisor = live.run(
        once("other", command="sleep 0.5"),
        once("job", agent="codex", prompt="Hello.", cwd="loop", env=env),
    )
    assert (live.ended("job")["state"], live.ended("other")["state"]) == ("failed", "completed")
    assert not supervisor.events("actor.restarted")


@pytest.mark.parametrize("last", ['"result","result":[]', '"control_request"'])
def test_claude_is_not_left_waiting_for_input(live, last):
    script = f"""#!/bin/sh
        read question; echo '{{"type":"control_response","response":{{}}}}'
        read prompt; echo '{{"type":{last}}}'
        read more || exit 0
    """
    live.write("claude", script).chmod(0o755)
    env = {"PATH": str(live.folder), "HOME": str(live.folder)}
    live.run(once("job", agent="claude", prompt="Hello.", env=env))
    assert live.ended("job")["error_code"] == "no_result"
