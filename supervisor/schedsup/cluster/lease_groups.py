"""Lease groups: the lanes that pipelines tie together, so that one replica holds them all.

The end of one step and the next one's record are one commit, which only one engine can make.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.policy.graph import reachable


class LeaseGroups:
    def __init__(self, steps: Iterable[str], schedules: Mapping[str, Schedule]) -> None:
        self.keys: dict[str, str] = {}  # by each `lease_key` in a group: the one that stands for it
        self._groups: dict[str, list[str]] = {}  # by name: the roots and steps of its group
        ties: dict[str, set[str]] = defaultdict(set)
        names: dict[str, set[str]] = defaultdict(set)
        for step in (schedules[name] for name in steps):
            for upstream in filter(None, map(schedules.get, step.upstreams)):
                for one, other in ((step, upstream), (upstream, step)):
                    ties[one.lease_key].add(other.lease_key)
                    names[one.lease_key].add(one.name)
        for first in ties:
            if first not in self.keys:
                tied = reachable([first], ties.__getitem__)
                members = [name for key in tied for name in names[key]]
                self.keys |= dict.fromkeys(tied, min(_rank(schedules[n]) for n in members)[-1])
                self._groups |= dict.fromkeys(members, members)

    def with_their_groups(self, names: Iterable[str]) -> list[str]:
        found = dict.fromkeys(names)
        groups = {group[0]: group for name in found if (group := self._groups.get(name))}
        return [*found | dict.fromkeys(name for group in groups.values() for name in group)]


def _rank(schedule: Schedule) -> tuple[bool, bool, str]:
    """A session, or else a root, so that most edits of a pipeline leave its key as it is."""
    return schedule.lease_key.startswith("/"), schedule.after is not None, schedule.lease_key
