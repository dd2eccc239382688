"""Operations on the resources of the v1 contract."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from schedsup.contract.limits import capabilities
from schedsup.contract.resource import Edit, Resource, ResourceStatus
from schedsup.contract.schedules import to_schedule, with_triggers
from schedsup.service import queries
from schedsup.service.backend import Operations
from schedsup_actors.timing import format_instant, tz_database_version

RESOURCE_PAGE = 1024


class ResourceOperations(Operations):
    def _has_timers(self) -> bool:
        supervisor = self._backend.supervisor
        engine = supervisor.tree.engine if supervisor else None
        return engine is not None and engine.has_timers

    async def capabilities(self) -> dict[str, Any]:
        """`schedules`, which is the contract's, and `timezoneDatabaseVersion`."""
        return {
            "schedules": capabilities(self._backend.catalog().resources.limits, self._has_timers()),
            "timezoneDatabaseVersion": tz_database_version(),
        }

    async def resources(
        self,
        session: str | None = None,
        limit: Annotated[int, Meta(ge=1, le=2**53)] | None = None,
        after: str | None = None,
    ) -> list[Resource]:
        """By ID, without their prompts. A page is by default, and at most, 1,024 long."""
        catalog = await self._catalog()
        session_id = None if session is None else catalog.sessions.resolve(session).id
        page = catalog.resources.page(session_id, min(limit or RESOURCE_PAGE, RESOURCE_PAGE), after)
        return [resource.masked() for resource in await self._present(page)]

    async def resource(self, schedule_id: str) -> Resource:
        return await self._present_one((await self._catalog()).resources.get(schedule_id))

    async def _present_one(self, resource: Resource) -> Resource:
        return (await self._present([resource]))[0]

    async def _present(self, resources: Sequence[Resource]) -> list[Resource]:
        """With the fields that the journal owns."""
        sessions, now_ms = self._backend.catalog().sessions, self._now_ms()
        names = [resource.schedule_id for resource in resources]
        cursors, last = await self._read(lambda reader: queries.cursors_and_last(reader, names))

        def present(name: str, resource: Resource) -> Resource:
            next_ms = queries.next_ms(to_schedule(resource, sessions), cursors.get(name), now_ms)
            return with_triggers(resource, next_ms, last.get(name))

        return list(map(present, names, resources))

    async def resource_status(self) -> ResourceStatus:
        catalog, now_ms = await self._catalog(), self._now_ms()
        schedules = [s for name in catalog.resources.by_id if (s := catalog.schedules.get(name))]
        next_ms = await self._read(
            lambda reader: queries.earliest_ms(reader, schedules, now_ms, with_jitter=False)
        )
        return ResourceStatus(
            timer_runtime=self._has_timers(),
            external_timers_supported=True,
            schedule_count=len(catalog.resources.by_id),
            enabled_count=catalog.resources.enabled_count,
            next_wake_at=None if next_ms is None else format_instant(next_ms),
        )

    async def edit(self, edit: Edit) -> Resource | None:
        """Answers once it is durable; with None for a delete."""
        return await self._supervisor.editor.edit(edit, self._present_one)
