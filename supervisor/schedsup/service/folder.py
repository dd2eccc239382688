"""Folder backend: a state in SQLite and files, which one process owns at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from schedsup.contract.files import ResourceFiles
from schedsup.service.backend import OwnedBackend
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import FileReading
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.store import Store
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.threads import in_thread

MOVED = "moved"  # a file that `state copy` leaves in the folder that it has put into a database


class FolderBackend(OwnedBackend):
    reading: FileReading

    def __init__(
        self, project: Project, catalog: Catalog, run_mode: RunMode, log: Log, wall: WallClock
    ) -> None:
        super().__init__(project, lambda: catalog, FileReading(project.journal_path), wall)
        self.tree = Tree(catalog, run_mode, log)
        self.files = ResourceFiles(project.state_dir)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Store]:
        if (marker := self.project.state_dir / MOVED).exists():
            message = (
                "this state was copied into a database, and here would repeat its replicas' work:"
                f" set SCHEDSUP_DATABASE_URL, or to go back to the folder, delete {marker}"
            )
            raise StoreError(message, code="state_moved")
        store = await in_thread(SqliteJournal.open, self.project.journal_path)
        with closing(store), closing(self.reading):
            self.reading.reuse_connections()
            yield store
