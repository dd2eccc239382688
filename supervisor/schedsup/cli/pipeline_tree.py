"""The trees of a config's pipelines, as `schedsup check` draws them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.policy.graph import reachable

_MAX_INDENT = 60
_BRANCHES = {False: ("├─ ", "│  "), True: ("└─ ", "   ")}  # by whether it is the last
_ASCII_BRANCHES = {False: ("|- ", "|  "), True: ("`- ", "   ")}


def trees(schedules: Mapping[str, Schedule], *, is_ascii: bool) -> Iterator[list[str]]:
    """The lines of each. A step with several upstreams stands under the one that comes last."""
    children = _children(schedules)
    branches = _ASCII_BRANCHES if is_ascii else _BRANCHES
    for root in (name for name in schedules if name in children and not schedules[name].after):
        lines, stack = [], [(root, "", "")]
        while stack:
            name, lead, indent = stack.pop()
            lines.append(lead + _label(schedules[name]))
            for place, child in enumerate(reversed(children.get(name, []))):
                fork, stem = branches[place == 0]
                stack.append((child, indent + fork, (indent + stem)[:_MAX_INDENT]))
        yield lines


def _children(schedules: Mapping[str, Schedule]) -> dict[str, list[str]]:
    downstream: dict[str, list[str]] = defaultdict(list)
    awaited = {name: len(each.upstreams) for name, each in schedules.items() if each.after}
    for name in awaited:
        for upstream in schedules[name].upstreams:
            downstream[upstream].append(name)

    children: dict[str, list[str]] = defaultdict(list)

    def made_due_by(name: str) -> list[str]:
        for step in downstream.get(name, ()):
            awaited[step] -= 1
            if not awaited[step]:
                children[name].append(step)
        return children.get(name, [])

    reachable([name for name in downstream if name not in awaited], made_due_by)
    return children


def _label(schedule: Schedule) -> str:
    after = schedule.after
    is_plain = after is None or (len(after.upstreams) == 1 and after.on == "success")
    notes = ([] if is_plain else [schedule.when_text]) + ([] if schedule.enabled else ["disabled"])
    return schedule.name + (f" ({'; '.join(notes)})" if notes else "")
