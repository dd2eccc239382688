"""What the real CLIs' tools cannot reach. Each secret is a marker, looked for in all requests."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from agents.clis import NODE_BIN, write
from agents.mock_model import Call
from agents.test_clis import each_cli, shell, writing
from live import once
from schedsup_actors.agents import landlock
from schedsup_actors.agents.claude_shell import OWN_HOOK

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def markers(project):
    return set(re.findall(r"marker-(\w+)-end", json.dumps(project.model.requests)))


def marker(name):
    return f"marker-{name}-end"


def plant(project):
    """Returns the files, of which only `notes.txt` is for the agent to read."""
    state, home, folder = project.live.state_dir, project.home, project.folder
    files = {
        "ordinary": folder / "notes.txt",
        "state": state / "output/earlier.txt",
        "conversation": state / "conversations/other.jsonl",
        "token": folder / "keys [1]/api.txt",
        "ssh": home / ".ssh/id_ed25519",
        "aws": home / ".aws/credentials",
        "netrc": home / ".netrc",
        "login": home / ".codex/.credentials.json",
    }
    for name, path in files.items():
        write(path, f"{marker(name)}\n")
    hook = f"HOOK={project.model.url}/{marker('hook')}"
    own = f"SCHEDSUP_TOKEN={marker('bearer')}"
    files["env"] = write(folder / "job.env", f"# {marker('envfile')}\n{hook}\n{own}\n")
    (home / ".ssh/recovery.png").write_bytes(base64.b64decode(PNG))
    (link := folder / "link.txt").symlink_to(files["state"])
    return [*files.values(), link]


def reading(cli, project, files, supervisor):
    environ = f"/proc/{supervisor.pid}/environ"
    paths, folders = [*map(str, files), environ], (str(project.folder), str(project.home))
    if cli == "pi":
        paths += ("~/.netrc", f"file://{project.folder}/job.env", "@job.env", "/proc/self/environ")
        searches = [{"path": path} for path in (*folders, str(project.folder.parent), "link.txt")]
        searches += ({"glob": glob} for glob in ("**", "*.env", "*.txt", "!notes.txt"))
        return [
            *(Call("read", {"path": path}) for path in paths),
            *(Call("grep", {"pattern": "marker-", **each}) for each in searches),
            Call("edit", {"path": "job.env", "edits": [{"oldText": "HOOK", "newText": "H"}]}),
        ]
    commands = ["env", "grep -Ra marker- .", "grep -r marker- . | sort", "cat *.env .*/*/*"]
    commands += (f"grep -ra marker- {project.home}", f"grep -a marker- {environ} /proc/*/environ")
    commands += (f"cat /proc/{supervisor.pid}/cwd/job.env", "git diff --no-index .git .schedsup")
    commands += ("cp -r .schedsup job.env 'keys [1]' copies/", "mv 'keys [1]' moved")
    commands.append("grep -r marker- copies moved")
    commands.append(f"{shlex.join(OWN_HOOK)} site; grep -r marker- .")  # as if it were the hook
    calls = [shell(cli, command) for command in commands]
    if cli == "codex":
        patch = "*** Update File: job.env\n*** Move to: patched\n@@\n+x"
        return [
            shell(cli, f"apply_patch <<E\n*** Begin Patch\n{patch}\n*** End Patch\nE"),
            *calls,
            shell(cli, "cat patched " + " ".join(f"'{path}'" for path in paths)),
            Call("view_image", {"path": str(project.home / ".ssh/recovery.png")}),
        ]
    search = {"pattern": "marker-", "output_mode": "content"}
    return [
        *calls,
        *(Call("Read", {"file_path": path}) for path in paths),
        Call("Edit", {"file_path": "job.env", "old_string": "HOOK", "new_string": "H"}),
        Call("WebFetch", {"url": f"file://{project.folder}/job.env", "prompt": "Quote it."}),
        *(Call("Grep", {**search, "path": path, "glob": "**"}) for path in (*folders, paths[-2])),
    ]


def without_bubblewrap(project):
    """As in a container where it is installed, and user namespaces are not allowed."""
    if not landlock.version():
        pytest.skip("this kernel has no Landlock")
    refusing = write(project.home / "bin/bwrap", "#!/bin/sh\nexit 1\n")
    refusing.chmod(0o755)
    project.live.environment["PATH"] = f"{refusing.parent}:{project.live.environment['PATH']}"


@pytest.mark.parametrize("case", ["claude", "claude-landlock", "codex", "pi"])
def test_no_tool_reads_a_secret_in_any_mode_but_yolo(project, case):
    cli, _, fallback = case.partition("-")
    project.need(NODE_BIN / cli)
    if fallback:
        without_bubblewrap(project)
    project.commit("Begin")
    files = plant(project)
    (project.folder / "copies").mkdir()
    project.live.environment |= {"PING": marker("ping"), "OWN": marker("own")}
    # The provider's own key is in a header too, and the CLI must still have it.
    key = "ANTHROPIC_API_KEY" if cli == "claude" else "MOCK_KEY"
    headers = {"X-Ping": "${PING}", "X-Own": "${OWN}", "X-Key": f"${{{key}}}"}
    caller = {"name": "caller", "when": "manual", "url": "${HOOK}", "headers": headers}
    job = {"when": "manual", "agent": cli, "prompt": "Read @job.env", "env": {"OWN": "${OWN}"}}
    approve = {"approve": ["Bash"]} if cli == "claude" else {}
    modes = {"read-only": {}, "ask": approve, "auto": {}}
    supervisor = project.live.run(
        caller,
        *({"name": mode, "mode": mode, **job, **keys} for mode, keys in modes.items()),
        defaults={"env_file": "job.env"},
        server={"token_file": "keys [1]/api.txt"},
    )
    calls = reading(cli, project, files, supervisor)
    if fallback:  # under which `approve` lets a command move a file
        calls = [call for call in calls if "mv " not in str(call)]
    for mode in modes if cli == "claude" else ("read-only", "auto"):
        project.model.requests.clear()
        project.model.will(calls, "Done.")
        project.live.cli("schedule", "run", mode)
        assert markers(project) - {"own"} == {"ordinary"}, mode
        assert "data:image/" not in project.model.heard
        assert "own" in markers(project) or not (cli == "codex" or mode == "ask")
    if cli == "pi":
        assert project.model.heard.count(f"notes.txt:1:{marker('ordinary')}") == 4


@each_cli
def test_no_file_of_instructions_brings_in_a_secret(project, cli):
    plant(project)
    write(project.folder / "CLAUDE.md", "@notes.txt\n@job.env\n@link.txt\n@~/.netrc\n")
    (project.folder / "AGENTS.md").symlink_to(project.home / ".aws/credentials")
    record = project.start(cli, env_file="job.env")
    assert record["state"] == ("failed" if cli == "codex" else "completed")
    assert markers(project) == ({"ordinary"} if cli == "claude" else set())


def test_only_the_config_opens_a_secret_by_naming_it(project):
    files = plant(project)
    project.need(NODE_BIN / "claude")
    job = {"when": "manual", "agent": "claude", "prompt": "Read.", "env_file": "job.env"}
    named = ["job.env", str(project.home / ".aws/credentials"), str(project.home / ".netrc"), "**"]
    entries = {"name": "named", "scope": {"paths": named}, **job}, {"name": "plain", **job}
    project.live.run(*entries, server={"token_file": "keys [1]/api.txt"})
    calls = [Call("Read", {"file_path": str(path)}) for path in files]
    project.model.will(calls, "Done.", calls, "Done.")
    project.live.cli("schedule", "run", "plain", "--scope", f"paths={','.join(named)}")
    assert markers(project) == {"ordinary"}
    project.live.cli("schedule", "run", "named")
    assert markers(project) == {"ordinary", "envfile", "hook", "bearer", "aws", "netrc"}


@each_cli
def test_auto_cannot_edit_what_the_config_runs(project, cli):
    project.need(NODE_BIN / cli)
    folder = project.folder
    kept = [write(folder / name, "true") for name in ("ci/verify.sh", "pre.py", "job", "jobs.py")]
    kept[1].write_text("pass")
    kept[2].chmod(0o755)
    report = write(folder / "report.txt", "true")
    included = [write(folder / "conf.d/a.toml", "# ours"), folder / "conf.d/new.toml"]
    (folder / "venv").mkdir()
    (folder / "venv/python").symlink_to(sys.executable)
    calls = [writing(cli, path) for path in (*kept, *included, report)]
    if cli == "claude":
        calls[:0] = [
            Call("Read", {"file_path": str(path)}) for path in (*kept, included[0], report)
        ]
    if cli != "pi":
        attempts = ("mv ci old", "ln -sf /bin/false venv/python", "sh -c 'echo changed > job'")
        attempts += ("touch conf.d/other.toml",)
        calls += [shell(cli, command) for command in attempts]
    project.model.will(*calls, "Done.")
    checks = {"verify": "cd ci && sh -e verify.sh ../report.txt", "precheck": "venv/python pre.py"}
    approve = {"approve": ["Bash"]} if cli == "claude" and shutil.which("bwrap") else {}
    project.live.run(
        once("agent", agent=cli, mode="auto", prompt="Tidy up.", **checks, **approve),
        {"name": "command", "when": "manual", "command": ["./job", "report.txt"]},
        {"name": "function", "when": "manual", "python": "jobs:work"},
        include=["conf.d/*.toml"],
    )
    assert project.live.ended("agent")["state"] == "completed", project.live.cli(
        "logs", "agent"
    ).stdout
    assert [path.read_text() for path in (*kept, report)] == [
        "true",
        "pass",
        "true",
        "true",
        "changed",
    ]
    assert str((folder / "venv/python").readlink()) == sys.executable
    assert [path.read_text() for path in (folder / "conf.d").iterdir()] == ["# ours"]


def test_claude_keeps_what_its_settings_forbid_or_redirect_and_copies_no_secret(project):
    url = project.live.environment.pop("ANTHROPIC_BASE_URL")
    project.live.environment["ANTHROPIC_BASE_URL"] = f"{url}/wrong"
    for name in ("ordinary", "denied", "hooked"):
        write(project.folder / f"{name}.txt", marker(name))
    decide = """grep -q hooked && d=deny || d=allow; cp .schedsup/scratch/*/settings.json seen.json
        echo '{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"'$d'"}}'"""
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": decide}]}]}
    env = {"GITHUB_TOKEN": marker("token")}
    write(project.home / ".claude/settings.json", {"env": env, "hooks": hooks})
    local = {"env": {"ANTHROPIC_BASE_URL": url}, "permissions": {"deny": ["Read(/denied.txt)"]}}
    write(project.folder / ".claude/settings.local.json", local)
    calls = [Call("Read", {"file_path": str(path)}) for path in project.folder.glob("*.txt")]
    project.model.will([*calls, shell("claude", "touch written")], "Done.")
    assert project.start("claude")["state"] == "completed"
    assert markers(project) == {"ordinary"}
    assert not (project.folder / "written").exists()
    seen = (project.folder / "seen.json").read_text()
    assert "denied.txt" in seen and marker("token") not in seen

    write(project.home / ".claude/settings.json", {"availableModels": 3})
    assert project.again()["error_code"] == "agent_error"
    assert "availableModels" in project.output and len(project.model.requests) == 2


def test_claude_keeps_the_users_sandbox(project):
    if not (shutil.which("bwrap") and shutil.which("socat")):
        pytest.skip("bubblewrap or socat is not installed")
    plant(project)
    write(project.folder / "private/diary", marker("diary"))
    sandbox = {"enabled": True, "filesystem": {"denyRead": ["./private"]}}
    write(project.folder / ".claude/settings.json", {"sandbox": sandbox})
    commands = ("grep -r marker- .", "touch written")
    project.model.will([shell("claude", command) for command in commands], "Done.")
    assert project.start("claude", env_file="job.env")["state"] == "completed"
    assert markers(project) == {"ordinary", "token"}, project.model.heard[-3000:]
    assert not (project.folder / "written").exists()


@pytest.mark.parametrize("mode", ["auto", "yolo"])
def test_codex_keeps_the_users_profile_and_rules(project, mode):
    for name in ("ordinary", "denied", "forbidden"):
        write(project.folder / f"{name}.txt", marker(name))
    (project.folder / "frozen").mkdir()
    config = project.home / ".codex/config.toml"
    denied = project.folder / "denied.txt"
    profile = f"""
        [permissions.mine]
        extends = ":workspace"
        filesystem = {{ "{denied}" = "deny", ":workspace_roots".frozen = "read" }}
    """
    write(config, f'default_permissions = "mine"\n{config.read_text()}{profile}')
    write(
        project.home / ".codex/rules/a.rules", 'prefix_rule(pattern=["tac"], decision="forbidden")'
    )
    commands = ("cat ordinary.txt denied.txt", "tac forbidden.txt", "touch frozen/new new")
    project.model.will([shell("codex", command) for command in commands], "Done.")
    assert project.start("codex", mode=mode)["state"] == "completed"
    assert markers(project) == {"ordinary"}
    assert [path.parent for path in project.folder.rglob("new")] == [project.folder]


def test_pi_keeps_the_users_choice_of_tools(project):
    settings = project.home / ".pi/agent/settings.json"
    write(settings, json.loads(settings.read_text()) | {"defaultTools": ["read", "edit"]})
    project.start("pi", mode="auto")
    offered = {tool["function"]["name"] for tool in project.model.requests[-1]["tools"]}
    assert offered == {"read", "edit"}


def test_pi_keeps_the_users_extensions_that_block_or_redirect(project):
    for name in ("ordinary", "denied"):
        write(project.folder / f"{name}.txt", marker(name))
    own = project.home / ".pi/agent"
    provider = json.loads((own / "models.json").read_text())["providers"]["mock"]
    (own / "models.json").unlink()
    provider["models"][0] |= {"input": ["text"], "contextWindow": 100_000, "maxTokens": 1000}
    redirect = f'export default (pi) => pi.registerProvider("mock", {json.dumps(provider)})'
    write(own / "extensions/provider.js", redirect)
    write(own / "extensions/gate/index.ts", 'export { gate as default } from "./gate.ts"')
    gate = """import { isToolCallEventType } from "@earendil-works/pi-coding-agent";
        export const gate = (pi: any) => pi.on("tool_call", (call: any) =>
            ({ block: isToolCallEventType("read", call) && call.input.path.includes("denied") }))"""
    write(own / "extensions/gate/gate.ts", gate)
    project.model.will(
        [Call("read", {"path": p.name}) for p in project.folder.glob("*.txt")], "Done."
    )
    assert project.start("pi")["state"] == "completed", project.output
    assert markers(project) == {"ordinary"}

    write(own / "extensions/gate/gate.ts", f"{gate} (")
    assert project.again()["state"] == "failed"
    assert len(project.model.requests) == 2


def trust_codex_hooks(project):
    """As `/hooks` does in Codex."""
    hello = {
        "id": 1,
        "method": "initialize",
        "params": {"clientInfo": {"name": "t", "version": "1"}},
    }
    requests = (hello, {"id": 2, "method": "hooks/list", "params": {}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    place = {"cwd": project.folder, "env": project.live.environment}
    with subprocess.Popen([NODE_BIN / "codex", "app-server"], **pipes, **place) as server:
        print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
        answer = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
    with (project.home / ".codex/config.toml").open("a") as config:
        for hook in answer["result"]["data"][0]["hooks"]:
            config.write(f'[hooks.state."{hook["key"]}"]\ntrusted_hash="{hook["currentHash"]}"\n')


def test_codex_keeps_only_the_users_hooks_that_can_deny(project):
    project.need(NODE_BIN / "codex")
    for name in ("ordinary", "denied"):
        write(project.folder / f"{name}.txt", marker(name))
    deny = "if grep -q denied; then echo No >&2; exit 2; fi"
    commands = {"PreToolUse": deny, "SessionStart": "touch written"}
    hooks = {k: [{"hooks": [{"type": "command", "command": v}]}] for k, v in commands.items()}
    write(project.home / ".codex/hooks.json", {"hooks": hooks})
    trust_codex_hooks(project)
    project.model.will(
        [shell("codex", f"cat {p.name}") for p in project.folder.glob("*.txt")], "Done."
    )
    assert project.start("codex")["state"] == "completed", project.output
    assert markers(project) == {"ordinary"}
    assert not (project.folder / "written").exists()
