"""The process that owns a state: it puts the parts together, takes the lock, runs and stops."""

import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import trio
from msgspec.structs import replace

from schedsup.alerts.outbox import Outbox
from schedsup.alerts.sending import send
from schedsup.config import Config
from schedsup.config.code import CodeEntry
from schedsup.monitoring.health import Monitor
from schedsup.monitoring.metrics import Metrics
from schedsup.runtime.declarers.own import OwnDeclarer
from schedsup.runtime.declarers.registry import Registry
from schedsup.runtime.declarers.server import DeclarerServer
from schedsup.runtime.listener import Api
from schedsup.runtime.reloader import Reloader
from schedsup.service.backend import OwnedBackend, Supervisor
from schedsup.service.core import Service
from schedsup.service.folder import FolderBackend
from schedsup.service.self_schedules import SelfSchedules
from schedsup.state.catalog import Catalog
from schedsup.state.members import working
from schedsup.state.ownership import Ownership, ownership
from schedsup.state.project import Project
from schedsup.state.resource_editor import ResourceEditor
from schedsup.state.stored_editor import StoredEditor
from schedsup.state.stored_loader import StoredLoader
from schedsup.state.tree import real_dependencies
from schedsup_actors.channels import Wakeup
from schedsup_actors.clock import WallClock, system_clock
from schedsup_actors.log import Log, Sink
from schedsup_actors.model.errors import Outage, Unavailable, one_error
from schedsup_actors.model.messages import Event
from schedsup_actors.model.records import RecordView, view
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.supervision import ChildSpec, children

TIDY_S = 3.0  # what is left is still due, so the next start sees to it


def _backend_type(config: Config) -> Callable[..., OwnedBackend]:
    if config.server.database_url is None:
        return FolderBackend
    from schedsup.cluster.backend import PostgresBackend

    return PostgresBackend


class Owner:
    """A `daemon` stays, and may `standby`. Any other gives way at once if there is an owner."""

    def __init__(
        self,
        project: Project,
        config: Config,
        sink: Sink,
        *,
        daemon: bool = True,
        standby: bool = False,
        listen: tuple[str, int] | None = None,
        run_mode: RunMode | None = None,
        wall: WallClock = system_clock,
    ) -> None:
        self.catalog = catalog = Catalog(config, wall)
        self.log = Log(sink, wall)
        run_mode = replace(run_mode or RunMode(), edited_ms=catalog.edited_ms)
        self._backend = backend = _backend_type(config)(project, catalog, run_mode, self.log, wall)
        self.tree = tree = backend.tree
        self.service = Service(backend)
        self.ended = trio.Event()
        self._files = backend.files
        self._reading = reading = backend.reading
        self._editor = ResourceEditor(catalog, tree, self._files, reading, wall)
        self._self_schedules = SelfSchedules(catalog, tree, reading, wall)
        self.stored = StoredLoader(catalog, tree, reading, wall)
        self._reloader = Reloader(project, catalog, tree, self._editor, reading, wall, self.log)
        self._reloader.admit = backend.admit_reload
        self.reload = self._reloader.reload
        sender, keep_ms = partial(send, reading), config.limits.history_age_ms
        self._outbox = Outbox(tree, reading, sender, wall, keep_ms, self.log)
        self.monitor = Monitor(tree)
        self._metrics = Metrics(catalog, self.log.counters, reading, self.monitor)
        backend.supervisor = Supervisor(
            tree,
            self._editor,
            self._self_schedules,
            StoredEditor(catalog, tree, reading, self.stored, wall),
            self.stored,
            self.reload,
            self.monitor.health,
            self._metrics.scrape,
        )
        backend.attach(self.service, self._reloader.import_again)
        listen = (listen or config.server.listen) if daemon else None
        self._api = Api(project, config.server, self.service, self.log, listen, backend.logins)
        self._project = project
        self._daemon = daemon
        self._standby = standby
        self._wall = wall
        self._waiting = trio.CancelScope()
        self._registry = Registry(project, catalog, tree, self.stored.lock, self._check_name)
        self._declarers = DeclarerServer(project, catalog, self._registry, self.log)
        self._own = OwnDeclarer(project, self._registry)
        self.app = self._own.app
        self.log.on_events = self._publish_results

    async def declare(self, name: str, entry: CodeEntry) -> None:
        """Returns once the state's owner has it in force, or raises the owner's refusal."""
        await self._own.declare(name, entry)

    async def undeclare(self, name: str) -> None:
        """Remove an entry that was declared in code, by this process or another."""
        await self._own.undeclare(name)

    def on_result(self, callback: Callable[[RecordView], object]) -> None:
        """Call it for each run that ends, whichever process is the owner. It may not block."""
        self._own.subscribe(callback)

    async def _check_name(self, name: str) -> None:
        catalog = self.catalog
        if name not in catalog.schedules:
            with suppress(Outage):  # then a clash is among the catalog's problems later
                await self._reading.read(lambda r: catalog.check_rows_leave_free(r, [name]))
        catalog.check_name_is_free(name, "code")

    def _publish_results(self, events: list[Event]) -> None:
        if not (self._own.callbacks or self._declarers.has_subscribers):
            return
        if records := [view(record) for event, record, _ in events if event == "run.finished"]:
            self._declarers.publish(records)
            self._own.publish(records)

    def stop(self, drain_ms: int | None = None) -> None:
        """Let runs finish, for no longer than `drain_ms` or else the config's `drain`."""
        drain_ms = self.catalog.config.shutdown.drain_ms if drain_ms is None else drain_ms
        drain_s = math.inf if drain_ms is None else drain_ms / 1000
        self.tree.stop(drain_s)
        self.app.drain_until_s = min(self.app.drain_until_s, trio.current_time() + drain_s)
        self._waiting.cancel()
        self.monitor.note_change()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """From the start until the end of the block. An interrupt or a cancel cancels the runs."""
        started, ended = trio.Event(), self.ended

        async def run() -> None:
            try:
                with trio.CancelScope(shield=True):
                    await self.run(started.set)
            finally:
                ended.set()
            started.set()

        with one_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run)
                try:
                    await started.wait()
                    try:
                        yield
                    except Exception as error:
                        self.stop()
                        await ended.wait()
                        if isinstance(error, Unavailable):  # if `run` has failed, that says why
                            await trio.lowlevel.checkpoint_if_cancelled()
                        raise
                    self.stop()
                    await ended.wait()
                finally:
                    self.stop(0)

    async def run(self, on_started: Callable[[], object]) -> None:
        """`on_started` is called when timers are armed, or when it begins to stand by."""
        async with children(
            [
                ChildSpec("log", self.log.run),
                ChildSpec("watcher", self._reloader.watch),
                ChildSpec("tcp", self._api.run_tcp),
                ChildSpec("app", self.app.watch),
            ]
        ):
            with ownership(self._project) as locks:
                await self._acquire(locks, on_started)
                if not self.tree.stopping.is_set():
                    await self._serve(locks, on_started)
            await self.app.drain()  # what an earlier owner started here
            self.log.info("stopped")

    async def _acquire(self, locks: Ownership, on_started: Callable[[], object]) -> None:
        if not self._daemon:
            if not locks.try_as_owner():
                raise locks.refusal()
            return
        if not locks.try_as_daemon():
            if not self._standby:
                raise locks.refusal()
            await self._stand_by(locks, on_started)
        with self._unless_stopped():
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._api.listen()
            await locks.wait_as_owner()

    def _unless_stopped(self) -> trio.CancelScope:
        self._waiting = trio.CancelScope()
        if self.tree.stopping.is_set():
            self._waiting.cancel()
        return self._waiting

    async def _stand_by(self, locks: Ownership, on_started: Callable[[], object]) -> None:
        async with self._own.standing_by(self.tree.stopping.is_set):
            with self._unless_stopped():
                await self._api.listen_if_free()
                self.monitor.enter("standby")
                self.log.info("standby", **self._log_fields())
                on_started()
                await locks.wait_as_daemon()
        with self._unless_stopped():
            await trio.lowlevel.checkpoint_if_cancelled()
            self.monitor.enter("starting")
            await self._api.take_over_port()

    async def _serve(self, locks: Ownership, on_started: Callable[[], object]) -> None:
        project, catalog = self._project, self.catalog
        async with self._backend.opened() as store:
            self._metrics.owner = True
            if self._files is not None:
                assert isinstance(store, SqliteJournal)
                await self._reloader.load_folder(self._files, store)
            run_socket, wall = self._api.run_socket, self._wall
            dependencies = real_dependencies(
                project,
                catalog,
                store,
                self.log,
                wall,
                run_socket.open,
                warm=self._daemon,
                app_hosts=self._registry,
            )
            dependencies = replace(dependencies, survives=self._registry.is_running)
            armed = Wakeup()

            def on_armed() -> None:
                self.monitor.note_armed()
                armed.set()

            api = ChildSpec("front", partial(self._run_api, armed, on_started))
            with closing(run_socket):
                lock, outbox = ChildSpec("lock", locks.watch), ChildSpec("outbox", self._outbox.run)
                declarers = [ChildSpec("declarers", self._declarers.run)] if self._daemon else []
                async with children([lock, outbox, *declarers, api]):
                    dependencies = replace(dependencies, on_kept=self._outbox.post)
                    await self.tree.run(dependencies, on_armed, self._tidy)

    async def _tidy(self) -> None:
        """After the last run has ended."""
        with trio.move_on_after(TIDY_S), suppress(Unavailable):
            await self.stored.unload()
        await self._outbox.flush()

    async def _run_api(
        self,
        armed: Wakeup,
        on_started: Callable[[], object],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Opens the API once resources are in order. It stays open while the engine restarts."""
        task_status.started()
        await armed.wait()
        await self._resume()
        async with trio.open_nursery() as nursery:
            await nursery.start(self._api.run)
            nursery.start_soon(self._self_schedules.keep_clearing)
            nursery.start_soon(self.stored.run)
            schedules = await self._count_schedules()
            self.monitor.enter("running")
            on_started()
            while True:
                self.log.info("ready", schedules=schedules, pid=os.getpid(), **self._log_fields())
                await armed.wait()
                await self._resume()
                schedules = await self._count_schedules()

    async def _resume(self) -> None:
        """Finish what an earlier engine left undone. Replicas see to that among themselves."""
        if self._files is None:
            with suppress(Unavailable):
                if not (self._daemon or working(await self._reading.read(lambda r: r.members()))):
                    await self._reloader.import_again()  # a command, with no replica to do it
            return
        self._outbox.resume()
        with suppress(Unavailable):  # the next one takes it up again
            await self._editor.finish_publishing()
            await self._self_schedules.clear_finished()

    async def _count_schedules(self) -> int:
        stored = 0
        with suppress(Unavailable):
            stored = await self._reading.read(lambda reader: reader.count_stored())
        return self.catalog.resident_count + stored

    def _log_fields(self) -> dict[str, str]:
        return {"state_dir": str(self._project.state_dir), **self._api.log_fields()}
