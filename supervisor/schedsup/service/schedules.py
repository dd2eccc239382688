"""Operations on schedules of every source, and those by which a run schedules its session."""

from functools import partial

from msgspec.structs import replace

from schedsup.config.stored import to_schedule
from schedsup.contract.resource import edit_of
from schedsup.entries.requests import SelfScheduleRequest
from schedsup.service import queries
from schedsup.service.backend import at_holder
from schedsup.service.disables import DisableOperations
from schedsup.service.job_summary import summarise_job
from schedsup.service.views import (
    Control,
    PageSize,
    ScheduleView,
    SelfScheduleView,
)
from schedsup.state.catalog import ORIGINS, is_resident
from schedsup_actors.model.definitions import Disable, Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Reset
from schedsup_actors.model.records import record_id
from schedsup_actors.policy.graph import root_of
from schedsup_actors.timing import format_local, parse_instant


class ScheduleOperations(DisableOperations):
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

        def is_wanted(schedule: Schedule) -> bool:
            return is_resident(schedule) and session in (None, schedule.session or schedule.name)

        rest = () if stored else await catalog.select(is_wanted, limit, after, prefix)
        others = {schedule.name: schedule for schedule in rest}
        return [
            others.get(name) or to_schedule(entries[name], catalog.config)
            for name in sorted(entries.keys() | others.keys())[:limit]
        ]

    async def schedule(self, name: str) -> ScheduleView:
        one = [await self._schedule_named(name)]
        [found] = await self._read(lambda r: queries.timetable(r, one, self._now_ms()))
        catalog = self._backend.catalog()
        is_in_pipeline = found.after or name in catalog.graph.downstream
        root = root_of(one[0], catalog.schedules).name if is_in_pipeline else None
        found = replace(found, job=summarise_job(one[0]), pipeline=root)
        return queries.with_import(found, catalog.config)

    async def control(self, name: str, control: Control) -> ScheduleView:
        if control == "reset":
            await self._reset(name)
        else:
            await self._switch_named(name, Disable() if control == "disable" else None)
        return await self.schedule(name)

    @at_holder(DisableOperations._locate_named)
    async def _reset(self, name: str) -> None:
        await self._supervisor.tree.ask(Reset(name))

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
