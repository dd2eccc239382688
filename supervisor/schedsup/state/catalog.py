"""The definitions in force, from every source. Each start of the engine is given them all."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from schedsup.config import Config
from schedsup.contract.resource_set import ResourceSet
from schedsup.entries.self_schedules import SelfSchedule, to_schedule
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.timing import parse_instant

_MAX_INSERTS = 100  # past this, to sort again is cheaper
ORIGINS: dict[Origin, str] = {
    "config": "an entry of the config",
    "code": "an entry declared in code",
    "resource": "a schedule resource",
    "self": "a self-schedule",
}


class Catalog:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.schedules = dict(config.schedules)
        self.sessions = SessionCatalog(config.sessions.values())
        self.book = ResourceSet(config.contract_limits)
        self.wakes: dict[str, SelfSchedule] = {}
        self._files_ms = _modified_ms(config.files)  # these two are as they were at the start
        self._imported = {body["scheduleId"] for body in config.imports}
        self.version = 0  # rises with each change of the config or the schedules
        self.rejection: list[str] = []  # says so while the config on disk is not the one in force
        self.problems: list[str] = []  # of resource files that could not be loaded
        self._names: list[str] | None = None  # sorted, once somebody pages through them

    def get(self, name: str) -> Schedule:
        if name not in self.schedules:
            raise unknown_schedule(name, *self.rejection)
        return self.schedules[name]

    def edited_ms(self, name: str, origin: Origin) -> int | None:
        """When a definition was last written. One in code is known only from now."""
        if origin == "config" and self.config.path is not None:
            return self._files_ms.get(self.config.path)
        if origin != "resource":
            return None
        if name in self._imported:
            return max(self._files_ms.values(), default=None)
        resource = self.book.resources.get(name)
        return None if resource is None else parse_instant(resource.updated_at)

    def check_name_is_free(self, name: str, origin: Origin) -> None:
        other = self.schedules.get(name)
        if other is not None and other.origin != origin:
            message = f"the name {name!r} is taken by {ORIGINS[other.origin]}"
            raise RequestError(message, code="schedule_exists")

    def wake_schedule(self, wake: SelfSchedule) -> Schedule:
        session = self.sessions.by_id.get(wake.session or "")
        return to_schedule(wake, self.schedules.get(wake.host), session)

    def edit(self, schedules: Collection[Schedule], removed: Collection[str]) -> list[str]:
        """Self-schedules follow their hosts. Returns the names of all that was edited."""
        self.apply(schedules, removed)
        names = dict.fromkeys([*removed, *(schedule.name for schedule in schedules)])
        followers = [self.wake_schedule(w) for w in self.wakes.values() if w.host in names]
        self.apply(followers, ())
        return [*names | dict.fromkeys(follower.name for follower in followers)]

    def adopt(self, config: Config) -> None:
        """Take a config's sessions and limits. Its entries are applied as an edit."""
        self.config, self.rejection = config, []
        self.version += 1
        self.sessions = SessionCatalog(config.sessions.values())
        self.book.limits = config.contract_limits

    def apply(self, schedules: Collection[Schedule], removed: Collection[str]) -> None:
        self.version += 1
        if len(schedules) + len(removed) > _MAX_INSERTS:
            self._names = None
        for name in removed:
            if self.schedules.pop(name, None) is not None and self._names is not None:
                del self._names[bisect_left(self._names, name)]
        for schedule in schedules:
            if schedule.name not in self.schedules and self._names is not None:
                insort(self._names, schedule.name)
            self.schedules[schedule.name] = schedule

    def page(self, limit: int, after: str | None) -> list[Schedule]:
        if self._names is None:
            self._names = sorted(self.schedules)
        start = 0 if after is None else bisect_right(self._names, after)
        return [self.schedules[name] for name in self._names[start : start + limit]]


def _modified_ms(paths: Iterable[Path]) -> dict[Path, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = path.stat().st_mtime_ns // 1_000_000
    return found


def difference(old: Config, new: Config) -> tuple[list[Schedule], list[str]]:
    """What is new or changed, and the names that are gone."""
    changed = []
    for name, schedule in new.schedules.items():
        if (known := old.schedules.get(name)) == schedule:
            new.schedules[name] = known  # or both copies would stay in memory
        else:
            changed.append(schedule)
    return changed, [name for name in old.schedules if name not in new.schedules]
