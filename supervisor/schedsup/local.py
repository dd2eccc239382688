"""The service, on a state folder of this machine."""

import os
from collections.abc import Callable
from typing import Literal, TypeVar

import trio

from schedsup import queries
from schedsup.catalog import Catalog
from schedsup.errors import RequestError
from schedsup.project import Project
from schedsup.tree import Tree
from schedsup.views import OutputChunk, RecordView, ScheduleView, StatusView
from schedsup_actors.clock import WallClock
from schedsup_actors.errors import unknown_schedule
from schedsup_actors.records import record_id, view
from schedsup_actors.store import Reader
from schedsup_actors.store.output import read_output
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.timing import format_instant

T = TypeVar("T")

MAX_OPEN_SHOWN = 100


class LocalService:
    def __init__(
        self, project: Project, catalog: Callable[[], Catalog], wall: WallClock, tree: Tree | None
    ) -> None:
        self._project = project
        self._catalog = catalog  # called on use: history can be read under a broken config
        self._wall = wall
        self._tree = tree

    async def _read(self, query: Callable[[Reader], T]) -> T:
        def on_a_thread() -> T:
            reader = SqliteJournal.open_to_read(self._project.journal_path)
            try:
                return query(reader)
            finally:
                reader.close()

        return await trio.to_thread.run_sync(on_a_thread)

    def _is_defined(self, name: str) -> bool:
        return name in self._catalog().schedules

    async def status(self) -> StatusView:
        schedules, now_ms = list(self._catalog().schedules.values()), int(self._wall())
        engine = self._tree and self._tree.engine
        phase = self._phase()
        wake_ms = engine.next_wake_ms if engine else None

        def query(reader: Reader) -> StatusView:
            cursors = reader.cursors()
            paused = {name for name, cursor in cursors.items() if cursor.paused}
            upcoming = (queries.next_ms(s, cursors.get(s.name), now_ms) for s in schedules)
            next_ms = wake_ms if engine else min(filter(None, upcoming), default=None)
            running, queued = reader.count_open()
            return StatusView(
                supervisor=phase,
                pid=os.getpid() if engine else None,
                config=str(self._project.config_path) if self._project.config_path else None,
                state_dir=str(self._project.state_dir),
                schedules=len(schedules),
                enabled=sum(s.enabled and s.name not in paused for s in schedules),
                running=running,
                queued=queued,
                next_wake_at=None if next_ms is None else format_instant(next_ms),
                open=[view(record) for record in reader.open_records(limit=MAX_OPEN_SHOWN)],
                problems=queries.problems(reader, now_ms),
            )

        return await self._read(query)

    def _phase(self) -> Literal["running", "standby", "stopping", "stopped"]:
        if self._tree is None:
            return "stopped"
        if self._tree.engine is None:
            return "stopped" if self._tree.stopping.is_set() else "standby"
        return "stopping" if self._tree.stopping.is_set() else "running"

    async def timetable(self, limit: int = 100, after: str | None = None) -> list[ScheduleView]:
        page = self._catalog().page(limit, after)
        return await self._read(lambda reader: queries.timetable(reader, page, int(self._wall())))

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        before_id = None if before is None else record_id(before)

        def query(reader: Reader) -> list[RecordView]:
            records = reader.history(name, limit, before_id)
            if name and not (records or reader.cursors([name]) or self._is_defined(name)):
                raise unknown_schedule(name)
            return [view(record) for record in records]

        return await self._read(query)

    async def run(self, reference: str) -> RecordView:
        return view(await self._read(lambda r: queries.find_run(r, reference, self._is_defined)))

    async def output(self, ticket: str, offset: int = 0) -> OutputChunk:
        def query(reader: Reader) -> OutputChunk:
            if (record := queries.by_ticket(reader, ticket)) is None:
                raise RequestError(f"there is no run {ticket!r}", code="run_not_found")
            if record.ticket is None:
                return OutputChunk(b"", offset, not record.is_open)
            data, end = read_output(self._project.output_dir, record.ticket, offset)
            return OutputChunk(data, end, not record.is_open)

        return await self._read(query)
