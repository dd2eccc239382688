"""The service in the process that owns the state."""

import os
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from schedsup.config import ConfigError, read_narrowing
from schedsup.contract.resource import Edit, Resource, edit_of
from schedsup.entries.self_schedules import check_enforceable
from schedsup.monitoring.health import Monitor
from schedsup.monitoring.metrics import Metrics
from schedsup.service import queries
from schedsup.service.health import Health
from schedsup.service.manual_runs import ManualRuns
from schedsup.service.protocol import Control
from schedsup.service.self_schedules import SelfSchedules
from schedsup.service.state_reader import StateReader
from schedsup.service.views import (
    Limitation,
    RecordView,
    ScheduleView,
    SelfScheduleRequest,
    SelfScheduleView,
    StatusView,
)
from schedsup.state.catalog import ORIGINS, Catalog
from schedsup.state.project import Project
from schedsup.state.reading import Reading
from schedsup.state.resource_editor import Editor
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Cancel, Define, Reset, StartTimers
from schedsup_actors.model.records import view
from schedsup_actors.policy.authority import narrow
from schedsup_actors.timing import format_local, parse_instant


class LocalService(StateReader):
    def __init__(
        self,
        project: Project,
        catalog: Catalog,
        reading: Reading,
        wall: WallClock,
        tree: Tree,
        editor: Editor,
        desk: SelfSchedules,
        reload: Callable[[], Awaitable[None]],
        monitor: Monitor,
        metrics: Metrics,
    ) -> None:
        super().__init__(project, lambda: catalog, reading, wall)
        self._tree = tree
        self._editor = editor
        self._self_schedules = desk
        self._manual = ManualRuns(tree, reading, wall)
        self._reload = reload
        self._monitor = monitor
        self._metrics = metrics

    def _has_timers(self) -> bool:
        return self._tree.engine is not None and self._tree.engine.has_timers

    async def status(self) -> StatusView:
        engine, stopping = self._tree.engine, self._tree.stopping.is_set()
        if engine is None:
            return replace(await super().status(), supervisor="stopped" if stopping else "standby")
        if not engine.has_timers:
            return await super().status()
        status = await self._status(engine.next_wake_ms)
        return replace(status, supervisor="stopping" if stopping else "running", pid=os.getpid())

    async def health(self) -> Health:
        return await self._monitor.health()

    async def metrics(self, *, trusted: bool) -> bytes:
        return await self._metrics.scrape(trusted=trusted)

    async def control(self, name: str, control: Control) -> ScheduleView:
        schedule = self._catalog().get(name)
        if control == "reset":
            await self._tree.ask(Reset(name))
        elif schedule.origin == "resource":
            await self.edit(edit_of(self._catalog().book.get(name), control))
        elif control == "enable" and not schedule.enabled:
            message = f"{name!r} has enabled = false in its definition: change it there"
            raise RequestError(message, code="schedule_read_only")
        else:
            await self._tree.ask(Define((schedule,), paused=control == "disable"))
        return await self.schedule(name)

    async def remove(self, name: str) -> None:
        await self._refresh()
        catalog = self._catalog()
        if (origin := catalog.get(name).origin) == "self":
            await self._self_schedules.remove(name)
        elif origin == "resource":
            await self.edit(edit_of(catalog.book.get(name), "delete"))
        else:
            message = f"{name!r} is {ORIGINS[origin]}: remove it there"
            raise RequestError(message, code="schedule_read_only")

    async def trigger(
        self, name: str, limitation: Limitation | None = None, key: str | None = None
    ) -> RecordView:
        job, narrowed = self._catalog().get(name).job, None
        if limitation is not None and limitation != Limitation():
            narrowed = read_narrowing(limitation.mode, limitation.scope, limitation.allowlist)
            check_enforceable(narrow(job, narrowed))
        return view(await self._manual.start(name, narrowed, key))

    async def cancel(self, reference: str) -> RecordView:
        record = await self._read(lambda r: queries.find_open(r, reference, self._is_defined))
        return view(await self._tree.ask(Cancel(record.id)))

    async def edit(self, edit: Edit) -> Resource | None:
        return await self._editor.edit(edit, self._present_one)

    async def schedule_self(self, token: str, wish: SelfScheduleRequest) -> SelfScheduleView:
        name, narrowed = await self._self_schedules.create(token, wish)
        return replace(_wake(await self.schedule(name)), narrowed=tuple(narrowed))

    async def self_schedules(self, token: str) -> list[SelfScheduleView]:
        return [
            _wake(await self.schedule(name)) for name in await self._self_schedules.pending(token)
        ]

    async def cancel_self(self, token: str, name: str) -> None:
        await self._self_schedules.cancel(token, name)

    async def reload(self) -> None:
        try:
            await self._reload()
        except ConfigError as error:
            raise RequestError(str(error), code="invalid_config") from None

    async def tick(self) -> None:
        await self._tree.ask(StartTimers())


def _wake(schedule: ScheduleView) -> SelfScheduleView:
    local = schedule.next_at and format_local(parse_instant(schedule.next_at), schedule.timezone)
    return SelfScheduleView(schedule.name, schedule.when, schedule.mode, schedule.next_at, local)
