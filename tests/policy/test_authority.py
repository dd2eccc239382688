import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup_actors.model.jobs import Agent, Command, Job, Narrowing, Place, Scope
from schedsup_actors.policy.authority import MODES, cuts, narrow, unenforceable
from schedsup_actors.policy.scope import allows_host, allows_path, allows_tool


def job(mode="yolo", cwd="/w", runner=None, enforces=(), **scope):
    runner = runner or Agent("claude")
    return Job(runner, Place(cwd), mode=mode, scope=Scope(**scope), enforces=enforces)


@pytest.mark.parametrize(
    ("glob", "path", "allowed"),
    [
        ("src", "/w/src/a/b.py", True),
        ("./src/", "/w/src", True),
        ("src", "/w/src2", False),
        ("src/*", "/w/src", False),
        ("src/**", "/w/src", True),
        ("*.md", "/w/a.md", True),
        ("*.md", "/w/docs/a.md", False),
        ("**/*.md", "/w/a.md", True),
        ("**/*.md", "/w/x/y/a.md", True),
        ("**", "/w2/a", False),
        (".", "/w/a", True),
        (".", "/", False),
        ("a?c", "/w/a/c", False),
        ("a?c", "/w/a*c", True),
        ("[id]", "/w/[id]/page", True),
        ("/etc/*.conf", "/etc/a.conf", True),
        ("/etc", "/w/etc", False),
    ],
)
def test_a_glob_allows_what_it_matches_and_all_below(glob, path, allowed):
    assert allows_path(Scope(paths=(glob,)), "/w", path) is allowed


def test_wildcards_in_the_folders_own_name_are_text():
    assert not allows_path(Scope(paths=("a",)), "/w*", "/wx/a")
    granted = narrow(job(cwd="/w*", paths=("/",)), Narrowing(scope=Scope(paths=("a",))))
    assert not allows_path(granted.scope, "/w*", "/wx/a")


def test_a_glob_of_many_stars_is_answered():
    scope = Scope(paths=("*a" * 60 + "b", "**/a/" * 60 + "b"))
    assert not allows_path(scope, "/", "/" + "a" * 250)
    assert not allows_path(scope, "/", "/a" * 250)


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("PyPI.org.", True),
        ("x.pypi.org", False),
        ("a.b.example.com", True),
        ("example.com", False),
        ("badexample.com", False),
        ("", False),
    ],
)
def test_hosts_match_whole_labels_in_any_case(host, allowed):
    assert allows_host(Scope(hosts=("pypi.org", "*.Example.com")), host) is allowed


@pytest.mark.parametrize(
    ("scope", "allowed"), [(None, True), (Scope(), True), (Scope((), (), ()), False)]
)
def test_an_absent_list_allows_all_and_an_empty_one_nothing(scope, allowed):
    answers = allows_tool(scope, "Read"), allows_host(scope, "a"), allows_path(scope, "/w", "/w")
    assert answers == (allowed,) * 3


@pytest.mark.parametrize(
    ("key", "held", "asked", "granted"),
    [
        ("paths", ("a/*",), ("a/b/*",), ("a/b/*",)),
        ("paths", ("a/*",), ("b/*",), ()),
        ("paths", ("a/*",), ("**",), ("a/*",)),
        ("paths", ("a/?",), ("a/*",), ("a/?",)),
        ("paths", ("*/a",), ("**/a",), ("*/a",)),
        ("paths", ("a",), ("/w/a/b",), ("a/b",)),
        ("paths", ("a",), ("/",), ("a",)),
        ("paths", ("/w",), ("a",), ("/w/a",)),
        ("hosts", ("*.a.com",), ("x.a.com", "a.com", "*.com"), ("x.a.com", "*.a.com")),
        ("tools", ("Read", "Grep"), ("read", "Bash"), ("Read",)),
        ("tools", None, ("Bash",), ("Bash",)),
        ("tools", (), None, ()),
        ("calls", 5, 0, 0),
        ("until_ms", 1000, 2000, 1000),
    ],
)
def test_narrowing_keeps_what_both_allow(key, held, asked, granted):
    narrowed = narrow(job(**{key: held}), Narrowing(scope=Scope(**{key: asked})))
    assert narrowed.scope == Scope(**{key: granted})
    assert narrowed.timeout_ms is None


def test_cuts_say_what_was_not_granted():
    held = job("ask", tools=("Read",), paths=("a/*",), calls=5, until_ms=60_000)
    asked = Narrowing("auto", Scope(("Read", "Bash"), ("b/*",), ("a.com",), 9, 120_000))
    assert cuts(asked, narrow(held, asked)) == [
        "The mode is ask, not auto.",
        "The tools allowed are Read, though Bash was asked for.",
        "No paths are allowed, though b/* was asked for.",
        "The limit `calls` is 5, not 9.",
        "The limit `until` is 1m, not 2m.",
    ]
    modest = Narrowing("read-only", Scope(("read",), ("/w/a/b",), calls=5))
    assert cuts(modest, narrow(held, modest)) == []


@pytest.mark.parametrize(
    ("runner", "expected"),
    [
        (Agent("claude"), []),
        (Agent("pi"), ["paths", "hosts", "calls"]),
        (Agent("codex"), ["tools", "paths", "hosts", "calls"]),
        (Command("llm"), ["tools", "hosts", "calls"]),
    ],
)
def test_each_runner_enforces_only_its_own_caveats(runner, expected):
    limits = {"tools": (), "paths": (), "hosts": (), "calls": 0, "until_ms": 1}
    assert unenforceable(job(runner=runner, enforces=("paths",), **limits)) == expected


def words(*choices, most=3):
    return st.lists(st.sampled_from(choices), max_size=most)


def maybe_list(items):
    return st.none() | st.lists(items, max_size=3).map(tuple)


TOOLS = ("Read", "read", "Bash", "Edit")
HOSTS = ("a.com", "x.a.com", "y.x.a.com", "xa.com", "b.org")
NAMES = ("a", "b", "ab", "w")
PATHS = [f"/{a}" for a in NAMES]
PATHS += [f"{path}/{name}" for path in PATHS for name in NAMES]
PATHS += [f"{path}/{name}" for path in PATHS[len(NAMES) :] for name in NAMES]
globs = st.builds(
    lambda root, parts: root + "/".join(parts) or ".",
    st.sampled_from(["", "", "/", "/w/"]),
    words("a", "b", "*", "**", "?", "a*", "*b", "??"),
)
narrowings = st.builds(
    Narrowing,
    st.none() | st.sampled_from(MODES),
    st.builds(
        Scope,
        maybe_list(st.sampled_from(TOOLS)),
        maybe_list(globs),
        maybe_list(st.sampled_from([*HOSTS, "*", "*.com", "*.A.com", "*.x.a.com"])),
        st.none() | st.integers(0, 3),
        st.none() | st.integers(1, 3),
    ),
)


def powers(mode, scope, cwd):
    scope = scope or Scope()
    return {
        *MODES[: MODES.index(mode or "yolo") + 1],
        *(tool for tool in TOOLS if allows_tool(scope, tool)),
        *(host for host in HOSTS if allows_host(scope, host)),
        *(path for path in PATHS if allows_path(scope, cwd, path)),
        *(("calls", n) for n in range(5) if scope.calls is None or n <= scope.calls),
        *(("until", n) for n in range(5) if scope.until_ms is None or n <= scope.until_ms),
    }


@settings(derandomize=True, deadline=None, max_examples=250, database=None)
@given(st.lists(narrowings, min_size=2, max_size=5))
def test_no_chain_of_narrowings_allows_what_its_parent_forbids(chain):
    parent = job()
    for asked in chain:
        child = narrow(parent, asked)
        for cwd in ("/w", "/a"):  # the folder may be a link that leads elsewhere
            assert powers(child.mode, child.scope, cwd) <= powers(parent.mode, parent.scope, cwd)
        got, wanted = powers(child.mode, child.scope, "/w"), powers(asked.mode, asked.scope, "/w")
        assert got <= wanted
        limited = [key for key in Scope.__struct_fields__ if getattr(asked.scope, key) is not None]
        if not cuts(asked, child):
            kept = Scope(**{key: getattr(child.scope, key) for key in limited})
            assert powers(asked.mode and child.mode, kept, "/w") == wanted
        parent = child


@settings(derandomize=True, deadline=None, database=None)
@given(globs)
def test_globs_agree_with_regular_expressions(glob):
    parts = [part for part in (glob if glob[0] == "/" else f"/w/{glob}").split("/") if part]
    regex = "".join(
        "(/[^/]+)*" if part == "**" else "/" + part.replace("*", "[^/]*").replace("?", "[^/]")
        for part in parts
        if part != "."
    )
    for path in PATHS:
        expected = bool(re.fullmatch(regex + "(/.*)?", path))
        assert allows_path(Scope(paths=(glob,)), "/w", path) is expected
