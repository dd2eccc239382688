"""The commands, on stored entries that are not in memory."""

import json

import pytest

from live import until
from schedsup import BackgroundScheduler
from schedsup.cli import main

CONFIGS = {
    "schedules.toml": '[[entries]]\nname = "mine"\nwhen = "@yearly"\ncommand = "true"\n',
    "schedsup.yaml": "entries:\n  - {name: mine, when: '@yearly', command: 'true'}\n",
    "crontab": "# schedsup: name=mine\n@yearly true\n",
}
JOB = ("--stored", "--when", "in 14d", "--command", "cat; pwd")


@pytest.mark.parametrize("file", CONFIGS)
def test_with_no_supervisor_and_any_format(cli, project, monkeypatch, file):
    (config := project / file).write_text(CONFIGS[file])
    (below := project / "below").mkdir()
    (below / "ask.txt").write_text("Asked.\n")
    monkeypatch.chdir(below)
    monkeypatch.setenv("SCHEDSUP_CONFIG", str(config))

    def schedule(*args):
        return json.loads(cli("schedule", *args, "--json").stdout)

    added = schedule("add", "a", *JOB, "--cwd", ".", "--prompt-file", "ask.txt")
    assert (added["source"], added["timezone"]) == ("stored", "Asia/Tokyo")
    assert schedule("show", "a") == added == schedule("list")[0] | {"job": added["job"]}
    assert cli("schedule", "run", "a").stdout.split() == ["Asked.", str(below)]
    assert cli("logs", "a").stdout.split() == ["Asked.", str(below)]
    assert "nothing of 'a' runs" in cli("cancel", "a", code=1).stderr
    assert schedule("disable", "a")["enabled"] is False
    assert (
        schedule("enable", "a")["next_at"] == schedule("reset", "a")["next_at"] == added["next_at"]
    )

    assert "--replace" in cli("schedule", "add", "a", *JOB, code=1).stderr
    assert schedule("add", "a", *JOB, "--replace")["has_prompt"] is False
    assert "the config" in cli("schedule", "add", "mine", *JOB, "--replace", code=1).stderr
    cli("schedule", "remove", "a")
    assert [each["name"] for each in schedule("list")] == ["mine"]
    assert config.read_text() == CONFIGS[file]


def test_a_list_bounds_only_the_stored_and_a_name_completes(cli, project):
    (project / "schedules.toml").write_text(CONFIGS["schedules.toml"] + "[sessions.s]\n")
    for name, *flags in (("a1",), ("a2", "--session", "s"), ("b1",)):
        cli("schedule", "add", name, *JOB, *flags)

    def listed(*flags):
        result = cli("schedule", "list", "--json", *flags)
        return [each["name"] for each in json.loads(result.stdout)], "--after a2" in result.stderr

    assert listed("-n", 2) == (["a1", "a2", "mine"], True)
    assert listed("-n", 2, "--after", "a2") == (["b1", "mine"], False)
    assert listed("--prefix", "a") == (["a1", "a2"], False)
    assert listed("--session", "s") == (["a2"], False)
    context = main.make_context("schedsup", [], resilient_parsing=True)
    [name, *_] = main.get_command(context, "schedule").commands["show"].params
    assert [item.value for item in name.shell_complete(context, "a")] == ["a1", "a2"]


def test_code_replaces_a_stored_entry_of_its_name(cli, project):
    (config := project / "schedules.toml").touch()
    cli("schedule", "add", "a", *JOB)
    scheduler = BackgroundScheduler(config)
    scheduler.add("a", "manual", command="true")
    with scheduler:
        assert [schedule.source for schedule in scheduler.schedules()] == ["code"]
    with BackgroundScheduler(config) as later:
        assert later.schedules() == []


def test_through_a_supervisor_and_with_its_bearer(cli, live, project):
    live.configure(sessions={"s": {"command": "cat"}})
    supervisor = live.start("--listen", "127.0.0.1:0")
    local = ("-c", live.config, "--state-dir", live.state_dir)
    url = f"http://{supervisor.expect('ready')['listen']}"
    remote = ("--url", url, "--token-file", live.state_dir / "token")
    (project / "ask.txt").write_text("Asked.")

    slow = ("--stored", "--when", "in 1d", "--command", "sleep 600")
    cli("schedule", "add", "slow", *slow, *local)
    assert "--supervisor-url" in cli("schedule", "add", "b", *slow, *remote, code=2).stderr
    there = ("--supervisor-url", *remote[1:])
    assert "command: cannot be set" in cli("schedule", "add", "b", *slow, *there, code=2).stderr
    assert "needs --stored" in cli("schedule", "add", "b", *slow[1:], *there, code=2).stderr
    ask = ("--stored", "--when", "@daily", "--session", "s", "--prompt-file", "ask.txt")
    cli("schedule", "add", "b", *ask, *there)
    assert cli("schedule", "run", "b", *remote).stdout.strip() == "Asked."
    cli("schedule", "remove", "b", *remote)
    cli("schedule", "show", "b", *local, code=1)

    cli(
        "schedule", "add", "slow", "--replace", *slow[:2], "at 2020-01-01T00:00Z", *slow[3:], *local
    )
    until(lambda: supervisor.events("run.started", schedule="slow"))
    cli("cancel", "slow", *local)
    assert live.ended("slow")["error_code"] == "cancelled"


def test_a_one_shot_whose_time_passed_with_no_supervisor_is_overdue(cli, project):
    (project / "schedules.toml").write_text(CONFIGS["schedules.toml"])
    cli("schedule", "add", "late", "--stored", "--when", "at 2020-01-01 09:00", "--command", "true")
    cli("schedule", "add", "later", *JOB)
    for command in (["status"], ["schedule", "list"]):
        lines = cli(*command).stdout.splitlines()
        assert [line.split()[0] for line in lines if "overdue" in line] == ["late"]
    assert "overdue" in cli("schedule", "show", "late").stdout
    cli("schedule", "disable", "late")
    assert "overdue" not in cli("status").stdout


def test_logs_say_so_if_a_run_printed_nothing(cli, project):
    (project / "schedules.toml").write_text(CONFIGS["schedules.toml"])
    cli("schedule", "run", "mine")
    result = cli("logs", "mine")
    assert (result.stdout, result.stderr.endswith(" has no output.\n")) == ("", True)
