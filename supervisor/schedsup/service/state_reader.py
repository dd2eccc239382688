"""The service's answers from a state folder. What it reads is what has been committed."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from schedsup.contract.limits import capabilities
from schedsup.contract.resource import PRIVATE, Resource, ResourceStatus
from schedsup.contract.schedules import to_schedule, with_triggers
from schedsup.service import queries
from schedsup.service.board import Boards
from schedsup.service.board_views import Board, BoardQuery, Timeline, TimelineQuery
from schedsup.service.health import NO_SUPERVISOR, Health
from schedsup.service.timeline import timeline
from schedsup.service.views import OutputChunk, RecordView, ScheduleView, SessionView, StatusView
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import Reading
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.model.records import record_id, view
from schedsup_actors.store import Reader
from schedsup_actors.timing import format_instant, tz_database_version

MAX_OPEN_SHOWN = 100
RESOURCE_PAGE = 1024


class StateReader:
    """The half of the service that needs no lock and no engine."""

    def __init__(
        self, project: Project, catalog: Callable[[], Catalog], reading: Reading, wall: WallClock
    ) -> None:
        self._project = project
        self._catalog = catalog  # called on use: history can be read under a broken config
        self._read = reading.read
        self._wall = wall
        self._boards = Boards()

    async def _refresh(self) -> None:
        """Take in the edits of other processes, where there can be any."""

    def _is_defined(self, name: str) -> bool:
        return name in self._catalog().schedules

    async def status(self) -> StatusView:
        schedules, now_ms = list(self._catalog().schedules.values()), int(self._wall())
        return await self._status(
            await self._read(lambda reader: queries.earliest_ms(reader, schedules, now_ms))
        )

    async def _status(self, next_ms: int | None) -> StatusView:
        await self._refresh()
        catalog, now_ms, path = self._catalog(), int(self._wall()), self._project.config_path
        schedules = list(catalog.schedules.values())

        def query(reader: Reader) -> StatusView:
            paused = set(reader.paused())
            running, queued = reader.count_open()
            members = [member for member in reader.members() if member.role != "guest"]
            wakes_ms = [next_ms, *(member.next_ms for member in members if member.is_live)]
            wake_ms = min(filter(None, wakes_ms), default=None)
            return StatusView(
                supervisor="running" if any(member.is_live for member in members) else "stopped",
                pid=None,
                config=str(path) if path else None,
                state_dir=str(self._project.state_dir),
                schedules=len(schedules),
                enabled=sum(s.enabled and s.name not in paused for s in schedules),
                running=running,
                queued=queued,
                next_wake_at=None if wake_ms is None else format_instant(wake_ms),
                open=[view(record) for record in reader.open_records(limit=MAX_OPEN_SHOWN)],
                problems=[*catalog.rejection, *catalog.problems, *queries.problems(reader, now_ms)],
                replicas=queries.replicas(members),
            )

        return await self._read(query)

    async def health(self) -> Health:
        return NO_SUPERVISOR

    async def sessions(self) -> list[SessionView]:
        return [
            SessionView(
                s.id,
                s.name,
                s.mode,
                s.per_schedule,
                queries.runner_kind(s.runner) if s.runner else None,
            )
            for s in self._catalog().config.sessions.values()
        ]

    async def timetable(self, limit: int = 100, after: str | None = None) -> list[ScheduleView]:
        await self._refresh()
        found: list[ScheduleView] = []
        while page := self._catalog().page(min(limit - len(found), queries.MAX_NAMED), after):
            found += await self._read(lambda r: queries.timetable(r, page, int(self._wall())))
            after = page[-1].name
        return found

    async def schedule(self, name: str) -> ScheduleView:
        await self._refresh()
        one = [self._catalog().get(name)]
        return (await self._read(lambda r: queries.timetable(r, one, int(self._wall()))))[0]

    async def board(self, query: BoardQuery) -> Board:
        await self._refresh()
        schedules, now_ms = self._catalog().schedules, int(self._wall())
        return await self._read(lambda r: self._boards.board(r, schedules, query, now_ms))

    async def timeline(self, query: TimelineQuery) -> Timeline:
        await self._refresh()
        schedules, now_ms = list(self._catalog().schedules.values()), int(self._wall())
        return await self._read(lambda reader: timeline(reader, schedules, query, now_ms))

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        before_id = None if before is None else record_id(before)
        if before is not None and before_id is None:
            raise RequestError("`before` takes the ID of a record", code="invalid_query")

        def query(reader: Reader) -> list[RecordView]:
            records = reader.history(name, limit, before_id)
            if name and not (records or reader.cursors([name]) or self._is_defined(name)):
                raise unknown_schedule(name)
            return queries.with_deliveries(reader, records)

        return await self._read(query)

    async def run(self, reference: str) -> RecordView:
        def query(reader: Reader) -> RecordView:
            record = queries.find_run(reader, reference, self._is_defined)
            return queries.with_deliveries(reader, [record])[0]

        return await self._read(query)

    async def output(self, ticket: str, offset: int = 0) -> OutputChunk:
        def query(reader: Reader) -> OutputChunk:
            record = queries.by_ticket(reader, ticket)  # first, as a schedule may be named "7"
            record = record or queries.find_run(reader, ticket, self._is_defined)
            if record.ticket is None:
                return OutputChunk(b"", offset, not record.is_open, record.private)
            data, end = reader.output(record.ticket, offset)
            return OutputChunk(data, end, not record.is_open, record.private)

        return await self._read(query)

    def _has_timers(self) -> bool:
        return False

    async def capabilities(self) -> dict[str, Any]:
        return {
            "schedules": capabilities(self._catalog().book.limits, self._has_timers()),
            "timezoneDatabaseVersion": tz_database_version(),
        }

    async def resources(
        self, session: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[Resource]:
        await self._refresh()
        catalog = self._catalog()
        session_id = None if session is None else catalog.sessions.resolve(session).id
        page = catalog.book.page(session_id, min(limit or RESOURCE_PAGE, RESOURCE_PAGE), after)
        return [replace(resource, prompt=PRIVATE) for resource in await self._present(page)]

    async def resource(self, schedule_id: str) -> Resource:
        await self._refresh()
        return await self._present_one(self._catalog().book.get(schedule_id))

    async def _present_one(self, resource: Resource) -> Resource:
        return (await self._present([resource]))[0]

    async def _present(self, resources: Sequence[Resource]) -> list[Resource]:
        """With the fields that the journal owns."""
        sessions, now_ms = self._catalog().sessions, int(self._wall())
        names = [resource.schedule_id for resource in resources]
        cursors, last = await self._read(lambda reader: queries.standing(reader, names))

        def present(name: str, resource: Resource) -> Resource:
            next_ms = queries.next_ms(to_schedule(resource, sessions), cursors.get(name), now_ms)
            return with_triggers(resource, next_ms, last.get(name))

        return list(map(present, names, resources))

    async def resource_status(self) -> ResourceStatus:
        await self._refresh()
        catalog, now_ms = self._catalog(), int(self._wall())
        schedules = [s for name in catalog.book.resources if (s := catalog.schedules.get(name))]
        next_ms = await self._read(lambda reader: queries.earliest_ms(reader, schedules, now_ms))
        return ResourceStatus(
            timer_runtime=self._has_timers(),
            external_timers_supported=True,
            schedule_count=len(catalog.book.resources),
            enabled_count=catalog.book.enabled_count,
            next_wake_at=None if next_ms is None else format_instant(next_ms),
        )
