"""What Claude Code may do under a scope, and under `approve`."""

import pytest

from agents.clis import write
from agents.mock_model import Call
from schedsup_actors.agents import hook
from schedsup_actors.model.jobs import Scope


def read(path):
    return Call("Read", {"file_path": str(path)})


def bash(command):
    return Call("Bash", {"command": command})


def test_paths_hold_through_links_dots_searches_and_mentions(project):
    folder = project.folder
    write(folder / "open/a.txt", "Open words.")
    secret = write(folder / "shut/b.txt", "Shut words.")
    (folder / "open/link").symlink_to(secret.parent)
    write(folder / "CLAUDE.md", "@shut/b.txt")
    write(folder / ".claude/settings.json", {"disableAllHooks": True})
    denied = [
        *map(read, (secret, "open/link/b.txt", f"{folder}/open/../shut/b.txt")),
        Call("Grep", {"pattern": "words", "output_mode": "content"}),
        Call("Glob", {"pattern": f"{folder}/shut/*", "path": "open"}),
        Call("Write", {"file_path": f"{folder}/open/link/new.txt", "content": "x"}),
        bash("cat shut/b.txt"),
    ]
    allowed = [
        read(folder / "open/a.txt"),
        Call("Grep", {"pattern": "words", "path": "open", "output_mode": "content"}),
        Call("Write", {"file_path": f"{folder}/open/new.txt", "content": "x"}),
    ]
    project.model.will(denied, allowed, "Done.")
    record = project.start("claude", "See @shut/b.txt", mode="auto", scope={"paths": ["open"]})
    assert (record["state"], record["denials"]) == ("completed", len(denied))
    outcomes = [event["outcome"] for event in project.transcript if "outcome" in event]
    assert outcomes == ["denied"] * len(denied) + ["ok"] * len(allowed)
    assert "Open words." in project.model.heard
    assert "Shut words." not in project.model.heard
    assert [path.parent.name for path in folder.glob("[os]*/new.txt")] == ["open"]


def test_hosts_hold_and_a_shell_that_is_named_is_allowed(project):
    fetch = Call("WebFetch", {"url": f"{project.model.url}/page", "prompt": "Read it."})
    project.model.will([fetch, bash("echo $((6 * 7))th")], "Done.")
    scope = {"hosts": ["example.com"], "tools": ["WebFetch", "Bash"]}
    record = project.start("claude", mode="ask", approve=["WebFetch", "Bash"], scope=scope)
    assert record["denials"] == 1
    assert "may reach only these hosts" in project.model.heard
    assert "42th" in project.model.heard


def test_parallel_calls_are_counted_afresh_in_each_run(project):
    calls = [read(write(project.folder / f"{number}.txt", "Some words.")) for number in range(5)]
    project.model.will(calls, "Done.", calls, "Done.")
    assert project.start("claude", scope={"calls": 2}, context="fresh")["denials"] == 3
    assert project.again()["denials"] == 3
    assert project.model.heard.count("Some words.") == 2
    assert not list((project.live.state_dir / "scratch").iterdir())


def test_the_prompt_is_withheld_if_hooks_are_off(project):
    record = project.start("claude", scope={"calls": 1}, env={"CLAUDE_CODE_SAFE_MODE": "1"})
    assert (record["state"], record["error_code"]) == ("failed", "hook_failed")
    assert not project.model.requests


def test_a_hook_that_crashes_denies_the_call(project):
    note = write(project.folder / "note.txt", "Some words.")
    take = project.model.take

    def remove_the_hooks_counter(request):
        for counter in project.live.state_dir.rglob("calls"):
            counter.unlink()
        return take(request)

    project.model.take = remove_the_hooks_counter
    project.model.will(read(note), "Done.")
    record = project.start("claude", scope={"calls": 5})
    assert record["denials"] == 1
    assert "FileNotFoundError" in project.model.heard
    assert "Some words." not in project.model.heard


def test_approve_answers_only_its_own_questions(project):
    project.model.will([bash("mkdir yes"), bash("touch no")], "Done.")
    assert project.start("claude", mode="ask", approve=["Bash(mkdir *)"])["denials"] == 1
    assert (project.folder / "yes").exists()
    assert not (project.folder / "no").exists()


def test_what_settings_forbid_and_how_they_reach_the_model_are_kept(project):
    url = project.live.environment["ANTHROPIC_BASE_URL"]
    project.live.environment["ANTHROPIC_BASE_URL"] = f"{url}/wrong"
    write(project.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})
    write(project.folder / ".claude/settings.json", {"permissions": {"deny": ["Read(/keys/**)"]}})
    project.model.will(read(write(project.folder / "keys/a.txt", "Shut words.")), "Done.")
    assert project.start("claude")["state"] == "completed"
    assert "keys/a.txt" in project.model.heard
    assert "Shut words." not in project.model.heard


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://Docs.Example.com:8443/a?b=@c", True),
        ("https://example.com/", False),
        ("https://docs.example.com.test/", False),
        ("https://other.test\\@docs.example.com/", False),
        ("file:///etc/hosts", False),
    ],
)
def test_the_hook_reads_a_host_from_its_url(url, is_allowed):
    rules = hook.Rules(Scope(hosts=("*.example.com",)), "/", "", None)
    call = hook.Event("/", "WebFetch", {"url": url})
    assert (hook.reason_to_deny(rules, call) is None) == is_allowed


def test_the_hook_denies_a_tool_that_is_out_of_scope():
    rules = hook.Rules(Scope(tools=("read",)), "/", "", None)
    assert hook.reason_to_deny(rules, hook.Event("/", "Read", {})) is None
    assert "not among" in hook.reason_to_deny(rules, hook.Event("/", "Edit", {}))
