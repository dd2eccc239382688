"""Where an owner keeps its state: in its own folder, or in a database that replicas share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

from schedsup.contract.files import ResourceFiles
from schedsup.runtime.reloader import Reloader
from schedsup.service.local import LocalService
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import FileReading
from schedsup.state.tree import Tree
from schedsup_actors.log import Log
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.store import Store
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.threads import in_thread

if TYPE_CHECKING:
    from schedsup.cluster.backend import SharedHome

MOVED = "moved"  # a file that `state copy` leaves in the folder that it has put into a database


class FolderHome:
    service = LocalService
    memory = None  # the dashboard keeps its own

    def __init__(self, project: Project, catalog: Catalog, run_mode: RunMode, log: Log) -> None:
        self.reading = FileReading(project.journal_path)
        self.tree = Tree(catalog, run_mode, log)
        self.files = ResourceFiles(project.state_dir)
        self._project = project

    def connect(self, service: LocalService, reloader: Reloader) -> None:
        """Nobody else calls on them."""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Store]:
        if (marker := self._project.state_dir / MOVED).exists():
            message = (
                "this state was copied into a database, and here would repeat its replicas' work:"
                f" set SCHEDSUP_DATABASE_URL, or to go back to the folder, delete {marker}"
            )
            raise StoreError(message, code="state_moved")
        store = await in_thread(SqliteJournal.open, self._project.journal_path)
        with closing(store), closing(self.reading):
            self.reading.reuse_connections()
            yield store


def home_of(
    project: Project, catalog: Catalog, run_mode: RunMode, log: Log
) -> "FolderHome | SharedHome":
    if catalog.config.server.database_url is None:
        return FolderHome(project, catalog, run_mode, log)
    from schedsup.cluster.backend import SharedHome

    return SharedHome(project, catalog, run_mode, log)
