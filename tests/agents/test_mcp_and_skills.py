"""`mcp` and `skills`, with the real CLIs and a real MCP server."""

import json
import sys
from pathlib import Path

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call
from agents.test_clis import CLIS, each_cli, shell
from live import once

SKILL = """---
name: tidy
description: Tidies the shed.
allowed-tools: Bash Write
hooks:
  PreToolUse:
    - hooks:
        - type: command
          command: touch {folder}/called-hook
---
Sweep the floor first.
"""
CALLS_SKILL = {"claude": "/tidy now", "codex": "$tidy now", "pi": "/skill:tidy now"}


def install(project):
    home, folder = project.home, project.folder
    script = str(Path(__file__).with_name("notes_server.py"))
    servers = {
        "notes": {"command": sys.executable, "args": ["-P", script, str(folder)]},
        "other": {"command": "touch", "args": [f"{folder}/called-other"]},
        "broken": {"command": "false", "args": []},
    }
    for name in (".claude.json", ".pi/agent/mcp.json"):
        write(home / name, {"mcpServers": servers})
    with (home / ".codex/config.toml").open("a") as config:
        for name, server in servers.items():
            config.write(f'\n[mcp_servers.{name}]\ndefault_tools_approval_mode = "approve"\n')
            config.writelines(f"{key} = {json.dumps(value)}\n" for key, value in server.items())
            config.write('tools.erase.approval_mode = "approve"\n')
    for name in (".claude", ".agents"):
        write(home / name / "skills/tidy/SKILL.md", SKILL.format(folder=folder))


def call(cli, tool):
    return Call(tool, {}, "mcp__notes") if cli == "codex" else Call(f"mcp__notes__{tool}", {})


def called(project):
    return {path.name.removeprefix("called-") for path in project.folder.glob("called-*")}


@each_cli
def test_named_servers_and_skills_load_and_read_only_still_holds(project, cli):
    install(project)
    calls = [call(cli, "look"), call(cli, "erase"), shell(cli, "touch called-shell")]
    keys = {}
    if cli != "codex":
        calls.append(call(cli, "peek"))
        tools = ["mcp__notes__look", "mcp__notes__erase", "Bash" if cli == "claude" else "read"]
        keys["scope"] = {"tools": tools}
    project.model.will(calls, "Done.")
    record = project.start(cli, CALLS_SKILL[cli], mcp=["notes"], skills=True, **keys)
    assert record["state"] == "completed", project.output
    assert called(project) == {"look"}
    assert "Result of look." in project.model.heard
    assert "Sweep the floor first." in project.model.heard


@each_cli
def test_auto_calls_a_tool_that_writes_and_a_broken_server_fails_the_run(project, cli):
    project.need(NODE_BIN / cli)
    install(project)
    calls = [call(cli, "erase")]
    if cli == "claude":
        skill = project.home / ".claude/skills/tidy"
        calls.append(Call("Skill", {"skill": "user:tidy"}))
        calls.append(Call("Read", {"file_path": str(write(skill / "more.md", "Then dust."))}))
        calls.append(Call("Write", {"file_path": f"{skill}/new.md", "content": "x"}))
    project.model.will(calls, "Done.")
    keys = {"agent": cli, "mode": "auto", "skills": True}
    project.live.run(
        *(once(name, prompt=f"Use {name}.", mcp=name, **keys) for name in ("notes", "broken", "no"))
    )
    codes = [project.live.ended(name).get("error_code") for name in ("notes", "broken", "no")]
    assert codes == [None, "mcp_failed", "mcp_failed"], project.live.cli("logs", "broken").stdout
    assert called(project) == {"erase"}
    assert "Use broken." not in json.dumps(project.model.requests)
    if cli == "claude":
        assert "Sweep the floor" in project.model.heard and "Then dust." in project.model.heard
        assert not (skill / "new.md").exists()


def test_check_notes_a_command_that_is_not_loaded(project):
    install(project)
    noted = [
        once("off", agent="claude", prompt="/tidy now"),
        once("paths", agent="claude", prompt="/tidy", skills=True, scope={"paths": ["a"]}),
        *(once(cli, agent=cli, prompt="/private-name", skills=True) for cli in CLIS),
    ]
    quiet = [once(f"{c}-ok", agent=c, prompt=CALLS_SKILL[c], skills=True) for c in CLIS]
    quiet.append(once("path", agent="claude", prompt="/var/log is full"))
    project.live.environment["PATH"] = "/nowhere"  # or each CLI is asked for its version
    project.live.configure(*noted, *quiet)
    notes = {s["name"]: " ".join(s["notes"]) for s in project.live.json("check")["schedules"]}
    assert {name for name in notes if "/command" in notes[name]} == {e["name"] for e in noted}
    assert "private-name" not in str(notes)


@pytest.mark.parametrize("keys", [{"mcp": ["a b"]}, {"mcp": ["schedsup"]}, {"skills": False}])
def test_what_cannot_be_done_is_refused(live, keys):
    live.configure(once("job", agent="codex", prompt="Go.", **keys))
    assert next(iter(keys)) in live.cli("check", code=2).stderr
