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


def test_paths_hold_through_links_dots_searches_and_mentions(desk):
    folder = desk.folder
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
    desk.model.will(denied, allowed, "Done.")
    record = desk.start("claude", "See @shut/b.txt", mode="auto", scope={"paths": ["open"]})
    assert (record["state"], record["denials"]) == ("completed", len(denied))
    assert "Open words." in desk.model.heard
    assert "Shut words." not in desk.model.heard
    assert [path.parent.name for path in folder.glob("[os]*/new.txt")] == ["open"]


def test_hosts_hold_and_a_shell_that_is_named_is_allowed(desk):
    fetch = Call("WebFetch", {"url": f"{desk.model.url}/page", "prompt": "Read it."})
    desk.model.will([fetch, bash("echo $((6 * 7))th")], "Done.")
    scope = {"hosts": ["example.com"], "tools": ["WebFetch", "Bash"]}
    record = desk.start("claude", mode="ask", approve=["WebFetch", "Bash"], scope=scope)
    assert record["denials"] == 1
    assert "may reach only these hosts" in desk.model.heard
    assert "42th" in desk.model.heard


def test_parallel_calls_are_counted_afresh_in_each_run(desk):
    calls = [read(write(desk.folder / f"{number}.txt", "Some words.")) for number in range(5)]
    desk.model.will(calls, "Done.", calls, "Done.")
    assert desk.start("claude", scope={"calls": 2}, context="fresh")["denials"] == 3
    assert desk.again()["denials"] == 3
    assert desk.model.heard.count("Some words.") == 2
    assert not list((desk.live.state_dir / "scratch").iterdir())


def test_the_prompt_is_withheld_if_hooks_are_off(desk):
    record = desk.start("claude", scope={"calls": 1}, env={"CLAUDE_CODE_SAFE_MODE": "1"})
    assert (record["state"], record["error_code"]) == ("failed", "hook_failed")
    assert not desk.model.requests


def test_a_hook_that_crashes_denies_the_call(desk):
    note = write(desk.folder / "note.txt", "Some words.")
    take = desk.model.take

    def remove_the_hooks_counter(request):
        for counter in desk.live.state_dir.rglob("calls"):
            counter.unlink()
        return take(request)

    desk.model.take = remove_the_hooks_counter
    desk.model.will(read(note), "Done.")
    record = desk.start("claude", scope={"calls": 5})
    assert record["denials"] == 1
    assert "FileNotFoundError" in desk.model.heard
    assert "Some words." not in desk.model.heard


def test_approve_answers_only_its_own_questions(desk):
    desk.model.will([bash("mkdir yes"), bash("touch no")], "Done.")
    assert desk.start("claude", mode="ask", approve=["Bash(mkdir *)"])["denials"] == 1
    assert (desk.folder / "yes").exists()
    assert not (desk.folder / "no").exists()


def test_what_settings_forbid_and_how_they_reach_the_model_are_kept(desk):
    url = desk.live.environment["ANTHROPIC_BASE_URL"]
    desk.live.environment["ANTHROPIC_BASE_URL"] = f"{url}/wrong"
    write(desk.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})
    write(desk.folder / ".claude/settings.json", {"permissions": {"deny": ["Read(/keys/**)"]}})
    desk.model.will(read(write(desk.folder / "keys/a.txt", "Shut words.")), "Done.")
    assert desk.start("claude")["state"] == "completed"
    assert "keys/a.txt" in desk.model.heard
    assert "Shut words." not in desk.model.heard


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
    call = hook.Event("PreToolUse", "/", "WebFetch", {"url": url})
    assert (hook.reason_to_deny(rules, call) is None) == is_allowed


def test_the_hook_denies_a_tool_that_is_out_of_scope():
    rules = hook.Rules(Scope(tools=("read",)), "/", "", None)
    assert hook.reason_to_deny(rules, hook.Event("PreToolUse", "/", "Read")) is None
    assert "not among" in hook.reason_to_deny(rules, hook.Event("PreToolUse", "/", "Edit"))
