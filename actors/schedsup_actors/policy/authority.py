"""Authority only narrows: from a session to its schedules, and on to those that a run creates."""

from collections.abc import Callable
from functools import partial
from typing import get_args

from msgspec.structs import replace

from schedsup_actors.model.jobs import Agent, Job, Mode, Narrowing, Scope
from schedsup_actors.policy.scope import (
    below,
    glob_covers,
    host_covers,
    is_absolute,
    segments,
    tool_covers,
)
from schedsup_actors.timing import format_duration

MODES: tuple[Mode, ...] = get_args(Mode)  # from the least authority to the most
CAVEATS = ("tools", "paths", "hosts", "calls")  # those up to the runner; `until` is the engine's
ENFORCED: dict[str, tuple[str, ...]] = {"claude": CAVEATS, "pi": ("tools",), "codex": ()}
_LEAST_MODE: dict[str, dict[str, Mode]] = {
    "claude": dict.fromkeys(
        ("write", "edit", "notebookedit", "webfetch", "websearch", "agent"), "ask"
    ),
    "pi": {"write": "auto", "edit": "auto", "bash": "yolo"},
}

Patterns = tuple[str, ...] | None
Meet = Callable[[str, str], str | None]  # the narrower of a held and an asked pattern, if either is


def narrow(job: Job, asked: Narrowing) -> Job:
    """The job with no more than it has, and no more than was asked for."""
    mode = min(job.mode, asked.mode or job.mode, key=MODES.index)
    held, wanted = job.scope or Scope(), asked.scope or Scope()
    scope = Scope(
        tools=_intersect(held.tools, wanted.tools, partial(_meet, tool_covers)),
        paths=_intersect(held.paths, wanted.paths, partial(_meet_globs, job.place.cwd)),
        hosts=_intersect(held.hosts, wanted.hosts, partial(_meet, host_covers)),
        calls=_least(held.calls, wanted.calls),
        until_ms=_least(held.until_ms, wanted.until_ms),
    )
    payload = asked.payload or job.payload
    return replace(job, mode=mode, scope=None if scope == Scope() else scope, payload=payload)


def cuts(asked: Narrowing, granted: Job) -> list[str]:
    """A sentence for each thing that was asked for and not granted."""
    wanted, got = asked.scope or Scope(), granted.scope or Scope()
    found = []
    if asked.mode and MODES.index(asked.mode) > MODES.index(granted.mode):
        found.append(f"The mode is {granted.mode}, not {asked.mode}.")
    found += _list_cuts("tools", wanted.tools, got.tools, tool_covers)
    found += _list_cuts("paths", wanted.paths, got.paths, partial(_covers_from, granted.place.cwd))
    found += _list_cuts("hosts", wanted.hosts, got.hosts, host_covers)
    found += _number_cuts("calls", wanted.calls, got.calls, str)
    found += _number_cuts("until", wanted.until_ms, got.until_ms, format_duration)
    return found


def unenforceable(job: Job) -> list[str]:
    """The keys of the job's scope that its runner would not honour."""
    enforced = ENFORCED[job.runner.cli] if isinstance(job.runner, Agent) else job.enforces
    limited = (key for key in CAVEATS if getattr(job.scope, key, None) is not None)
    return [key for key in limited if key not in enforced]


def withheld_tools(job: Job) -> list[str]:
    """The tools that the job's scope names, and that its mode keeps from its agent even so."""
    needs = _LEAST_MODE.get(job.runner.cli, {}) if isinstance(job.runner, Agent) else {}
    higher = MODES[MODES.index(job.mode) + 1 :]
    return [
        tool for tool in (job.scope or Scope()).tools or () if needs.get(tool.lower()) in higher
    ]


def _least(held: int | None, asked: int | None) -> int | None:
    return min((number for number in (held, asked) if number is not None), default=None)


def _intersect(held: Patterns, asked: Patterns, meet: Meet) -> Patterns:
    if held is None or asked is None:
        return asked if held is None else held
    met = (meet(ours, theirs) for theirs in asked for ours in held)
    return tuple(dict.fromkeys(pattern for pattern in met if pattern is not None))


def _meet(covers: Callable[[str, str], bool], held: str, asked: str) -> str | None:
    if covers(asked, held):
        return held
    return asked if covers(held, asked) else None


def _meet_globs(cwd: str, held: str, asked: str) -> str | None:
    """The result keeps the held glob's root, so it is sound wherever the links in `cwd` lead."""
    if _covers_from(cwd, asked, held):
        return held
    asked = _absolute(cwd, asked) if is_absolute(held) else _relative(cwd, asked)
    return asked if glob_covers(held, asked) else None


def _covers_from(cwd: str, glob: str, other: str) -> bool:
    return glob_covers(_absolute(cwd, glob), _absolute(cwd, other))


def _absolute(cwd: str, glob: str) -> str:
    # A glob cannot quote a folder whose own name holds a wildcard.
    if not cwd or is_absolute(glob) or "*" in cwd or "?" in cwd:
        return glob
    return f"{cwd.removesuffix('/')}/{glob}"


def _relative(cwd: str, glob: str) -> str:
    rest = below(segments(cwd), segments(glob)) if is_absolute(glob) else None
    return glob if rest is None else "/".join(rest) or "."


def _list_cuts(
    key: str, asked: Patterns, granted: Patterns, covers: Callable[[str, str], bool]
) -> list[str]:
    if asked is None or granted is None:
        return []
    lost = [item for item in asked if not any(covers(kept, item) for kept in granted)]
    if not lost:
        return []
    outcome = f"The {key} allowed are {', '.join(granted)}" if granted else f"No {key} are allowed"
    return [f"{outcome}, though {', '.join(lost)} {'were' if lost[1:] else 'was'} asked for."]


def _number_cuts(
    key: str, asked: int | None, granted: int | None, show: Callable[[int], str]
) -> list[str]:
    if asked is None or granted is None or asked <= granted:
        return []
    return [f"The limit `{key}` is {show(granted)}, not {show(asked)}."]
