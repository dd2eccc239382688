"""The home of a state that replicas share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from schedsup.cluster.database import Database
from schedsup.cluster.replica import Replica
from schedsup.cluster.service import ReplicaService
from schedsup.runtime.reloader import Reloader
from schedsup.service.local import LocalService
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup_actors.log import Log
from schedsup_actors.model.records import Item
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.store import Store
from schedsup_actors.store.leases import LeasedStore
from schedsup_actors.system.threads import in_thread

_REMEMBERED = "dashboard"


class SharedHome:
    service = ReplicaService
    files = None

    def __init__(self, project: Project, catalog: Catalog, run_mode: RunMode, log: Log) -> None:
        self.reading = self._database = Database(catalog.config.server, log)
        self.tree = Replica(project, catalog, run_mode, log, self._database)
        self.memory = _SharedMemory(self._database)
        self._project = project
        self._run_lease_ms = catalog.config.server.run_lease_ms

    def connect(self, service: LocalService, reloader: Reloader) -> None:
        assert isinstance(service, ReplicaService)
        self.tree.carry_out = service.carry_out
        # Not at the start, or a replica with an old config would put its old imports back.
        self.tree.on_working = reloader.import_again
        reloader.admit = self.tree.admit_reload

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Store]:
        """A database that cannot be reached at the start is an error: the URL may be wrong."""
        with closing(self._database):
            journal = await in_thread(lambda: self._database.journal)
            await self.tree.admit_at_start()
            yield LeasedStore(journal, self._project.output_dir, self._run_lease_ms)


class _SharedMemory:
    """The dashboard's, so that a login to one replica is a login to all."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, key: str, value: bytes, expires_ms: int) -> None:
        await self._keep(Item(_REMEMBERED, key, value, expires_ms))

    async def get(self, key: str, now_ms: int) -> bytes | None:
        found = await self._database.read(lambda reader: reader.items(_REMEMBERED, now_ms, key))
        return found[0].body if found else None

    async def delete(self, key: str) -> None:
        await self._keep(Item(_REMEMBERED, key, None))

    async def _keep(self, item: Item) -> None:
        await self._database.for_request(self._database.journal.keep, [item])
