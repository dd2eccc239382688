"""The catalog: every source's definitions, and the schedules in force that they compile to."""

from bisect import bisect_left, bisect_right, insort
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

from schedsup.config import Config, stored
from schedsup.config.code import CodeEntry, recompile, with_graph_faults
from schedsup.config.stored import StoredEntry
from schedsup.contract.resource import Resource
from schedsup.contract.resource_set import ResourceSet
from schedsup.contract.schedules import since_ms, to_schedule
from schedsup.entries import self_schedules
from schedsup.entries.globs import Digests
from schedsup.entries.pipelines import check_removal, graph_faults
from schedsup.entries.self_schedules import SelfSchedule
from schedsup.entries.sessions import SessionCatalog
from schedsup.state.definitions import Definition, Definitions
from schedsup_actors.channels import Wakeup
from schedsup_actors.clock import WallClock, system_clock
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.policy.graph import Graph
from schedsup_actors.store import Reader
from schedsup_actors.timing import parse_instant

T = TypeVar("T")

HORIZON_MS = 30_000  # a stored entry is loaded this long before it is due
_SCANNED_AT_ONCE = 2000  # nothing else runs meanwhile, timers included
# A bare checkpoint takes the GIL straight back, and so starves the journal's thread.
_SCAN_PAUSE_S = 0.001
_MAX_INSERTS = 100  # past this, to sort again is cheaper
ORIGINS: dict[Origin, str] = {
    "config": "an entry of the config",
    "code": "an entry declared in code",
    "resource": "a schedule resource",
    "self": "a self-schedule",
    "stored": "a stored entry",
}


class Catalog:
    """Where sources share a name, the config comes first, then code, then the state.

    Each method that edits it returns the names whose schedules the engine must be given again.
    """

    def __init__(self, config: Config, wall: WallClock = system_clock) -> None:
        self.config = config
        self.declared: dict[str, CodeEntry] = {}
        self.absent: set[str] = set()  # declared once, by processes that have all ended
        self.in_state: dict[str, Definition] = {}  # of the stored entries, only those loaded
        self.loaded_entries: set[str] = set()
        self.entries_due = Wakeup()  # set when an edit makes one that is not loaded due soon
        self.schedules = dict(config.schedules)
        self.sessions = SessionCatalog(config.sessions.values())
        self.resources = ResourceSet(config.contract_limits)  # those that are in force
        self.self_schedules: dict[str, SelfSchedule] = {}
        self.graph = Graph()
        for name, schedule in self.schedules.items():
            self.graph.set(name, schedule.after)
        self.disabled = {name for name, s in self.schedules.items() if not s.enabled}  # residents
        self.declared_version = 0  # rises with each change of an entry of the config or of code
        self.version = 0  # rises with each change of the config or the schedules
        self.rejection: list[str] = []  # says so while the config on disk is not the one in force
        self.file_problems: list[str] = []  # of resource files that could not be loaded
        self._hidden: set[str] = set()  # in the state, under a name that an entry has taken
        self._faults: dict[str, str] = {}  # of entries in code that a reload has made invalid
        self._wall = wall
        self._files_ms = _modified_ms(config.files)  # these two are as they were at the start
        self._imported = {body["scheduleId"] for body in config.imports}
        self._names: list[str] | None = None  # sorted, once somebody pages through them

    @property
    def problems(self) -> list[str]:
        hidden = (self._name_taken(name) for name in sorted(self._hidden))
        return [
            *self.file_problems,
            *(f"a schedule in the state is not loaded: {error}" for error in hidden),
            *(f"an entry declared in code cannot run: {fault}" for fault in self._faults.values()),
        ]

    def get(self, name: str) -> Schedule:
        if name not in self.schedules:
            raise unknown_schedule(name, *self.rejection)
        return self.schedules[name]

    async def select(
        self,
        is_wanted: Callable[[Schedule], bool],
        limit: int | None = None,
        after: str | None = None,
        prefix: str = "",
    ) -> list[Schedule]:
        """By name. Other tasks run during a long search, and may edit what it has yet to reach."""
        found: list[Schedule] = []
        while page := self._page(after, prefix):
            found += filter(is_wanted, page)
            if len(page) < _SCANNED_AT_ONCE or (limit is not None and len(found) >= limit):
                break
            after = page[-1].name
            await trio.sleep(_SCAN_PAUSE_S)
        return found[:limit]

    def _page(self, after: str | None, prefix: str) -> list[Schedule]:
        if self._names is None:
            self._names = sorted(self.schedules)
        start = max(bisect_left(self._names, prefix), bisect_right(self._names, after or ""))
        names = self._names[start : start + _SCANNED_AT_ONCE]
        return [self.schedules[name] for name in names if name.startswith(prefix)]

    def edited_ms(self, name: str, origin: Origin) -> int | None:
        """When a definition was last written. One in code is known only from now."""
        if origin == "config" and self.config.path is not None:
            config = self.config
            included = config.include_chains.get(name, ())
            if name not in config.schedules:  # it is gone from one of them, or with it
                included = (*config.included, *config.inputs.include_folders)
            times = map(self._files_ms.get, (self.config.path, *included))
            return max((ms for ms in times if ms is not None), default=None)
        if origin != "resource":
            return None
        if name in self._imported:
            return max(self._files_ms.values(), default=None)
        resource = self.resources.by_id.get(name)
        return None if resource is None else parse_instant(resource.updated_at)

    def check_name_is_free(self, name: str, origin: Origin) -> None:
        if name in self.schedules and self.schedules[name].origin != origin:
            raise self._name_taken(name)

    def check_pipelines(self, name: str, new: Schedule | None) -> None:
        """Refuse an entry in code, or its removal, that would leave a step at fault."""
        old = self.schedules.get(name)
        if new is None:
            check_removal(name, map(self.get, self.graph.downstream.get(name, ())))
        elif new.upstreams != (old.upstreams if old else ()):
            steps = [name, *sorted(self.graph.steps.keys() - self._faults)] if old else [name]
            schedules = ChainMap({name: new}, self.schedules)
            for step, fault in graph_faults(steps, schedules, self.absent.__contains__).items():
                problem = fault.at(None, f'entry "{step}"', "after")
                raise RequestError(str(problem), code="pipeline_invalid")

    def check_rows_leave_free(self, reader: Reader, names: Collection[str]) -> None:
        """For names that are to be another source's. The catalog lacks most stored entries."""
        for row in reader.definitions([name for name in names if name not in self.schedules]):
            if row.origin == "stored":
                message = f"the name {row.name!r} is taken by {ORIGINS['stored']}"
                raise RequestError(message, code="schedule_exists")

    def _name_taken(self, name: str) -> RequestError:
        message = f"the name {name!r} is taken by {ORIGINS[self.schedules[name].origin]}"
        return RequestError(message, code="schedule_exists")

    def reconfigure(self, config: Config, edited: Iterable[str]) -> list[str]:
        """Take a config in which these entries are new, changed or gone."""
        follows = self.loaded_entries if config.sessions == self.config.sessions else self.in_state
        self.config, self.rejection = config, []
        self.sessions = SessionCatalog(config.sessions.values())
        self.resources.limits = config.contract_limits
        entries = {name: recompile(entry, config) for name, entry in self.declared.items()}
        entries = with_graph_faults(entries, config)
        self.declared_version += 1
        changed = [name for name, entry in entries.items() if entry != self.declared[name]]
        self.declared = entries
        return self.refresh([*edited, *changed, *follows])

    def declare(
        self, entries: Mapping[str, CodeEntry | None], *, removes: bool = True
    ) -> list[str]:
        """Take entries of programs' code. None removes one, or else leaves it with no declarer."""
        self.absent.difference_update(entries)
        self.absent.update(name for name, entry in entries.items() if not (entry or removes))
        _update(self.declared, entries)
        self.declared_version += 1
        return self.refresh(entries)

    def in_memory(self, definitions: Definitions) -> Definitions:
        """Of edits to the state, those that concern it. A stored entry does once it is loaded."""
        found = {}
        soon_ms = self._wall() + HORIZON_MS
        for name, new in definitions.items():
            due_ms = new.due_ms if isinstance(new, StoredEntry) else None
            if name in self.in_state or (new is not None and due_ms is None):
                found[name] = new
            elif due_ms is not None and due_ms <= soon_ms:
                self.entries_due.set()
        return found

    def store(self, definitions: Definitions) -> list[str]:
        """Take what the state holds under these names."""
        _update(self.in_state, definitions)
        self.loaded_entries.difference_update(definitions)
        self.loaded_entries.update(n for n, d in definitions.items() if isinstance(d, StoredEntry))
        return self.refresh(definitions)

    def unload(self, names: Iterable[str]) -> list[str]:
        """Drop those of these stored entries that need not stay in memory. Returns them."""
        hosts = {own.host for own in self.self_schedules.values()}
        found = (self.in_state.get(name) for name in names if name not in hosts)
        gone = [d.name for d in found if isinstance(d, StoredEntry) and d.due_ms is not None]
        return self.store(dict.fromkeys(gone)) if gone else []

    def lacking_hosts(self, definitions: Definitions) -> set[str]:
        """Self-schedules take after their hosts, which may be stored entries that are only rows."""
        hosts = {d.host for d in definitions.values() if isinstance(d, SelfSchedule)}
        return {name for name in hosts if name not in self.schedules and name not in definitions}

    def resident(self) -> Iterator[Schedule]:
        return filter(is_resident, self.schedules.values())

    @property
    def resident_count(self) -> int:
        hidden = self._hidden & self.loaded_entries
        return len(self.schedules) - len(self.loaded_entries) + len(hidden)

    def refresh(self, names: Iterable[str]) -> list[str]:
        """Compile these again, and then the self-schedules that take after them."""
        self.version += 1
        edited = dict.fromkeys(names)
        if len(edited) > _MAX_INSERTS:
            self._names = None
        for name in edited:
            self._put_in_force(name)
        followers = [own.name for own in self.self_schedules.values() if own.host in edited]
        for name in followers:
            self._put_in_force(name)
        return [*edited | dict.fromkeys(followers)]

    def _put_in_force(self, name: str) -> None:
        entry = self.declared.get(name)
        _update(self._faults, {name: entry.fault if entry else None})
        schedule = self.config.schedules.get(name) or (entry.schedule if entry else None)
        definition = self.in_state.get(name)
        self._hidden.discard(name)
        if schedule is not None or definition is not None:
            self.absent.discard(name)
        if schedule is not None and definition is not None:
            self._hidden.add(name)
            definition = None
        elif definition is not None:
            schedule = self.compile(definition)
        self.release_capacity(name)
        own = definition if isinstance(definition, SelfSchedule) else None
        _update(self.self_schedules, {name: own})
        if self._names is not None and (name in self.schedules) != (schedule is not None):
            if schedule is None:
                del self._names[bisect_left(self._names, name)]
            else:
                insort(self._names, name)
        _update(self.schedules, {name: schedule})
        self.graph.set(name, schedule.after if schedule else None)
        is_disabled = schedule is not None and is_resident(schedule) and not schedule.enabled
        (self.disabled.add if is_disabled else self.disabled.discard)(name)

    def release_capacity(self, name: str) -> None:
        """Take back from `resources` an edit that has not been committed."""
        definition = None if name in self._hidden else self.in_state.get(name)
        self.resources.apply(name, definition if isinstance(definition, Resource) else None)

    def compile(self, definition: Definition) -> Schedule:
        """Under the sessions as they are now."""
        if isinstance(definition, StoredEntry):
            return stored.to_schedule(definition, self.config)
        if isinstance(definition, Resource):
            return to_schedule(definition, self.sessions, since_ms(definition, int(self._wall())))
        session = self.sessions.by_id.get(definition.session or "")
        return self_schedules.to_schedule(definition, self.schedules.get(definition.host), session)


def is_resident(schedule: Schedule) -> bool:
    """Always in memory: any but a stored entry, which comes and goes."""
    return schedule.origin != "stored"


def _update(known: dict[str, T], changes: Mapping[str, T | None]) -> None:
    for name, value in changes.items():
        if value is None:
            known.pop(name, None)
        else:
            known[name] = value


def _modified_ms(sources: Digests) -> dict[Path, int]:
    found = {}
    for source in sources:
        path = source if isinstance(source, Path) else source.folder
        with suppress(OSError):
            found[path] = path.stat().st_mtime_ns // 1_000_000
    return found
