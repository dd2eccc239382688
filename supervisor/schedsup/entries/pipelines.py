"""The keys of a step, and the faults of a graph of steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.spelling import nearest

STEP_KEYS = ("after", "after_on")
MAX_UPSTREAMS = 256  # SCHEDSUP_UPSTREAM names them all, and has to fit in one variable
_MAX_NAMES_TO_GUESS = 1000
_ORIGINS = ("config", "code")

_ROOT_DECIDES = "a step is due when its upstreams are over"
_NEVER_DROPPED = "a step's occurrences all wait their turn"
# The keys that a step may not set, with the reason. Those of `[defaults]` pass it by.
REFUSED_KEYS = {
    **dict.fromkeys(
        ("when", "start", "end", "not_on", "shift", "first_run", "jitter"), _ROOT_DECIDES
    ),
    **dict.fromkeys(("overlap", "catch_up", "catch_up_within", "max_delay"), _NEVER_DROPPED),
    **dict.fromkeys(("timezone", "dst", "payload"), "a step has its root's"),
}


def upstreams(value: object) -> tuple[str, ...]:
    """A name, a list of names, or names with commas."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    names = value if isinstance(value, list | tuple) else [value]
    if not names:
        raise Invalid("is empty", 'name an entry, as in after = "extract"')
    if len(names) > MAX_UPSTREAMS:
        raise Invalid(f"has more than {MAX_UPSTREAMS} names", "join some in a step of their own")
    return tuple(dict.fromkeys(map(values.name, names)))


def graph_faults(
    names: Iterable[str],
    schedules: Mapping[str, Schedule],
    is_excused: Callable[[str], bool] = lambda name: False,
) -> dict[str, Invalid]:
    """Of these steps and those above them, each told once, at the step where it lies.

    An upstream that `is_excused` is missing for a fault of its own.
    """
    faults: dict[str, Invalid] = {}
    roots: dict[str, str | None] = {}  # None below a fault

    def above(name: str) -> tuple[str, ...]:
        return schedules[name].upstreams

    for start in names:
        # Depth first, with no recursion: a chain may be as long as the config.
        path: dict[str, Iterator[str]] = {} if start in roots else {start: iter(above(start))}
        while path:
            name = next(reversed(path))
            upstream = next(path[name], None)
            if upstream is None:
                del path[name]
                found = dict.fromkeys(map(roots.get, above(name))) or {name: None}
                if len(found) > 1 and None not in found:
                    faults[name] = _two_roots(*map(str, found))
                roots[name] = next(iter(found)) if len(found) == 1 else None
            elif upstream in path:
                faults[name] = _cycle([*path][[*path].index(upstream) :])
            elif upstream not in schedules or schedules[upstream].origin not in _ORIGINS:
                if not is_excused(upstream):
                    faults[name] = _unknown(upstream, name, schedules)
            elif upstream not in roots:
                path[upstream] = iter(above(upstream))
    return faults


def check_removal(name: str, schedules: Iterable[Schedule]) -> None:
    if later := [schedule.name for schedule in schedules if name in schedule.upstreams]:
        message = f"{min(later)!r} comes after {name!r}: remove it first"
        raise RequestError(message, code="pipeline_invalid")


def _two_roots(first: str, second: str, *_: str) -> Invalid:
    return Invalid(
        f'descends from two entries with a `when`, "{first}" and "{second}"',
        "make one of them a step after the other, or both steps after a third",
    )


def _cycle(names: list[str]) -> Invalid:
    shown = names if len(names) <= 8 else [*names[:4], "...", *names[-3:]]
    chain = " after ".join([names[-1], *shown])
    return Invalid(f"makes a cycle: {chain}", "give one of them a `when` in place of `after`")


def _unknown(upstream: str, step: str, schedules: Mapping[str, Schedule]) -> Invalid:
    if upstream in schedules:
        message = f'"{upstream}" is not an entry of the config or one declared in code'
        return Invalid(message, "a pipeline is made only of those")
    few = len(schedules) <= _MAX_NAMES_TO_GUESS
    guess = nearest(upstream, tuple(name for name in schedules if name != step)) if few else None
    fix = f'did you mean "{guess}"?' if guess else "add that entry; in code, add it first"
    return Invalid(f'there is no entry "{upstream}"', fix)
