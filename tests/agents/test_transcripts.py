"""Transcripts, rate limits and failed logins, on the real CLIs."""

import json
import time
from datetime import UTC, datetime

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call, Refusal, Silence
from live import SCHEDSUP, having, once, until
from schedsup_actors.agents.codex_events import reset_s

each_cli = pytest.mark.parametrize("cli", ["claude", "codex", "pi"])
PROMPT = "A private matter."
LOGINS = {"claude": "claude auth login", "codex": "codex login", "pi": "/login"}


def reading(project, cli):
    path = str(project.live.write("note", "tulips\n"))
    return {
        "claude": Call("Read", {"file_path": path}),
        "codex": Call("exec_command", {"cmd": f"cat {path}"}),
        "pi": Call("read", {"path": path}),
    }[cli]


def forbidden(cli):
    return {
        "claude": Call("Bash", {"command": "touch weeds"}),
        "codex": Call("exec_command", {"cmd": "touch weeds"}),
        "pi": Call("read", {"path": "/proc/weeds"}),
    }[cli]


def rate_limit(lifts_s):
    """As each provider words it."""
    headers = {
        "retry-after": lifts_s - int(time.time()),
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": lifts_s,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }
    return Refusal("slow down", 429, {"type": "usage_limit_reached", "resets_at": lifts_s}, headers)


def subscribe_and_give_up_at_once(project):
    """Claude Code names a reset time only for a subscription. All three would retry for long."""
    environment = project.live.environment
    environment["CLAUDE_CODE_OAUTH_TOKEN"] = environment.pop("ANTHROPIC_API_KEY")
    environment["CLAUDE_CODE_MAX_RETRIES"] = "0"
    environment |= {"HTTPS_PROXY": project.model.url, "NO_PROXY": "127.0.0.1"}  # nothing leaves
    codex, pi = project.home / ".codex/config.toml", project.home / ".pi/agent/settings.json"
    write(codex, codex.read_text() + "\nstream_max_retries = 0\n")
    write(pi, json.loads(pi.read_text()) | {"retry": {"enabled": False}})


@each_cli
def test_a_rate_limit_is_waited_out_and_a_failed_login_is_not(project, hook, cli):
    project.need(NODE_BIN / cli)
    subscribe_and_give_up_at_once(project)
    live, lifts_s = project.live, int(time.time()) + 7200
    project.model.will(reading(project, cli), forbidden(cli), rate_limit(lifts_s))
    keys = {"retries": 1, "notify": [hook.url], "notify_output": True, "timezone": "Asia/Kolkata"}
    supervisor = live.run(once("job", agent=cli, prompt=PROMPT, context="continue", **keys))
    waiting = supervisor.expect("run.retrying")
    assert (waiting["error_code"], waiting["tokens"]) == ("rate_limited", 2200)
    assert -1 <= datetime.fromisoformat(waiting["retry_at"]).timestamp() - lifts_s < 120

    events = project.transcript
    calls, results = having(events, type="tool_call"), having(events, type="tool_result")
    assert [call["call_id"] for call in calls] == [result["call_id"] for result in results]
    assert [result["outcome"] for result in results] == ["ok", "denied"]
    assert "tulips" in results[0]["text"] and "weeds" in str(calls[1]["arguments"])
    assert sum(event.get("tokens", 0) for event in events) == 2200
    assert events[-1]["type"] == "error" and PROMPT not in str(events)

    live.cli("cancel", "job")
    project.model.will(reading(project, cli), Refusal("no such key", 401))
    live.cli("schedule", "run", "job", code=1)
    failed = live.ended("job", 2)
    assert (failed["error_code"], failed["tokens"]) == ("auth_failed", 1100)
    assert "attempts" not in failed
    [alert] = until(lambda: having([body for _, body in hook.heard], error_code="auth_failed"))
    assert LOGINS[cli] in alert["text"]
    assert "tulips" not in supervisor.stdout + supervisor.stderr + str(hook.heard)


@each_cli
def test_a_transcript_is_followed_as_it_goes_and_outlives_kill_9(project, cli):
    project.need(NODE_BIN / cli)
    project.model.will(reading(project, cli), Silence())
    supervisor = project.live.run(once("job", agent=cli, prompt=PROMPT))
    supervisor.expect("run.started")
    follower = project.live.spawn(*SCHEDSUP, "logs", "job", "--transcript", "-f")
    until(lambda: "tulips" in follower.stdout)
    for process in (*supervisor.workers("launcher"), supervisor):
        process.kill()
    [result] = having(project.transcript, type="tool_result")
    assert "tulips" in result["text"]


@pytest.mark.parametrize(
    ("words", "lifts"),
    [
        ("or try again at 12:05 PM.", "2027-01-04T06:36Z"),
        ("Try again at Jan 8th, 2027 12:16 AM.", "2027-01-07T18:47Z"),
        ("Try again at Feb 31st, 2027 1:00 AM.", None),
        ("Try again later.", None),
    ],
)
def test_codex_names_a_reset_in_its_own_zone(words, lifts):
    now_s = datetime(2027, 1, 4, 3, tzinfo=UTC).timestamp()
    expected_s = lifts and datetime.fromisoformat(lifts).timestamp()
    assert reset_s(words, "Asia/Kolkata", now_s) == expected_s


def test_a_command_that_codex_is_slow_to_deny_is_told_once(project):
    project.need(NODE_BIN / "codex")
    project.model.will(Call("exec_command", {"cmd": "sleep 0.5; touch weeds"}), "No luck.")
    project.live.run(once("job", agent="codex", prompt=PROMPT, context="continue")).expect(
        "run.finished"
    )
    calls, results = (having(project.transcript, type=f"tool_{x}") for x in ("call", "result"))
    assert (len(calls), [result["outcome"] for result in results]) == (1, ["denied"])
