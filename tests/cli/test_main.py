import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from schedsup.cli import main

SCHEDSUP = [sys.executable, "-m", "schedsup"]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "schedsup", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"trio", "rich", "structlog", "pendulum", "aiohttp", "schedsup.config"}


def test_version_is_the_packages(cli):
    assert cli("--version").stdout == f"schedsup {version('schedsup')}\n"


@pytest.mark.parametrize(
    ("args", "written"),
    [
        ("init", "env.toml"),
        ("-c before.toml init", "before.toml"),
        ("init -c after.toml", "after.toml"),
    ],
)
def test_a_flag_on_either_side_of_the_command_wins_over_the_variable(cli, project, args, written):
    cli(*args.split(), SCHEDSUP_CONFIG="env.toml")
    assert [path.name for path in project.iterdir()] == [written]


@pytest.mark.parametrize(
    ("args", "option"),
    [
        ("-c a.toml init -c b.toml", "--config"),
        ("-ca.toml --config=b.toml init", "--config"),
        ("init -c a.toml --config b.toml", "--config"),
        ("schedule --state-dir a list --state-dir b", "--state-dir"),
        ("schedule add a --when @daily --command x --when @hourly", "--when"),
        ("next @daily -n 1 --count 2", "--count"),
    ],
)
def test_a_second_value_for_an_option_is_refused(cli, project, args, option):
    assert f"{option} is given twice" in cli(*args.split(), code=2).stderr
    assert not list(project.iterdir())


def test_flags_lists_and_values_that_look_like_options_are_no_repeats(cli):
    cli("next", "@daily", "--json", "--json")
    cli("init")
    cli("schedule", "run", "nope", "--scope", "until=1m", "--scope", "calls=1", code=1)
    cli("init", "-c", "a.toml", "--state-dir", "-c")


@pytest.mark.parametrize(
    "command",
    [
        *["check", "run", "tick", "init", "status", "health", "history", "logs a", "cancel a"],
        *["schedule list", "schedule add a --when @daily --command x", "schedule remove a"],
        "state copy backup",
    ],
)
def test_no_command_chooses_between_two_default_configs(cli, project, command):
    for name in (names := {"schedules.toml", "schedsup.yaml"}):
        (project / name).touch()
    assert "schedsup.yaml is here too" in cli(*command.split(), code=2).stderr
    assert {path.name for path in project.iterdir() if not path.stat().st_size} == names
    assert len(list(project.iterdir())) == 2
    cli("check", "-c", "schedsup.yaml")
    cli("check", SCHEDSUP_CONFIG="schedules.toml")


def test_an_error_of_the_system_exits_1_with_its_reason(cli, project):
    (project / "file").touch()
    assert "Not a directory" in cli("init", "-c", "file/sub/a.toml", code=1).stderr


def test_a_closed_pipe_ends_the_command_quietly():
    command = [*SCHEDSUP, "next", "every 1s", "--count", "10000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("group", ["", "schedule", "session", "state"])
def test_no_summary_is_cut_short_at_80_columns(group):
    result = CliRunner().invoke(main, [*group.split(), "--help"], terminal_width=78)
    assert "..." not in result.stdout.partition("Commands:\n")[2]
    assert "Commands:" in result.stdout


@pytest.mark.parametrize("flag", ["--config", "--state-dir"])
@pytest.mark.parametrize(("path", "cause"), [("", "is empty"), ("~nobody-here/a", "home folder")])
def test_a_path_that_names_no_place_is_refused(cli, project, flag, path, cause):
    (config := project / "schedules.toml").touch()
    assert cause in cli("schedule", "disable", "a", flag, path, code=2).stderr
    assert list(project.iterdir()) == [config]


@pytest.mark.parametrize("command", ["history", "logs", "cancel", "status --json --state-dir"])
def test_an_argument_in_another_encoding_is_refused(live, command):
    live.configure()
    live.cli("tick")
    assert "not valid Unicode" in live.cli(*command.split(), "caf\udce9", code=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such folders")
def test_a_config_in_a_folder_named_in_another_encoding_is_refused(cli, project, monkeypatch):
    (folder := project / "caf\udce9").mkdir()
    (folder / "schedules.toml").touch()
    monkeypatch.chdir(folder)
    assert "not valid Unicode" in cli("check", code=2).stderr
    assert "not valid Unicode" in cli("check", "--json", code=2).stdout


def test_a_self_schedules_prompt_in_another_encoding_is_refused_and_not_garbled(cli, project):
    (project / "ask").write_bytes("caf\xe9".encode("latin-1"))
    flags = ("--when", "in 1h", "--prompt-file", "ask")
    assert "not UTF-8" in cli("schedule", "self", "a", *flags, code=2).stderr
