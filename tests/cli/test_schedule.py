"""The `schedule` commands give the same results alone, through a supervisor, and remotely."""

import json
import signal

import pytest

from live import SCHEDSUP, is_alive, once, until

RESOURCE = {"sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "first words"}
ENTRIES = (
    {"name": "yearly", "when": "@yearly", "command": "echo ran"},
    {"name": "broken", "when": "manual", "command": "exit 3"},
    {"name": "slow", "when": "manual", "command": "echo $$ > pid; echo begun; exec sleep 600"},
)


@pytest.fixture(params=["alone", "socket", "remote"])
def way(request, live):
    """The flags that reach the service in that way."""
    live.configure(*ENTRIES, sessions={"main": {"command": "cat"}})
    if request.param == "alone":
        return ()
    address = live.start("--listen", "127.0.0.1:0").expect("ready")["listen"]
    remote = ("--url", f"http://{address}", "--token-file", live.state_dir / "token")
    return remote if request.param == "remote" else ()


def private(live, name, text):
    path = live.write(name, text)
    path.chmod(0o600)
    return path


def test_a_resource_is_created_run_edited_and_deleted(live, way):
    file = private(live, "r.json", json.dumps(RESOURCE))
    created = live.json("schedule", "create", "r", "--file", file, *way)
    assert (created["revision"], created["prompt"]) == (0, "[private]")
    assert created["nextTriggerAt"].endswith("-01-01T00:00:00.000Z")

    prompt = private(live, "prompt.txt", "other words")
    stale = live.cli("schedule", "update", "r", "--file", file, "--revision", 7, *way, code=1)
    assert "revision" in stale.stderr
    assert live.json("schedule", "update", "r", "--prompt-file", prompt, *way)["revision"] == 1
    assert live.cli("schedule", "run", "r", *way).stdout == "other words"
    shown = live.json("schedule", "show", "r", *way)
    assert shown["lastTrigger"]["terminalTicket"]["state"] == "completed"
    assert (shown["revision"], shown["prompt"]) == (1, "[private]")

    assert live.json("schedule", "disable", "r", *way)["enabled"] is False
    assert live.json("schedule", "enable", "r", "--revision", 2, *way)["revision"] == 3
    assert [s["name"] for s in live.json("schedule", "list", "--session", "main", *way)] == ["r"]
    live.cli("schedule", "delete", "r", *way)
    assert "no schedule" in live.cli("schedule", "show", "r", *way, code=1).stderr


def test_an_entry_is_run_disabled_and_enabled(live, way):
    assert live.cli("schedule", "run", "yearly", *way).stdout == "ran\n"
    assert "exit code 3" in live.cli("schedule", "run", "broken", *way, code=1).stderr
    assert [record["source"] for record in live.json("history", *way)] == ["manual"] * 2

    live.cli("schedule", "disable", "yearly", *way)
    assert "next_at" not in live.json("schedule", "status", "yearly", *way)
    assert live.json("schedule", "status", *way)["enabledCount"] == 2
    assert "disabled" in live.cli("schedule", "run", "yearly", *way, code=1).stderr
    assert live.json("schedule", "enable", "yearly", *way)["next_at"].endswith("T00:00:00.000Z")


def test_a_run_is_followed_and_cancelled_from_other_commands(live, way):
    running = live.spawn(*SCHEDSUP, "schedule", "run", "slow", *way)
    pid = live.pid_in("pid")
    following = live.spawn(*SCHEDSUP, "logs", "-f", "slow", *way)
    until(lambda: following.stdout == "begun\n")
    assert "busy" in live.cli("schedule", "run", "slow", *way, code=1).stderr

    assert live.json("cancel", "slow", *way)["error_code"] == "cancelled"
    assert not is_alive(pid)
    assert (running.wait(), following.wait()) == (1, 0)


def test_an_interrupt_cancels_a_run_that_has_no_supervisor(live):
    live.configure(*ENTRIES)
    running = live.spawn(*SCHEDSUP, "schedule", "run", "slow")
    pid = live.pid_in("pid")
    running.send(signal.SIGINT)
    assert running.wait() == 130
    assert not is_alive(pid)
    assert live.ended("slow")["error_code"] == "shutdown"


def test_a_command_with_no_supervisor_starts_nothing_else(live):
    live.configure(once("eager", command="true"), *ENTRIES)
    live.cli("schedule", "run", "yearly")
    assert [record["schedule"] for record in live.history()] == ["yearly"]
    live.start()
    assert live.ended("eager")["state"] == "completed"


def test_a_disable_stands_through_a_restart(live):
    live.configure(once("eager", command="true"), once("other", command="true"))
    live.cli("schedule", "disable", "eager")
    live.start()
    live.ended("other")
    assert live.history("eager", disposition="admitted") == []


def test_status_tells_whether_a_supervisor_runs(live):
    supervisor = live.run(*ENTRIES)
    assert live.json("status")["pid"] == supervisor.pid
    supervisor.kill()
    assert live.json("status")["supervisor"] == "stopped"


def test_another_config_than_the_owners_is_an_error(live):
    live.run(*ENTRIES)
    other = live.write("other.toml")
    assert "schedules.toml" in live.cli("status", "-c", other, code=1).stderr


def test_the_shell_completes_names(live):
    live.configure(*ENTRIES)
    assert "_SCHEDSUP_COMPLETE" in live.cli("completion", "bash").stdout
    words = {"COMP_WORDS": "schedsup schedule run ye", "COMP_CWORD": "3"}
    completed = live.cli(env=words | {"_SCHEDSUP_COMPLETE": "bash_complete"})
    assert completed.stdout == "plain,yearly\n"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"when": "every 1h"}, "Next      at the next tick or start\n"),
        ({"when": "every 1h", "first_run": "next"}, "one period after the next tick or start"),
        ({"when": "@daily", "prompt": "words"}, "at the next tick or start, and then 20"),
        ({"when": "at 2020-01-01 00:00"}, "its time has passed"),
    ],
)
def test_the_next_run_of_a_new_schedule_is_told_truly(live, keys, words):
    live.configure({"name": "new", "command": "cat", **keys})
    assert words in live.cli("schedule", "show", "new").stdout


@pytest.mark.parametrize(
    ("keys", "timeout_ms"),
    [({}, 3_600_000), ({"timeout": "2h"}, 7_200_000), ({"timeout": "none"}, None)],
)
def test_a_resource_has_its_sessions_timeout_or_else_an_hour(live, keys, timeout_ms):
    live.configure(sessions={"main": {"command": "cat", **keys}})
    live.cli("schedule", "create", "r", "--file", private(live, "r.json", json.dumps(RESOURCE)))
    assert live.json("schedule", "status", "r").get("timeout_ms") == timeout_ms
