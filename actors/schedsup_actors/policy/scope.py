"""What a scope allows. A hook imports this for every tool call, so it stays light."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from schedsup_actors.model.jobs import Scope

_WINDOWS = sys.platform == "win32"


def allows_tool(scope: Scope | None, name: str) -> bool:
    if scope is None or scope.tools is None:
        return True
    return any(tool_covers(tool, name) for tool in scope.tools)


def allows_host(scope: Scope | None, host: str) -> bool:
    if scope is None or scope.hosts is None:
        return True
    return any(host_covers(pattern, host) for pattern in scope.hosts)


def allows_path(scope: Scope | None, cwd: str, resolved_absolute_path: str) -> bool:
    """Whether a glob matches the path or a folder above it. Resolve the links in `cwd` too."""
    if scope is None or scope.paths is None:
        return True
    path = segments(resolved_absolute_path)
    inside = below(segments(cwd), path)
    for glob in scope.paths:
        target = path if is_absolute(glob) else inside
        if target is not None and _glob_matches(glob, target, _fits_character):
            return True
    return False


def tool_covers(tool: str, other: str) -> bool:
    return tool.lower() == other.lower()


def host_covers(pattern: str, other: str) -> bool:
    """`other` is a host or a pattern. `*.example.com` is all below that name, but not itself."""
    pattern, other = pattern.lower().removesuffix("."), other.lower().removesuffix(".")
    return other.endswith(pattern[1:]) if pattern.startswith("*") else pattern == other


def glob_covers(glob: str, other: str) -> bool:
    """True only if `glob` allows all that `other` does. It may miss an unusual pair."""
    same_root = is_absolute(glob) == is_absolute(other)
    return same_root and _glob_matches(glob, segments(other), _fits_wildcard, "**")


def is_absolute(glob: str) -> bool:
    glob = _spelled_plainly(glob)
    return glob.startswith("/") or (_WINDOWS and glob[1:3] == ":/")


def segments(path: str) -> list[str]:
    return [part for part in _spelled_plainly(path).split("/") if part not in ("", ".")]


def _spelled_plainly(path: str) -> str:
    return path.lower().replace("\\", "/") if _WINDOWS else path


def below(folder: list[str], path: list[str]) -> list[str] | None:
    """The rest of a path that starts with the folder."""
    return path[len(folder) :] if path[: len(folder)] == folder else None


def _fits_character(wanted: str, character: str) -> bool:
    return wanted in ("?", character)


def _fits_wildcard(wanted: str, character: str) -> bool:
    return character != "*" and _fits_character(wanted, character)


def _glob_matches(
    glob: str, path: list[str], fits: Callable[[str, str], bool], unbounded: str | None = None
) -> bool:
    def fits_segment(wanted: str, segment: str) -> bool:
        return segment != unbounded and _matches(wanted, segment, "*", fits)

    return _matches([*segments(glob), "**"], path, "**", fits_segment)


def _matches(
    pattern: Sequence[str], items: Sequence[str], star: str, fits: Callable[[str, str], bool]
) -> bool:
    """Only the latest star is ever retried, so the time is at most the product of the lengths."""
    at = taken = 0
    retry: tuple[int, int] | None = None
    while taken < len(items):
        if at < len(pattern) and pattern[at] == star:
            at += 1
            retry = at, taken + 1
        elif at < len(pattern) and fits(pattern[at], items[taken]):
            at, taken = at + 1, taken + 1
        elif retry:
            at, taken = retry
            retry = at, taken + 1
        else:
            return False
    return all(wanted == star for wanted in pattern[at:])
