import sys
from pathlib import Path

import pytest

from schedsup import Manual
from schedsup.config import load_config
from schedsup.entries.compile import compile_in_session
from schedsup.entries.requests import read_catch_up, read_narrowing
from schedsup.entries.spec import EntrySpec
from schedsup_actors.model.definitions import Guards
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import Agent, Command, Narrowing, Scope, Secret

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"
ASK = 'prompt = "Xyzzy"\n'
CLAUDE, PI, CODEX = (f'{ASK}agent = "{cli}"\n' for cli in ("claude", "pi", "codex"))
IN_SESSION = ASK + 'session = "s"\n'
SESSION = """
[sessions.s]
agent = "claude"
mode = "auto"
approve = "Bash(echo a,b), WebSearch"
scope = { tools = "Read, Grep, Edit", paths = ["src"], calls = 9 }
schedule_self = true
daily_runs = 4
daily_usd = 1.5
"""


def test_an_agent_and_a_prompt_are_enough(entry):
    schedule = entry(CLAUDE)
    job = schedule.job
    assert (job.runner, job.mode, job.scope) == (Agent("claude"), "read-only", None)
    assert (job.continues, job.schedule_self, schedule.guards) == (False, False, None)


def test_an_entry_narrows_its_session_and_carries_its_budget(entry):
    keys = 'allowlist = ["read"]\nscope = { paths = "src/a/*", until = "1m" }\nverify = ["true"]'
    schedule = entry(IN_SESSION + keys, SESSION)
    job = schedule.job
    assert job.runner == Agent("claude", ("Bash(echo a,b)", "WebSearch"))
    assert job.scope == Scope(("Read",), ("src/a/*",), None, 9, 60_000)
    assert (job.mode, job.continues, job.schedule_self) == ("read-only", True, True)
    assert schedule.guards == Guards(verify=Command(("true",)), daily_runs=4, daily_usd=1.5)


def test_a_session_gives_its_whole_authority_to_a_prompt_from_elsewhere(load):
    session = load(SESSION + 'context = "fresh"').sessions["s"]
    keys = {
        "name": "a",
        "when": Manual(),
        "timezone": "UTC",
        "prompt": Secret("Hi"),
        "mode": "yolo",
    }
    job = compile_in_session(EntrySpec((), None, keys, lenient=True), session).job
    assert (job.mode, job.scope.calls, job.continues, job.schedule_self) == ("auto", 9, False, True)
    assert session.guards == Guards(daily_runs=4, daily_usd=1.5)


def test_context_can_be_chosen_either_way(entry):
    assert entry(CLAUDE + 'context = "continue"').job.continues
    assert not entry(IN_SESSION + 'context = "fresh"', SESSION).job.continues
    assert not entry(IN_SESSION, SESSION + 'context = "fresh"').job.continues


@pytest.mark.parametrize("session", ["", 'session = "db"\n'])
def test_defaults_for_agents_pass_over_a_plain_job(entry, session):
    defaults = """[defaults]
        agent = "claude"
        approve = ["Bash(ls)"]
        scope = { tools = ["Read"], calls = 5, until = "1m" }
        schedule_self = true
        daily_usd = 2
        [sessions.db]
    """
    plain = entry(session + 'command = "true"', defaults)
    assert plain.job.scope == Scope(until_ms=60_000)
    assert (plain.guards is None, plain.job.schedule_self) == (not session, bool(session))
    agent = entry(session + ASK + "scope = { calls = 3 }", defaults)
    assert agent.job.scope == Scope(tools=("Read",), calls=3, until_ms=60_000)
    assert (agent.guards.daily_usd, agent.job.schedule_self) == (2, True)


def test_a_default_that_an_agent_cannot_honour_is_refused_until_lifted(entry, refusal):
    defaults = "[defaults]\ndaily_usd = 2\n"
    assert "reports its cost" in str(refusal(entry, CODEX, defaults))
    assert entry(CODEX + 'daily_usd = "none"', defaults).guards is None
    assert "cannot enforce tools" in str(refusal(entry, CODEX, '[defaults]\nallowlist = "Read"'))


def test_a_runner_may_declare_what_it_enforces(entry, refusal):
    session = '[sessions.s]\ncommand = "llm"\nenforces = "hosts"\nscope = { hosts = "A.test." }'
    job = entry(IN_SESSION, session).job
    assert (job.scope, job.enforces) == (Scope(hosts=("a.test",)), ("hosts",))
    assert "nothing would enforce" in str(refusal(entry, IN_SESSION + 'command = "x"', session))
    assert entry(IN_SESSION + 'command = "x"\nenforces = "hosts"', session).job.scope == job.scope


@pytest.mark.parametrize(
    ("keys", "field", "words"),
    [
        ('agent = "claude"', None, "no prompt"),
        ('session = "s"', None, "no prompt"),
        (ASK + 'agent = "claud"', "agent", '"claude"?'),
        (PI + 'mode = "auto"\napprove = "Bash"', "approve", "only to claude"),
        (CLAUDE + 'approve = "Bash"', "approve", "read-only"),
        (CLAUDE + 'mode = "ask"\napprove = "Bash(a, b"', "approve", "not closed"),
        (CLAUDE + 'enforces = "tools"', "enforces", "only to a command"),
        ('command = "x"\ncontext = "fresh"', "context", "only to an agent"),
        ('command = "x"\nscope = { calls = 1 }', "scope", 'enforces = ["calls"]'),
        ('command = "x"\ndaily_usd = 1', "daily_usd", "claude or pi"),
        (CLAUDE + "daily_usd = nan", "daily_usd", "above 0"),
        (PI + "scope = { paths = [] }", "scope", "pi cannot enforce paths"),
        (CODEX + 'allowlist = "Read"', "allowlist", "codex cannot enforce tools"),
        (CLAUDE + 'allowlist = "Bash(git *)"', "allowlist", "in approve"),
        (CLAUDE + 'allowlist = "Read, Write"', "allowlist", "Write, which mode read-only"),
        (PI + 'mode = "auto"\nallowlist = "edit,bash"', "allowlist", "names bash, which"),
        (CLAUDE + 'allowlist = "Read Grep"', "allowlist", "not a tool"),
        (CLAUDE + 'scope = { path = "a" }', "scope", '"paths"?'),
        (CLAUDE + 'scope = { paths = "a/../b" }', "scope", "with .."),
        (CLAUDE + 'scope = { paths = "!.env" }', "scope", "with ! or {"),
        (CLAUDE + 'scope = { paths = "**.py" }', "scope", "src/**/*.py"),
        (CLAUDE + 'scope = { hosts = "a.test" }', "scope", "no tool that fetches"),
        (IN_SESSION + 'scope = { hosts = "a.test" }', "scope", "no tool that fetches"),
        (CLAUDE + 'scope = { hosts = "https://a.test" }', "scope", "no scheme"),
        (CLAUDE + f'scope = {{ hosts = "{"a," * 3000}" }}', "scope", "4,096"),
        (IN_SESSION + 'scope = { paths = "**" }', "scope", 'more than session "s"'),
        (IN_SESSION + "scope = { calls = 10 }", "scope", "9, not 10"),
        (IN_SESSION + 'allowlist = "Read,Bash"', "allowlist", "Bash was asked"),
        (IN_SESSION + "daily_runs = 9", "daily_runs", "move it to [sessions.s]"),
        (IN_SESSION + 'agent = "claude"', "agent", "move it to [sessions.s]"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_limit_that_would_not_hold_is_refused(entry, refusal, keys, field, words):
    (problem,) = refusal(entry, keys, SESSION).problems
    assert problem.field == field
    assert words in str(problem) and "Xyzzy" not in str(problem)


def test_hosts_that_were_not_named_for_a_read_only_run_are_no_fault(entry):
    session = '[sessions.s]\nagent = "claude"\nmode = "ask"\nscope = { hosts = "a.test" }'
    assert entry(IN_SESSION, session).job.scope.hosts == ("a.test",)
    assert entry(CLAUDE + "scope = { hosts = [] }").job.scope.hosts == ()


@pytest.mark.parametrize("key", ["scope = { calls = 1 }", "daily_usd = 1", 'approve = "Bash"'])
def test_a_session_with_no_entries_is_checked_too(load, refusal, key):
    (problem,) = refusal(load, f'[sessions.s]\nagent = "codex"\nmode = "auto"\n{key}').problems
    assert (problem.entry, problem.line) == ('session "s"', 4)


def test_a_yaml_caveat_with_no_value_is_not_taken_as_no_limit(load, refusal):
    text = "sessions:\n  s:\n    agent: claude\n    daily_usd: 2.50\n    scope:\n      calls:"
    assert "calls" in str(refusal(load, text, "yaml"))
    session = load(text + " 7", "yaml").sessions["s"]
    assert (session.scope, session.guards.daily_usd) == (Scope(calls=7), 2.5)


def test_a_request_is_read_as_the_config_is(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    asked = Narrowing("ask", Scope(("Read",), ("/home/me/a", "b"), until_ms=60_000))
    texts = ["Tools = Read,Grep", "paths=~/a, b", "until=1m"]
    assert read_narrowing("ASK", texts, "Read,Bash") == asked
    mapping = {"tools": ["Read"], "paths": ["~/a", "b"], "until": "1m", "calls": None}
    assert read_narrowing("ask", mapping, None) == asked
    assert read_narrowing(None, [], None) == Narrowing()
    assert read_narrowing(None, ["tools="], None).scope == Scope(tools=())
    assert (read_catch_up("3"), read_catch_up("All")) == (3, "all")


@pytest.mark.parametrize("scope", [5, ["tools"], ["calls=1", "calls=2"], {"calls": -1}, [None]])
def test_a_bad_request_is_an_invalid_schedule(scope):
    with pytest.raises(RequestError, match="scope: ") as caught:
        read_narrowing(None, scope, None)
    assert caught.value.code == "invalid_schedule"


@pytest.mark.parametrize(
    ("file", "mode", "wakes"),
    [("review", "read-only", False), ("updater", "auto", False), ("build-watch", "ask", True)],
)
def test_each_example_loads_and_has_a_budget(file, mode, wakes):
    (schedule,) = load_config(EXAMPLES / f"{file}.toml", {"TZ": "UTC"}).schedules.values()
    assert (schedule.job.mode, schedule.job.schedule_self) == (mode, wakes)
    assert schedule.guards.daily_usd or schedule.guards.daily_runs


def test_only_an_agents_schedule_self_needs_the_mcp_sdk(entry, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    keys = 'schedule_self = true\nprompt = "Go."\n'
    assert entry(keys + 'command = "cat"').job.schedule_self
    assert "schedsup[mcp]" in str(refusal(entry, keys + 'agent = "pi"'))


def test_a_read_only_claude_cannot_be_given_the_web(entry, refusal):
    keys = 'agent = "claude"\nprompt = "Go."\nallowlist = "Read, WebFetch"'
    assert "names WebFetch, which mode read-only" in str(refusal(entry, keys))


def test_max_usd_is_inherited_and_needs_a_cost(entry, refusal):
    defaults = '[defaults]\nmax_usd = 2\n[sessions.s]\nagent = "pi"\n'
    assert entry(CLAUDE, defaults).guards.max_usd == 2
    assert entry('command = "true"', defaults).guards is None
    assert entry(IN_SESSION, defaults + "max_usd = 1").guards.max_usd == 1
    assert entry(IN_SESSION, defaults + 'max_usd = "none"').guards is None
    assert entry(IN_SESSION + "max_usd = 3", defaults + "max_usd = 1").guards.max_usd == 3
    assert "reports its cost" in str(refusal(entry, CODEX, defaults))
    codex = '[sessions.s]\nagent = "codex"\n'
    assert "reports its cost" in str(refusal(entry, IN_SESSION + "max_usd = 1", codex))
