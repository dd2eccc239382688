import json
import re

import pytest

LONG = "n" * 128
CONFIG = f"""
[defaults]
command = "/bin/cat"
timezone = "Europe/London"

[[entries]]
name = "{LONG}"
when = "at 2999-06-01 00:30"
prompt = "Xyzzy"

[[entries]]
name = "night"
when = "30 1 * * *"
dst = "literal"
cwd = "[bold]gone\\u001b[2J"
"""


@pytest.fixture(autouse=True)
def install(tmp_path_factory, monkeypatch):
    """Puts a program on an empty PATH. It leaves a mark if run for more than its version."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", str(folder))

    def install(name):
        (folder / name).write_text(f'#!/bin/sh\n[ "$*" = --version ] || : > {folder}/ran\n')
        (folder / name).chmod(0o755)
        return folder

    yield install
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
@pytest.mark.parametrize("name", ["schedules.toml", "schedsup.yaml"])
def test_init_gives_an_agent_on_path_a_read_only_weekday_prompt(cli, install, name, agent):
    install(agent)
    assert f"Found {agent}" in cli("init", "-c", name).stdout
    hello, standup = json.loads(cli("check", "--json").stdout)["schedules"]
    assert (hello["agent"], standup["agent"], standup["mode"]) == (None, agent, "read-only")
    assert standup["when"] == "30 9 * * mon-fri"


def test_check_shows_an_agents_authority_and_whether_it_is_installed(cli, project, install):
    entry = '[[entries]]\nname = "a"\nwhen = "manual"\nagent = "claude"\nprompt = "Xyzzy"\n'
    entry += 'mode = "auto"\nscope = { paths = "a,b", hosts = [], calls = 0, until = "90s" }\n'
    (project / "schedules.toml").write_text(entry)
    shown = cli("check").stdout
    assert "prompt to claude (auto)" in shown
    assert "limited to: paths a, b; hosts none; calls 0; until 1m30s." in shown
    assert "claude is not on PATH" in shown and "up to the runner" not in shown
    folder = install("claude")
    assert "not on PATH" not in cli("check").stdout
    (project / "schedules.toml").write_text(entry + f'env = {{ PATH = "{folder}" }}')
    assert "not on PATH" not in cli("check", PATH=str(project)).stdout


def test_check_says_that_the_mode_of_a_plain_command_is_up_to_it(cli, project):
    (project / "schedules.toml").write_text(CONFIG)
    assert f"Note on {LONG}: The mode is up to the runner" in cli("check").stdout


@pytest.mark.parametrize("name", ["schedules.toml", "schedsup.yaml"])
def test_the_starter_is_valid_owner_only_and_so_are_its_examples(cli, project, name):
    cli("init", "-c", name)
    path = project / name
    assert path.stat().st_mode & 0o777 == 0o600
    assert "is valid: 1 schedule." in cli("check").stdout
    path.write_text(re.sub(r"(?m)^( *)# (?![A-Z`])", r"\1", path.read_text()))
    assert "is valid: 4 schedules." in cli("check").stdout


@pytest.mark.parametrize("name", ["schedules.toml", "schedsup.yaml"])
def test_init_neither_overwrites_nor_shadows_a_config(cli, project, name):
    (project / name).write_text("# mine")
    for flags in ((), ("-c", "schedules.toml"), ("-c", "schedsup.yaml")):
        assert "already exists" in cli("init", *flags, code=1).stderr
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [(name, "# mine")]


def test_check_shows_whole_names_both_times_and_notes_and_leaves_no_state(cli, project):
    (project / "schedules.toml").write_text(CONFIG)
    shown = cli("check").stdout
    assert re.search(rf"(?m)^{LONG} .* 2999-06-01 00:30:00 BST +23:30:00 -1d", shown)
    assert shown.count("Note on night:") == 3  # a gap, a repeat and the folder
    assert "[bold]gone\N{REPLACEMENT CHARACTER}[2J is missing" in shown
    assert "Xyzzy" not in shown
    assert [path.name for path in project.iterdir()] == ["schedules.toml"]


def test_check_as_json_has_the_next_run_and_no_prompt(cli, project):
    (project / "schedules.toml").write_text(CONFIG)
    shown = cli("check", "--json").stdout
    assert json.loads(shown)["schedules"][0]["next"]["utc"] == "2999-05-31T23:30:00.000Z"
    assert "Xyzzy" not in shown


def test_check_lists_every_error_and_exits_2(cli, project):
    (project / "schedules.toml").write_text(CONFIG.replace("dst", "dts").replace("2999-", ""))
    assert re.findall(r"schedules.toml:(\d+)", cli("check", code=2).stderr) == ["8", "14"]
    problems = json.loads(cli("check", "--json", code=2).stdout)["problems"]
    assert [problem["field"] for problem in problems] == ["when", "dts"]


def test_a_missing_config_is_a_usage_error(cli):
    assert "schedsup init" in cli("check", code=2).stderr
    assert "gone.toml" in cli("check", "-c", "gone.toml", code=2).stderr


def test_a_folder_that_cannot_be_looked_at_is_a_note_and_no_error(cli, project):
    (project / "schedules.toml").write_text(CONFIG.replace("gone", "x" * 300))
    assert "is missing or out of reach" in cli("check").stdout
