"""The real CLIs under a session's `user`."""

import os
import sys

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call
from agents.test_clis import each_cli, shell, writing
from live import once


@pytest.fixture
def tmp_path(open_tmp_path):
    return open_tmp_path


@pytest.fixture
def start(project, nobody, can_run):
    def start(cli, python=sys.executable, **keys):
        project.need(NODE_BIN / cli)
        if not can_run("test", "-x", NODE_BIN / cli):
            pytest.skip("only root can read this checkout")
        for path in (project.folder, project.home, *project.home.rglob("*")):
            os.lchown(path, nobody.pw_uid, nobody.pw_gid)
        keys |= {"agent": cli, "user": "nobody", "env": {"HOME": str(project.home)}}
        project.live.configure(once("job", prompt="Look around.", context="continue", **keys))
        project.live.spawn(python, "-m", "schedsup", "run").expect("ready")
        return project.live.ended("job")

    return start


@each_cli
def test_an_agent_writes_as_its_user_schedules_itself_and_continues(
    project, start, nobody, open_python, cli
):
    arguments = {"name": "later", "when": "in 8h", "prompt": "Check the build."}
    wake = Call("mcp__schedsup__schedule_self", arguments)
    if cli == "codex":
        wake = Call("schedule_self", arguments, "mcp__schedsup")
    project.model.will(
        writing(cli, project.folder / "note"), wake, "The first answer.", "A later one."
    )
    record = start(cli, open_python, mode="auto", schedule_self=True)
    assert record["state"] == "completed", project.output
    assert (project.folder / "note").stat().st_uid == nobody.pw_uid
    assert ":later" in project.live.cli("schedule", "list", "--json").stdout
    project.live.cli("schedule", "run", "job")
    assert "The first answer." in project.model.heard


def test_claudes_hook_holds_a_yolo_run_to_its_scope(project, start, open_python):
    calls = [shell("claude", f"touch {name}") for name in ("first", "second")]
    project.model.will(*calls, "Done.")
    record = start("claude", open_python, mode="yolo", scope={"calls": 1})
    assert record["state"] == "completed", project.output
    assert [(project.folder / name).exists() for name in ("first", "second")] == [True, False]


def test_settings_that_the_user_cannot_read_are_not_read_for_it(project, start, tmp_path):
    private = write(tmp_path / "private.json", {"model": "roots-own-model"})
    private.chmod(0o600)
    (project.home / ".claude").mkdir()
    (project.home / ".claude/settings.json").symlink_to(private)
    assert start("claude")["state"] == "completed", project.output
    assert "roots-own-model" not in project.model.heard


def test_a_python_that_the_user_cannot_run_is_named(project, start, can_run):
    if can_run(sys.executable, "-c", "import schedsup"):
        pytest.skip("any user can run this Python")
    assert start("claude", schedule_self=True)["error_code"] == "python_unreadable"
    assert sys.executable in project.output
