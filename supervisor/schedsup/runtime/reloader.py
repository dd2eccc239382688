"""Brings the catalog into line with the config: at the start, and each time that it changes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from schedsup.config import Config, ConfigError
from schedsup.contract.files import ResourceFiles
from schedsup.contract.imports import plan_imports
from schedsup.contract.resource import Resource
from schedsup.contract.resource_set import ResourceSet
from schedsup.entries.globs import Digests
from schedsup.entries.sessions import SessionCatalog
from schedsup.runtime.watcher import Watcher
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import Reading
from schedsup.state.resource_editor import DISABLED, ResourceEditor
from schedsup.state.resource_files import load_state, settle_files
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.threads import in_thread

_REJECTED = (
    "the changed config was rejected, and the last good one is in force:"
    " see `schedsup check`, or the log"
)


class Reloader:
    def __init__(
        self,
        project: Project,
        catalog: Catalog,
        tree: Tree,
        editor: ResourceEditor,
        reading: Reading,
        wall: WallClock,
        log: Log,
    ) -> None:
        self.lock = trio.Lock()
        self.admit: Callable[[Config], Awaitable[None]] | None = None  # the last check, if shared
        self._project = project
        self._catalog = catalog
        self._tree = tree
        self._editor = editor
        self._reading = reading
        self._wall = wall
        self._log = log
        self._at_start = _fixed_settings(catalog.config)
        self._watcher = Watcher(catalog.config.files)

    async def watch(self, *, task_status: trio.TaskStatus[None]) -> None:
        async def reload(settled: Digests) -> None:
            with suppress(ConfigError, SchedsupError):  # logged; the last good one stays in force
                await self.reload(settled)

        task_status.started()
        if self._project.program is None:  # or new entries would meet workers with old code
            await self._watcher.watch(reload)

    async def reload(self, settled: Digests | None = None, *, new_code: bool = False) -> None:
        """Apply only the difference. A bad config raises, and changes nothing."""
        async with self.lock:
            if settled and not self._watcher.is_news(settled):  # a signal came first
                return
            old = self._catalog.config
            try:
                new = await self._load()
                if settled and any(new.files.get(p, seen) != seen for p, seen in settled.items()):
                    self._watcher.judged = old.files  # it is being written again
                    return
                changed, removed = await in_thread(_difference, old, new)
                await self._check(old, new, changed)
                imports = await self.plan_imports(new) if self._tree.engine else []
                if self.admit is not None:
                    await self.admit(new)
            except (ConfigError, SchedsupError) as error:
                self._log.error("config.rejected", error=str(error))
                self._catalog.rejection = [_REJECTED]
                raise
            if new_code and self._tree.engine is not None:  # first: a new entry may need it
                self._tree.engine.renew_workers()
            edited = [*removed, *(schedule.name for schedule in changed)]
            await self._tree.apply(self._catalog.reconfigure(new, edited))
            await self.store_imports(imports)
            self._log_reloaded(old, new, changed, removed)

    async def _load(self) -> Config:
        try:
            config = await in_thread(
                partial(self._project.load, after=self._catalog.config), abandon_on_cancel=True
            )
        except ConfigError as error:
            self._watcher.judged = error.files
            raise
        self._watcher.judged = config.files
        return config

    async def _check(self, old: Config, new: Config, changed: list[Schedule]) -> None:
        for schedule in changed:
            self._catalog.check_name_is_free(schedule.name, schedule.origin)
        names = [schedule.name for schedule in changed]
        names += (body["scheduleId"] for body in new.imports)
        if self._tree.engine is not None:
            await self._reading.read(lambda r: self._catalog.check_rows_leave_free(r, names))
        if (new.contract_limits, new.sessions) != (old.contract_limits, old.sessions):
            resources = list(self._catalog.resources.by_id.values())
            await in_thread(_check_capacity, new, resources)

    def _log_reloaded(
        self, old: Config, new: Config, changed: list[Schedule], removed: list[str]
    ) -> None:
        added = sum(schedule.name not in old.schedules for schedule in changed)
        counts = {"added": added, "changed": len(changed) - added, "removed": len(removed)}
        settings = _fixed_settings(new)
        if unapplied := [name for name in settings if settings[name] != self._at_start[name]]:
            self._log.warning("config.reloaded", **counts, needs_restart=unapplied)
        else:
            self._log.info("config.reloaded", **counts)

    async def import_again(self) -> None:
        try:
            await self.store_imports(await self.plan_imports(self._catalog.config))
        except RequestError as error:
            self._log.error("config.rejected", error=str(error))

    async def plan_imports(self, config: Config) -> list[Resource]:
        if not config.imports:
            return []
        # These first, so that a disable which comes in between is in `disabled` or in neither.
        stored = ResourceSet(self._catalog.resources.limits, self._catalog.resources.by_id.values())
        disabled = {item.key for item in await self._reading.read(lambda r: r.items(DISABLED, 0))}
        sessions, now_ms = SessionCatalog(config.sessions.values()), int(self._wall())
        return plan_imports(stored, config.imports, disabled, sessions, now_ms)

    async def store_imports(self, resources: list[Resource]) -> None:
        """Another replica, or a client, may have got to one since it was planned."""
        while not all([await self._store_import(resource) for resource in resources]):
            resources = await self.plan_imports(self._catalog.config)

    async def _store_import(self, resource: Resource) -> bool:
        if is_stored := await self._editor.store(resource):
            self._log_imported(resource)
        return is_stored

    def _log_imported(self, resource: Resource) -> None:
        log = self._log.warning if resource.revision else self._log.info  # it replaced one
        log("resource.imported", schedule=resource.schedule_id, revision=resource.revision)

    async def load_folder(self, files: ResourceFiles, journal: SqliteJournal) -> None:
        """Before the engine starts: take in what a state folder holds, and the config's imports."""
        catalog = self._catalog
        async with self.lock:
            await in_thread(load_state, catalog, files, journal, True)
            for problem in catalog.problems:
                self._log.error("resource.rejected", error=problem)
            imports = {r.schedule_id: r for r in await self.plan_imports(catalog.config)}
            catalog.store(imports)
            await in_thread(settle_files, catalog, files, journal, imports)
        for resource in imports.values():
            self._log_imported(resource)


def _difference(old: Config, new: Config) -> tuple[list[Schedule], list[str]]:
    """What is new or changed, and the names that are gone."""
    changed = [s for name, s in new.schedules.items() if old.schedules.get(name) != s]
    return changed, [name for name in old.schedules if name not in new.schedules]


def _fixed_settings(config: Config) -> dict[str, object]:
    """Those that are read only at the start."""
    return {
        "limits": config.limits,
        "server": config.server,
        "kill_after": config.shutdown.kill_after_ms,
        "worker_init": config.worker_init,
    }


def _check_capacity(config: Config, resources: list[Resource]) -> None:
    ResourceSet(config.contract_limits, resources).check_capacity(
        SessionCatalog(config.sessions.values())
    )
