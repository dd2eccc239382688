"""The graph of pipelines: which steps come after which schedules."""

from collections.abc import Callable, Iterable, Mapping

from schedsup_actors.model.definitions import After, Schedule
from schedsup_actors.model.jobs import NoRunner


def root_of(schedule: Schedule, schedules: Mapping[str, Schedule]) -> Schedule:
    """The entry with a `when` that a step descends from. Any other schedule is its own root."""
    for _ in range(len(schedules)):  # half of a large reload may be a cycle
        if schedule.after is None or schedule.after.upstreams[0] not in schedules:
            break
        schedule = schedules[schedule.after.upstreams[0]]
    return schedule


def missing_upstream(schedule: Schedule, schedules: Mapping[str, Schedule]) -> str | None:
    """The undefined entry that hides a step's root, and so its payload and dates, if one does.

    A step that is at fault has no runner, and nothing to wait for.
    """
    if schedule.after is None or type(schedule.job.runner) is NoRunner:
        return None
    return next(iter(root_of(schedule, schedules).upstreams), None)


def reachable(starts: Iterable[str], edges: Callable[[str], Iterable[str]]) -> dict[str, None]:
    """The names that one or more edges lead to, nearest first."""
    found: dict[str, None] = {}
    frontier = list(starts)
    for name in frontier:
        for other in edges(name):
            if other not in found:
                found[other] = None
                frontier.append(other)
    return found


class Graph:
    def __init__(self) -> None:
        self.steps: dict[str, After] = {}
        self.downstream: dict[str, dict[str, None]] = {}  # only of those that have any
        self.version = 0
        self._descendants: dict[str, dict[str, None]] = {}

    def set(self, name: str, after: After | None) -> None:
        if (old := self.steps.get(name)) == after:
            return
        for upstream in old.upstreams if old else ():
            del self.downstream[upstream][name]
            if not self.downstream[upstream]:
                del self.downstream[upstream]
        if after is None:
            del self.steps[name]
        else:
            self.steps[name] = after
            for upstream in after.upstreams:
                self.downstream.setdefault(upstream, {})[name] = None
        self.version += 1
        self._descendants.clear()

    def descendants(self, name: str) -> dict[str, None]:
        if name not in self.downstream:
            return {}
        if name not in self._descendants:
            self._descendants[name] = reachable([name], lambda n: self.downstream.get(n, ()))
        return self._descendants[name]

    def needing_success_of(self, name: str) -> tuple[str, ...]:
        """The steps that are skipped if it does not complete, whatever the others do."""

        def edges(upstream: str) -> Iterable[str]:
            return (n for n in self.downstream.get(upstream, ()) if self.steps[n].on == "success")

        return tuple(reachable([name], edges))

    def pipelines_of(self, names: Iterable[str]) -> dict[str, None]:
        """Every root and step that shares a pipeline with one of these."""

        def edges(name: str) -> Iterable[str]:
            after = self.steps.get(name)
            return (*self.downstream.get(name, ()), *(after.upstreams if after else ()))

        return reachable(names, edges) if self.steps else {}
