"""The hook that holds Claude Code to a scope. It is run before each tool call; exit 2 denies it.

It runs under `python -I -S`, and its imports are most of its time: 50 ms with msgspec and typing,
against 9 ms for Python alone. So it does without them, and without pathlib and json.
"""

# ruff: noqa: PTH111, PTH117, PTH118, PTH120
import faulthandler
import os
import sys
from types import SimpleNamespace

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

from schedsup_actors.policy.scope import allows_host, allows_path, allows_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from schedsup_actors.model.jobs import Scope

READY = "schedsup: the scope is enforced"
DEADLINE_S = 30

_PATH_ARGUMENTS = {
    **dict.fromkeys(("Read", "Edit", "Write"), "file_path"),
    **dict.fromkeys(("Grep", "Glob"), "path"),
    "NotebookEdit": "notebook_path",
}
_CHECKABLE = {*_PATH_ARGUMENTS, "WebFetch"}


class Rules:
    def __init__(self, scope: "Scope", root: str, tally: str, exempt: str | None) -> None:
        self.scope = scope
        self.root = root  # the session's folder, resolved
        self.tally = tally  # a file that grows by a byte for each call
        self.exempt = exempt  # the start of the names of schedsup's own tools


class Event:
    def __init__(self, cwd: str, tool_name: str, tool_input: "dict[str, Any]") -> None:
        self.cwd, self.tool_name, self.tool_input = cwd, tool_name, tool_input


def reason_to_deny(rules: Rules, call: Event) -> str | None:
    """Why the call is denied, if it is. Only those that pass are counted."""
    scope, tool = rules.scope, call.tool_name
    if tool != "ToolSearch" and not (rules.exempt and tool.startswith(rules.exempt)):
        if not allows_tool(scope, tool):
            return f"{tool} is not among this run's tools"
        if reason := _outside_scope(rules, call):
            return reason
    if scope.calls is not None and _count(rules.tally) > scope.calls:
        return f"this run has made all of its {scope.calls} tool calls"
    return None


def _outside_scope(rules: Rules, call: Event) -> str | None:
    scope, tool = rules.scope, call.tool_name
    if scope.paths is not None and tool in _PATH_ARGUMENTS and not _within_paths(rules, call):
        return f"this run may use only these paths: {', '.join(scope.paths) or 'none'}"
    if scope.hosts is not None and tool == "WebFetch" and not _within_hosts(scope, call):
        return f"this run may reach only these hosts: {', '.join(scope.hosts) or 'none'}"
    limited = scope.paths is not None or scope.hosts is not None
    if limited and tool not in _CHECKABLE and scope.tools is None:
        return f"{tool} cannot be held to this run's paths and hosts"
    return None


def _within_paths(rules: Rules, call: Event) -> bool:
    given = call.tool_input.get(_PATH_ARGUMENTS[call.tool_name]) or "."
    if call.tool_name == "Glob":  # its pattern can lead out of its folder
        pattern = call.tool_input["pattern"].strip()
        if ".." in pattern or pattern.startswith("~") or os.path.isabs(pattern):
            return False
    path = os.path.join(call.cwd, os.path.expanduser(given))
    # After a link, `..` leads to one place if the path is tidied first, and to another if not.
    readings = (path, os.path.normpath(path))
    return given == given.strip() and all(
        allows_path(rules.scope, rules.root, os.path.realpath(reading)) for reading in readings
    )


def _within_hosts(scope: "Scope", call: Event) -> bool:
    from urllib.parse import urlsplit

    url = urlsplit(call.tool_input["url"])
    # Parsers disagree on where the host ends if it has any of these.
    is_plain = not any(character in url.netloc for character in "\\@%")
    return is_plain and url.hostname is not None and allows_host(scope, url.hostname)


def _count(tally: str) -> int:
    """An append is atomic, so each of several parallel calls gets a number of its own."""
    descriptor = os.open(tally, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, b".")
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)


def _parse(text: str) -> "Any":
    """By the scanner that `json.loads` uses, without the 10 ms that it takes to import `re`."""
    try:
        from _json import make_scanner

        hooks = {"object_hook": None, "object_pairs_hook": None, "parse_constant": float}
        options: Any = SimpleNamespace(strict=True, parse_float=float, parse_int=int, **hooks)
        return make_scanner(options)(text, 0)[0]
    except Exception:  # it is private, and may change. If the text is at fault, this says so
        import json

        return json.loads(text)


def main() -> int:
    faulthandler.dump_traceback_later(DEADLINE_S, exit=True)
    given, event = _parse(sys.argv[1]), _parse(sys.stdin.buffer.read().decode())
    rules = Rules(**given | {"scope": SimpleNamespace(**given["scope"])})
    if event["hook_event_name"] == "SessionStart":
        print(READY, file=sys.stderr)
        return 0
    call = Event(event["cwd"], event["tool_name"], event["tool_input"])
    if reason := reason_to_deny(rules, call):
        print(f"Denied by schedsup: {reason}.", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
