"""A precheck that crashes, and the guards of a self-schedule."""

import shlex
import sys

from live import SCHEDSUP, once, until

PYTHON = shlex.quote(sys.executable)


def test_a_precheck_that_crashes_fails_and_one_that_only_complains_skips(live):
    live.configure(
        once("crashes", command="true", precheck=f"{PYTHON} -c '{{}}[0]'"),
        once("complains", command="true", precheck="echo 'Error: no news' >&2; exit 1"),
    )
    live.cli("tick")
    [crashed], [skipped] = live.history("crashes"), live.history("complains")
    assert (crashed["state"], crashed["error_code"]) == ("failed", "precheck")
    assert "KeyError" in live.cli("logs", "crashes").stdout
    assert (skipped["disposition"], skipped["reason"]) == ("skipped", "precheck")
    assert live.cli("logs", skipped["ticket"]).stdout == "Error: no news\n"


def test_a_self_schedule_has_its_creators_guards_and_stops_with_it(live):
    create = f"{shlex.join(SCHEDSUP)} schedule self again --when 'every 1h' --prompt-file -"
    command = f'if [ "$(cat)" = first ]; then echo later | {create}; fi'
    guards = {"verify": "test ! -e broken", "pause_after_failures": 1}
    sessions = {"main": {"command": command, "schedule_self": True}}
    live.run(once("first", session="main", prompt="first", **guards), sessions=sessions)
    assert live.ended("first")["state"] == "completed"
    name = "self:main:again"

    live.cli("schedule", "disable", "first")
    assert not live.json("schedule", "show", name)["enabled"]
    assert "is disabled" in live.cli("schedule", "run", name, code=1).stderr

    live.cli("schedule", "enable", "first")
    live.write("broken")
    assert "its verify failed" in live.cli("schedule", "run", name, code=1).stderr
    until(lambda: live.json("schedule", "show", name).get("paused"))
