"""Operations on schedules of every source, and those by which a run schedules its session."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from schedsup.config.stored import to_schedule
from schedsup.contract.resource import edit_of
from schedsup.entries.requests import SelfScheduleRequest
from schedsup.service import queries
from schedsup.service.backend import at_holder
from schedsup.service.entries import EntryOperations
from schedsup.service.resources import ResourceOperations
from schedsup.service.views import (
    Control,
    PageSize,
    ScheduleView,
    SelfScheduleView,
)
from schedsup.state.catalog import ORIGINS, Catalog
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Define, Reset
from schedsup_actors.model.records import record_id
from schedsup_actors.timing import format_local, parse_instant


class ScheduleOperations(ResourceOperations, EntryOperations):
    async def timetable(
        self,
        limit: PageSize = 100,
        after: str | None = None,
        prefix: str | None = None,
        session: str | None = None,
        stored: bool | None = None,
    ) -> list[ScheduleView]:
        """By name. `session` is an ID, and `stored` takes only stored entries, or only the rest."""
        found: list[ScheduleView] = []
        while size := min(limit - len(found), queries.MAX_NAMED):
            page = await self._page(size, after, prefix or "", session, stored)
            found += await self._read(
                partial(queries.timetable, schedules=page, now_ms=self._now_ms())
            )
            if len(page) < size:
                break
            after = page[-1].name
        return found

    async def _page(
        self, limit: int, after: str | None, prefix: str, session: str | None, stored: bool | None
    ) -> list[Schedule]:
        catalog = await self._catalog()
        rows = [] if stored is False else await self._stored_page(prefix, session, limit, after)
        entries = {entry.name: entry for entry in rows}
        rest = () if stored else islice(_not_stored(catalog, after, prefix, session), limit)
        others = {schedule.name: schedule for schedule in rest}
        return [
            others.get(name) or to_schedule(entries[name], catalog.config)
            for name in sorted(entries.keys() | others.keys())[:limit]
        ]

    async def schedule(self, name: str) -> ScheduleView:
        one = [await self._schedule_named(name)]
        return (await self._read(lambda r: queries.timetable(r, one, self._now_ms())))[0]

    async def _locate_control(self, name: str, control: Control) -> str | None:
        """Some are enabled and disabled by an edit, which any replica can make."""
        origin = (await self._schedule_named(name)).origin
        is_edit = origin in ("resource", "stored") and control != "reset"
        return None if is_edit else await self._in_force(name)

    @at_holder(_locate_control)
    async def control(self, name: str, control: Control) -> ScheduleView:
        catalog, tree = self._backend.catalog(), self._supervisor.tree
        schedule = catalog.schedules.get(name) or await self._schedule_named(name)
        if control == "reset":
            await tree.ask(Reset(name))
        elif schedule.origin == "stored":
            await self._set_enabled(name, control == "enable")
        elif schedule.origin == "resource":
            await self.edit(edit_of(catalog.resources.get(name), control))
        elif control == "enable" and not schedule.enabled:
            message = f"{name!r} has enabled = false in its definition: change it there"
            raise RequestError(message, code="schedule_read_only")
        else:
            await tree.ask(Define((schedule,), paused=control == "disable"))
        return await self.schedule(name)

    async def remove(self, name: str) -> None:
        """Delete one that is stored in the state, whatever its revision."""
        catalog = await self._catalog()
        if (origin := (await self._schedule_named(name)).origin) == "stored":
            await self.delete_entry(name)
        elif origin == "self":
            await self._supervisor.self_schedules.remove(name)
        elif origin == "resource":
            await self.edit(edit_of(catalog.resources.get(name), "delete"))
        else:
            message = f"{name!r} is {ORIGINS[origin]}: remove it there"
            raise RequestError(message, code="schedule_read_only")

    # For a run, which is known by its token.

    async def _locate_token(self, token: str, *_: object) -> str | None:
        """Only the replica that issued a token can check it."""
        found = await self._read(lambda reader: reader.records([record_id(token) or 0]))
        return found[0].schedule if found and found[0].state == "running" else None

    @at_holder(_locate_token)
    async def schedule_self(self, token: str, request: SelfScheduleRequest) -> SelfScheduleView:
        name, narrowed = await self._supervisor.self_schedules.create(token, request)
        return replace(await self._self_schedule(name), narrowed=tuple(narrowed))

    @at_holder(_locate_token)
    async def self_schedules(self, token: str) -> list[SelfScheduleView]:
        names = await self._supervisor.self_schedules.pending(token)
        return [await self._self_schedule(name) for name in names]

    @at_holder(_locate_token)
    async def cancel_self(self, token: str, name: str) -> None:
        await self._supervisor.self_schedules.cancel(token, name)

    async def _self_schedule(self, name: str) -> SelfScheduleView:
        found = await self.schedule(name)
        local = found.next_at and format_local(parse_instant(found.next_at), found.timezone)
        return SelfScheduleView(found.name, found.when, found.mode, found.next_at, local)


def _not_stored(
    catalog: Catalog, after: str | None, prefix: str, session: str | None
) -> Iterator[Schedule]:
    while page := catalog.page(queries.MAX_NAMED, after):
        for schedule in page:
            is_in_session = session in (None, schedule.session or schedule.name)
            if is_in_session and schedule.origin != "stored" and schedule.name.startswith(prefix):
                yield schedule
        after = page[-1].name
