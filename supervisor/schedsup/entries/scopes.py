"""Readers of scopes and of the lists in them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import astuple

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import Job, Narrowing, NoRunner, Place, Scope
from schedsup_actors.policy.authority import CAVEATS, narrow
from schedsup_actors.spelling import nearest

MAX_LIST_CHARACTERS = 4096  # narrowing compares each pattern with each

_HOST = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f.]*:[0-9a-f]*:[0-9a-f:.]*")
_TOOL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]*(\(.*\))?")
_RULE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:*-]*(\(.+\))?")
_EXAMPLE = '{ tools = ["Read", "Grep"], paths = ["src/**"], calls = 50, until = "10m" }'


def _list_of(read: Callable[[str], str]) -> Callable[[object], tuple[str, ...]]:
    """An array, or text with commas."""

    def read_list(value: object) -> tuple[str, ...]:
        if not isinstance(value, str | list | tuple):
            raise values.wrong_type(value, "a list", 'write it as ["a", "b"] or "a, b"')
        texts = [values.string(item) for item in ([value] if isinstance(value, str) else value)]
        if sum(map(len, texts)) > MAX_LIST_CHARACTERS:
            raise Invalid(f"is longer than {MAX_LIST_CHARACTERS:,} characters")
        items = [item.strip() for item in (_split(value) if isinstance(value, str) else texts)]
        if not all(item.isprintable() for item in items):
            raise Invalid("holds a line break or a hidden character", "separate items with commas")
        return tuple(dict.fromkeys(read(item) for item in items if item))

    return read_list


def _split(text: str) -> list[str]:
    """At each comma that is outside parentheses."""
    items, depth = [""], 0
    for character in text:
        depth = max(0, depth + (character == "(") - (character == ")"))
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    if depth:
        raise Invalid("has a ( that is not closed")
    return items


def _tool(name: str) -> str:
    if not _TOOL.fullmatch(name):
        raise Invalid("holds what is not a tool's name", 'name each in full: ["Read", "Grep"]')
    return name


def _rule(rule: str) -> str:
    if not _RULE.fullmatch(rule):
        raise Invalid("holds what is not a rule", 'write it as ["Bash(npm *)", "WebSearch"]')
    return rule


def _server(name: str) -> str:
    if name == "schedsup":
        raise Invalid("names schedsup's own server", "set schedule_self = true instead")
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise Invalid("holds what is not a server's name", 'write it as ["github", "linear"]')
    return name


def _host(host: str) -> str:
    if not _HOST.fullmatch(host := host.lower().removesuffix(".")):
        fix = 'write "example.com" or "*.example.com", in ASCII, with no scheme, port or path'
        raise Invalid("holds what is not a host", fix)
    return host


def _glob(glob: str) -> str:
    """Refuses what other tools' globs mean, and these would take as a name that never matches."""
    glob = os.path.expanduser(glob)  # noqa: PTH111 (Path's raises for an unknown user)
    parts = re.split(r"[/\\]", glob)
    if ".." in parts:
        raise Invalid("holds a glob with ..", "give a path outside the folder in full, or from ~")
    if glob.startswith("~"):
        raise Invalid("holds a ~ whose user is unknown", "give the path in full")
    if glob.startswith("!") or "{" in glob:
        raise Invalid("holds a glob with ! or {", "list each thing that is allowed, with * ? **")
    if any("**" in part and part != "**" for part in parts):
        raise Invalid("holds a ** that is part of a name", 'write it as "src/**/*.py"')
    return glob


tools = _list_of(_tool)
approve = _list_of(_rule)
servers = _list_of(_server)
enforces = _list_of(values.choice(*CAVEATS, "until"))

_SCOPE_KEYS: dict[str, values.Reader] = {
    "tools": tools,
    "paths": _list_of(_glob),
    "hosts": _list_of(_host),
    "calls": values.integer(0),
    "until": values.positive_duration,
}


def scope(value: object) -> dict[str, Any]:
    """A table, or KEY=VALUE texts."""
    if isinstance(value, str | list | tuple):
        value = assignments([value] if isinstance(value, str) else value)
    if not isinstance(value, Mapping):
        raise values.wrong_type(value, "a table", f"write it as {_EXAMPLE}")
    return {key: _caveat(key, item) for key, item in value.items()}


def assignments(texts: list[Any] | tuple[Any, ...]) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, value = values.string(text).partition("=")
        if not equals:
            raise Invalid("must be a table, or KEY=VALUE", "write it as tools=Read,Grep")
        if (key := key.strip().lower()) in found:
            raise Invalid("gives a key twice", "join its values with commas")
        found[key] = value.strip()
    return found


def _caveat(key: object, value: object) -> object:
    if not isinstance(key, str) or key not in _SCOPE_KEYS:
        guess = nearest(str(key), tuple(_SCOPE_KEYS))
        fix = f'did you mean "{guess}"?' if guess else f"its keys are {', '.join(_SCOPE_KEYS)}"
        raise Invalid("has an unknown key", fix)
    return values.under_key(key, _SCOPE_KEYS[key], value)


def caveats_of(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A table's `scope`, with its `allowlist` as a second limit on the tools."""
    found: dict[str, Any] = keys.get("scope", {})
    if "allowlist" not in keys:
        return found
    held = Job(NoRunner(), Place(""), scope=Scope(tools=found.get("tools")))
    both = narrow(held, Narrowing(scope=Scope(tools=keys["allowlist"]))).scope or Scope()
    return found | {"tools": both.tools}


def to_scope(caveats: Mapping[str, Any]) -> Scope | None:
    return Scope(*map(caveats.get, _SCOPE_KEYS)) if caveats else None


def from_scope(scope: Scope | None) -> dict[str, Any]:
    """The value of a `scope` key that asks for just this."""
    return dict(zip(_SCOPE_KEYS, astuple(scope), strict=True)) if scope else {}
