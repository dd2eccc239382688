"""Stored entries with real processes: under ticks, across starts and reloads, and as hosts."""

import shlex
import time

from live import SCHEDSUP, ask, until
from schedsup.service.entries import EntryBatch
from schedsup_actors.timing import format_instant


def store(live, *entries):
    ask(live.state_dir, "store_entries", EntryBatch(list(entries)))


def test_a_tick_runs_what_is_due_once_and_a_start_runs_reboot(live):
    supervisor = live.run({"name": "other", "when": "manual", "command": "true"})
    store(
        live,
        {"name": "soon", "when": "in 1h", "command": "true"},
        {"name": "later", "when": "in 3h", "command": "true"},
        {"name": "boot", "when": "@reboot", "command": "true"},
    )
    supervisor.stop()
    now = ("--now", format_instant(int(time.time() + 7200) * 1000))
    shown = live.cli("tick", "--dry-run", *now).stdout
    assert ("soon" in shown, "later" in shown, live.history()) == (True, False, [])
    for _ in range(2):
        live.cli("tick", *now)
    assert [(r["schedule"], r["state"]) for r in live.history()] == [("soon", "completed")]
    assert live.start().expect("ready")["schedules"] == 3
    assert live.ended("boot")["state"] == "completed"


def test_one_whose_session_has_gone_is_rejected_on_record(live):
    live.run(sessions={"old": {"command": "cat"}})
    store(live, {"name": "a", "when": "in 1d", "session": "old", "prompt": "hello"})
    live.configure(sessions={"new": {"command": "cat"}})
    ask(live.state_dir, "reload")
    ask(live.state_dir, "trigger", "a")
    assert [record["disposition"] for record in live.history("a")] == ["rejected"]


def test_a_self_schedule_keeps_its_stored_host_across_a_start(live):
    wish = f"echo woken | {shlex.join(SCHEDSUP)} schedule self again --when 'in 1h' --prompt-file -"
    command = f'if [ "$(cat)" = first ]; then {wish}; else echo woken > woken; fi'
    supervisor = live.run({"name": "other", "when": "manual", "command": "true"})
    keys = {"command": command, "prompt": "first", "schedule_self": True}
    store(live, {"name": "host", "when": "in 1s", **keys})
    assert live.ended("host")["state"] == "completed", live.cli("logs", "host").stdout
    supervisor.stop()
    live.start()
    [name] = [s.name for s in ask(live.state_dir, "timetable") if s.source == "self"]
    ask(live.state_dir, "trigger", name)
    until(lambda: live.lines("woken"))
    ask(live.state_dir, "remove", name)
    until(lambda: not ask(live.state_dir, "entries"))
