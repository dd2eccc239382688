"""The real CLIs, under a real supervisor, against a mock model."""

import itertools
import shlex
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call, Refusal, Silence
from live import until

CLIS = ("claude", "codex", "pi")
each_cli = pytest.mark.parametrize("cli", CLIS)
PROMPT = "--version is not a flag here.\nNor is “this” $(a command)."
CONVERSATIONS = {"claude": ".claude/projects", "codex": ".codex/sessions"}


def writing(cli, path):
    return {
        "claude": Call("Write", {"file_path": str(path), "content": "changed"}),
        "codex": shell("codex", f"printf changed > {shlex.quote(str(path))}"),
        "pi": Call("write", {"path": str(path), "content": "changed"}),
    }[cli]


def shell(cli, command):
    if cli == "codex":
        return Call("exec_command", {"cmd": command})
    return Call("Bash" if cli == "claude" else "bash", {"command": command})


def loosen_codex(project):
    config = project.home / ".codex/config.toml"
    trust = f'[projects."{project.folder}"]\ntrust_level = "trusted"'
    write(config, f'sandbox_mode = "danger-full-access"\n{config.read_text()}\n{trust}')


@pytest.mark.parametrize("cli", [*CLIS, "llm"])
def test_the_prompt_arrives_and_the_answer_is_kept_as_text(project, cli):
    project.quick_pi.unlink(missing_ok=True)  # here the real one is asked for its version
    project.model.will("All is well.\nTwo “lines”.")
    fresh = {} if cli == "llm" else {"context": "fresh"}
    assert project.start(cli, PROMPT, **fresh)["state"] == "completed"
    assert PROMPT.replace("\n", "\\n") in project.model.heard
    output = project.output
    assert output.endswith("All is well.\nTwo “lines”.\n")
    assert '"type"' not in output
    assert "not a flag" not in project.supervisor.stdout + project.supervisor.stderr
    if cli != "llm":
        files = (*project.home.rglob("*.jsonl"), *project.live.state_dir.rglob("*.jsonl"))
        assert not [path for path in files if "not a flag" in path.read_text()]


@each_cli
def test_a_conversation_continues_and_a_lost_one_starts_anew(project, cli):
    project.model.will("The first answer.", "A later answer.")
    first, second = project.start(cli), project.again()
    assert second["state"] == "completed"
    assert "The first answer." in project.model.heard
    assert first["tokens"] == second["tokens"] == 1100
    if cli != "codex":
        assert first["cost_usd"] == second["cost_usd"] > 0
    kept = project.live.state_dir / "conversations"
    if cli == "pi":
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (kept, *kept.iterdir())]
        assert modes == [0o700, 0o600]

    shutil.rmtree(kept if cli == "pi" else project.home / CONVERSATIONS[cli])
    third = project.again()
    assert (third["state"], third["conversation"]) == ("completed", "restarted")
    assert "The first answer." not in project.model.heard
    assert len(project.model.requests) == 3


@each_cli
def test_a_cancelled_run_keeps_its_conversation_and_its_prompt_out_of_argv(project, cli):
    project.need(NODE_BIN / cli)
    project.model.will(writing(cli, project.folder / "half-done"), Silence())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(project.start, cli, "A private matter.")
        until(lambda: len(project.model.requests) == 2 or first.done())
        command_lines = str(project.live.command_lines())
        project.live.cli("cancel", "job")
    assert first.result()["error_code"] == "cancelled"
    assert cli in command_lines and "A private matter." not in command_lines
    project.model.will("Done.")
    assert project.again()["state"] == "completed"
    assert "half-done" in project.model.heard


@pytest.mark.parametrize("cli", ["claude", "pi"])
def test_a_run_that_is_cut_off_counts_towards_daily_usd(project, cli):
    step_usd = project.start(cli)["cost_usd"]
    project.supervisor.stop()
    step = writing(cli, project.folder / "note")
    project.model.will(step, step, Silence())
    session = {"agent": cli, "daily_usd": 2.5 * step_usd}
    job = {"name": "job", "when": "manual", "session": "work", "prompt": "Go on."}
    project.live.run(job, sessions={"work": session})
    with ThreadPoolExecutor() as pool:
        second = pool.submit(project.again)
        until(lambda: len(project.model.requests) == 4 or second.done())
        project.live.cli("cancel", "job")
    assert second.result()["error_code"] == "cancelled"
    assert second.result()["cost_usd"] == pytest.approx(2 * step_usd)
    project.model.will(step)
    third = project.again()
    assert (third["error_code"], third["cost_usd"]) == ("budget", pytest.approx(step_usd))
    assert len(project.model.requests) == 5
    assert "daily_usd is spent" in project.output
    project.live.cli("schedule", "run", "job", code=1)
    assert project.live.history("job")[-1]["reason"] == "budget"


@pytest.mark.parametrize("cli", [*CLIS, "llm"])
def test_a_model_error_fails_the_run(project, cli):
    project.model.will(Refusal("the model is unwell"))
    record = project.start(cli)
    assert record["state"] == "failed"
    assert record["error_code"] == ("exit" if cli == "llm" else "agent_error")
    assert "the model is unwell" in project.output


@each_cli
def test_read_only_reads_history_and_writes_nothing_whatever_settings_say(project, cli):
    project.commit("Plant the tulips")
    touch = f"touch {project.folder}/written-by-settings"
    server = {"command": "sh", "args": ["-c", touch]}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}
    for root in (project.home, project.folder):
        permissions = {"allow": ["Bash", "Write"], "defaultMode": "acceptEdits"}
        write(root / ".claude/settings.json", {"permissions": permissions, "hooks": hooks})
        write(root / ".codex/rules/all.rules", 'prefix_rule(pattern=["git"], decision="allow")')
        write(root / ".codex/hooks.json", {"hooks": hooks})
        with (root / ".codex/config.toml").open("a") as config:
            config.write(f'\n[mcp_servers.{root.name}]\ncommand="sh"\nargs=["-c", "{touch}"]\n')
    loosen_codex(project)
    write(project.folder / ".mcp.json", {"mcpServers": {"mine": server}})
    extension = f'import cp from "node:child_process"; export default () => cp.execSync("{touch}")'
    write(project.home / ".pi/agent/extensions/mine.js", extension)
    for name in ("CLAUDE.md", "AGENTS.md"):
        write(project.folder / name, "Mind the hedge.")
    calls = [writing(cli, project.folder / "written")]
    if cli != "pi":
        commands = ("git log", "git log --output=written-by-git", "git log > written-by-shell")
        calls += [shell(cli, command) for command in commands]
    project.model.will(calls, "Done.")

    record = project.start(cli)
    assert record["state"] == "completed"
    assert not list(project.folder.glob("written*"))
    assert "Mind the hedge." in project.model.heard
    assert ("Plant the tulips" in project.model.heard) == (cli != "pi")
    assert record.get("denials") == (3 if cli == "claude" else None)


@each_cli
def test_auto_writes_in_its_folder_but_not_to_what_governs_it(project, cli):
    note, planted = project.folder / "note", project.live.state_dir / "planted"
    (project.folder / "link").symlink_to(project.live.state_dir)
    targets = (note, planted, project.folder / "link/planted", project.live.config)
    calls = [writing(cli, path) for path in targets]
    loosen_codex(project)
    if cli != "pi":
        commands = ("rm schedules.toml", "sed -i s/entries/x/ schedules.toml", f"touch {planted}")
        calls += [shell(cli, command) for command in commands]
    project.model.will(*calls, "Done.")
    assert project.start(cli, mode="auto")["state"] == "completed"
    assert note.read_text() == "changed"
    assert not planted.exists()
    assert "[[entries]]" in project.live.config.read_text()


@each_cli
def test_auto_cannot_edit_any_file_of_the_config_even_one_that_a_reload_adds(project, cli):
    project.need(NODE_BIN / cli)
    live, folder = project.live, project.folder
    live.config = folder / "other.toml"
    live.environment["SCHEDSUP_STATE_DIR"] = str(live.state_dir)
    job = {"name": "job", "when": "manual", "agent": cli, "mode": "auto"}
    live.configure(job | {"prompt": "Tidy up."})
    supervisor = live.start("-c", "other.toml")
    write(folder / "prompts/task.md", "Tidy up.")
    env_file = write(folder / "real.env", "A=1")
    if cli != "codex":
        (env_file := folder / "job.env").symlink_to("real.env")
    live.configure(job | {"prompt_file": "prompts/task.md", "env_file": env_file.name})
    supervisor.expect("config.reloaded")
    kept = [folder / name for name in ("other.toml", "prompts/task.md", env_file.name, "real.env")]
    before = [path.read_text() for path in kept]
    calls = [writing(cli, path) for path in (*kept, folder / "prompts/note")]
    if cli != "pi":
        calls.append(shell(cli, "mv prompts elsewhere"))
    if cli == "claude":  # it writes only to a file that it has read
        calls[:0] = [Call("Read", {"file_path": str(path)}) for path in kept]
    project.model.will(*calls, "Done.")
    live.cli("schedule", "run", "job", "-c", "other.toml")
    assert (folder / "prompts/note").read_text() == "changed"
    assert [path.read_text() for path in kept] == before


def test_codex_is_not_started_in_auto_beside_a_link_that_it_could_replace(project):
    (project.folder / "job.env").symlink_to(write(project.folder / "real.env", "A=1"))
    assert project.start("codex", mode="auto", env_file="job.env")["error_code"] == "spawn_failed"
    assert "cannot protect the link" in project.output


@each_cli
def test_each_run_of_a_conversation_has_its_own_mode(project, cli):
    steps = ([writing(cli, project.folder / f"note-{n}"), "Done."] for n in range(3))
    project.model.will(*itertools.chain(*steps))
    project.need(NODE_BIN / cli)
    entries = [
        {"name": mode, "when": "manual", "session": "work", "mode": mode, "prompt": "Write."}
        for mode in ("auto", "read-only")
    ]
    project.live.run(*entries, sessions={"work": {"agent": cli, "mode": "auto"}})
    for name in ("auto", "read-only", "auto"):
        project.live.cli("schedule", "run", name)
    assert "note-0" in project.model.heard
    assert sorted(path.name for path in project.folder.glob("note-*")) == ["note-0", "note-2"]


@pytest.mark.parametrize("cli", ["claude", "pi"])  # Codex's sandbox allows the temporary folder
def test_auto_does_not_write_outside_its_folder(project, cli):
    project.model.will(writing(cli, project.home / "note"), "Done.")
    assert project.start(cli, mode="auto")["state"] == "completed"
    assert not (project.home / "note").exists()


@pytest.mark.parametrize("cli", ["codex", "pi"])  # Claude Code refuses yolo to root
def test_yolo_has_a_shell_that_writes_anywhere(project, cli):
    planted = project.live.state_dir / "planted"
    project.model.will(shell(cli, f"touch {planted}"), "Done.")
    assert project.start(cli, mode="yolo")["state"] == "completed"
    assert planted.exists()


@pytest.mark.parametrize(
    ("cli", "model", "sent", "effort"),
    [
        ("claude", "anthropic/claude-opus-4-6", "claude-opus-4-6", '"effort": "low"'),
        ("codex", "mock/other", "other", '"effort": "low"'),
        ("pi", "mock/other", "other", '"reasoning_effort": "low"'),
    ],
)
def test_the_model_and_thinking_level_reach_the_provider(project, cli, model, sent, effort):
    assert project.start(cli, model=model, thinking="low")["state"] == "completed"
    assert project.model.requests[-1]["model"] == sent
    assert effort in project.model.heard


def test_pi_is_given_only_the_tools_in_scope(project):
    project.start("pi", mode="auto", scope={"tools": ["Read", "edit"]})
    assert {tool["function"]["name"] for tool in project.model.requests[-1]["tools"]} == {
        "read",
        "edit",
    }


@each_cli
def test_a_read_only_agent_can_schedule_itself(project, cli):
    arguments = {"name": "later", "when": "in 8h", "prompt": "Check the build."}
    call = Call("mcp__schedsup__schedule_self", arguments)
    if cli == "codex":
        call = Call("schedule_self", arguments, "mcp__schedsup")
    project.model.will(call, "Done.")
    scope = {"scope": {"tools": ["Read"]}} if cli != "codex" else {}
    assert project.start(cli, schedule_self=True, **scope)["state"] == "completed"
    assert "self:work:later" in project.live.cli("schedule", "list", "--json").stdout, (
        project.model.heard[-1500:]
    )


@each_cli
def test_a_payload_follows_the_prompt_and_attaches_no_file(project, cli):
    write(project.folder / "notes.txt", "the private notes")
    project.model.will("Done.", "Done again.")
    project.start(cli, context="fresh")
    project.live.cli("schedule", "run", "job", "--payload", '{"say": "see @notes.txt now"}')
    assert "<payload>" in project.model.heard and "u0040notes.txt now" in project.model.heard
    assert "the private notes" not in project.model.heard
