"""Included files and `${file:}`, through the command."""

import os
from datetime import datetime

import pytest


def job(name, when="manual"):
    return f'[[entries]]\nname = "{name}"\nwhen = "{when}"\ncommand = "true"\n'


@pytest.fixture(autouse=True)
def includes(live):
    (live.folder / "jobs").mkdir()
    live.config.write_text('include = ["jobs/*.toml"]\n[defaults]\ntimezone = "UTC"\n')


def test_files_that_appear_change_and_go_are_watched(live):
    supervisor = live.start()
    live.write("jobs/key", "hunter1\n")
    keys = 'command = "echo $K > seen"\nenv = { K = "${file:key}" }'
    first = live.write("jobs/a.toml", job("a").replace('command = "true"', keys))
    assert supervisor.expect("config.reloaded")["added"] == 1

    live.write("jobs/key", "hunter2\n")
    assert supervisor.expect("config.reloaded", 2)["changed"] == 1

    live.write("jobs/b.toml", job("a"))
    error = supervisor.expect("config.rejected")["error"]
    assert "b.toml:2" in error
    assert "a.toml:2" in error
    live.cli("schedule", "run", "a")
    assert live.lines("jobs/seen") == ["hunter2"]
    assert "hunter" not in str(live.json("schedule", "show", "a"))

    first.unlink()
    assert supervisor.expect("config.reloaded", 3)["changed"] == 1
    assert "hunter" not in supervisor.stdout + supervisor.stderr


def test_add_and_remove_edit_the_file_that_has_the_entry(live):
    config, file = live.config.read_text(), live.write("jobs/a.toml", "# ours\n" + job("a"))
    prompt = live.write("jobs/p.md", "Hello.")
    add = ("schedule", "add", "--when", "manual", "--command", "cat")
    live.cli(*add, "b", "--prompt-file", str(prompt), "--to", str(file))
    assert 'prompt_file = "p.md"' in file.read_text()
    assert f"{file} already has" in live.cli(*add, "b", code=1).stderr
    assert "includes" in live.cli(*add, "c", "--to", "other.toml", code=2).stderr

    live.cli("schedule", "remove", "b")

    assert (file.read_text(), live.config.read_text()) == ("# ours\n" + job("a"), config)


def test_an_edit_between_ticks_counts_from_the_included_file(live):
    def date(path, time):
        saved_s = datetime.fromisoformat(f"2025-03-01T{time}Z").timestamp()
        os.utime(path, (saved_s, saved_s))

    date(live.config, "06:00")
    live.write("jobs/idle.toml", job("idle"))
    live.cli("tick", "--now", "2025-03-01T06:30:00Z")
    date(live.write("jobs/a.toml", job("hourly", "0 * * * *") + 'catch_up = "all"'), "07:59")

    live.cli("tick", "--now", "2025-03-01T09:00:01Z")

    assert [r["scheduled_for"][11:16] for r in live.history("hourly")] == ["08:00", "09:00"]
