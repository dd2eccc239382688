"""Works out what agents must be kept from, under the definitions in force."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from schedsup.config import DEFAULT_NAMES
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup_actors.model.definitions import Schedule, Session
from schedsup_actors.model.jobs import Command, Place, Protected, Python, Runner

Code = tuple[Runner | None, Place]

# No job inherits these, but an env file that is shared with the service may hold them.
_OWN_CREDENTIALS = ("SCHEDSUP_TOKEN", "SCHEDSUP_DASHBOARD_TOKEN", "SCHEDSUP_DATABASE_URL")


class _Programs:
    """The files that some schedules start, as of a version of the catalog."""

    def __init__(self, codes: Callable[[], Iterable[Code]]) -> None:
        self._codes = codes
        self._version: int | None = None
        self._by_code: dict[Code, tuple[str, ...]] = {}
        self._files: set[str] = set()

    def at(self, version: int) -> set[str]:
        if self._version != version:
            known = self._by_code
            self._by_code = {c: known.get(c) or _files_of(*c) for c in set(self._codes())}
            self._files = {file for files in self._by_code.values() for file in files}
            self._version = version
        return self._files


class Protection:
    def __init__(self, project: Project, catalog: Catalog) -> None:
        self._project = project
        self._catalog = catalog
        # Apart, since the state's change whenever a stored entry is loaded.
        self._declared = _Programs(self._declared_codes)
        self._in_state = _Programs(self._state_codes)

    def current(self, name: str) -> Protected:
        """For a run of the schedule that has this name."""
        config, schedule = self._catalog.config, self._catalog.schedules.get(name)
        # A glob's whole folder, since a new file in it would join the config.
        files = [file if isinstance(file, Path) else file.folder for file in config.files]
        # Any of these would be found in the config's place at the next start.
        if (path := self._project.config_path) and path.name in DEFAULT_NAMES:
            files += map(path.with_name, DEFAULT_NAMES[: DEFAULT_NAMES.index(path.name)])
        inputs, server = config.inputs, config.server
        secrets = (*inputs.secret_paths, server.token_file, server.dashboard_token_file)
        is_read_only = schedule is not None and schedule.job.mode == "read-only"
        return Protected(
            config_files=tuple(str(file.absolute()) for file in files),
            secret_files=tuple(sorted(str(file.absolute()) for file in secrets if file)),
            secret_variables=(*_OWN_CREDENTIALS, *sorted(inputs.secret_variables)),
            programs=() if is_read_only else self._current_programs(),
            granted_paths=self._granted_paths(schedule) if schedule else (),
        )

    def _granted_paths(self, schedule: Schedule) -> tuple[str, ...]:
        """Only the config and the program's code grant, as a run or a request may name any path."""
        giver: Schedule | Session | None = schedule
        if schedule.origin not in ("config", "code"):
            giver = self._catalog.sessions.by_id.get(schedule.session or "")
            host = self._catalog.schedules.get(schedule.host or "")
            if host and host.origin in ("config", "code"):
                giver = host
        scope = giver.job.scope if isinstance(giver, Schedule) else giver and giver.scope
        return (scope and scope.paths) or ()

    def _current_programs(self) -> tuple[str, ...]:
        catalog = self._catalog
        declared = self._declared.at(catalog.declared_version)
        return tuple(declared | self._in_state.at(catalog.version))

    def _declared_codes(self) -> Iterator[Code]:
        config, schedules = self._catalog.config, self._catalog.schedules.values()
        yield from ((init, Place("")) for init in config.worker_init)
        yield from ((session.runner, session.place) for session in config.sessions.values())
        yield from _codes(each for each in schedules if each.origin in ("config", "code"))

    def _state_codes(self) -> Iterator[Code]:
        return _codes(map(self._catalog.get, self._catalog.in_state))


def _codes(schedules: Iterable[Schedule]) -> Iterator[Code]:
    for schedule in schedules:
        job = schedule.job
        yield job.runner, job.place
        if guards := schedule.guards:
            yield guards.precheck, job.place
            yield guards.verify, job.place
            if isinstance(guards.input, Command):
                yield guards.input, job.place


def _files_of(runner: Runner | None, place: Place) -> tuple[str, ...]:
    from schedsup.state import command_files

    if isinstance(runner, Command):
        return tuple(file for start in command_files.starts(runner, place) for file in start.files)
    return tuple(command_files.module_files(runner)) if isinstance(runner, Python) else ()
