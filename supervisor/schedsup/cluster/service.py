"""The service of a replica, which answers for every schedule, whoever holds it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast, get_type_hints

from msgspec import Raw, msgpack

from schedsup.cluster.forwarding import ForwardedCall, Moved
from schedsup.cluster.replica import Replica
from schedsup.service import queries
from schedsup.service.local import LocalService
from schedsup.service.protocol import Control
from schedsup.service.views import (
    Limitation,
    RecordView,
    ScheduleView,
    SelfScheduleRequest,
    SelfScheduleView,
)
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import record_id

T = TypeVar("T")

_AT_HOLDER = ("control", "trigger", "cancel", "schedule_self", "self_schedules", "cancel_self")


class ReplicaService(LocalService):
    @property
    def _replica(self) -> Replica:
        return cast(Replica, self._tree)

    async def _refresh(self) -> None:
        await self._replica.edits.catch_up()

    async def _here(self, name: str, method: str, *arguments: object) -> Any:
        """Raises Moved, having done nothing, if the schedule is not in force here."""
        try:
            if self._replica.holds(name):
                return await getattr(LocalService, method)(self, *arguments)
        except RequestError as error:
            if self._replica.holds(name) or error.code not in ("schedule_not_found", "run_ended"):
                raise
        raise Moved("the schedule is moving between replicas")

    async def _at_holder(
        self, name: str, call: Callable[..., Awaitable[T]], *arguments: object
    ) -> T:
        method = call.__name__
        answer = await self._replica.at_holder(
            name, method, arguments, lambda: self._here(name, method, *arguments)
        )
        if isinstance(answer, Raw):
            answer = msgpack.decode(answer, type=get_type_hints(call)["return"])
        return cast(T, answer)

    async def carry_out(self, letter: ForwardedCall) -> object:
        await self._replica.refresh(letter)
        if letter.method not in _AT_HOLDER:
            return None
        *kinds, _ = get_type_hints(getattr(LocalService, letter.method)).values()
        arguments = msgpack.decode(letter.arguments, type=tuple[*kinds])  # type: ignore[valid-type]
        return await self._here(letter.name, letter.method, *arguments)

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        await self._refresh()  # a name that has no records yet may be another replica's new one
        return await super().history(name, limit, before)

    async def run(self, reference: str) -> RecordView:
        await self._refresh()
        return await super().run(reference)

    async def control(self, name: str, control: Control) -> ScheduleView:
        await self._refresh()
        if self._catalog().get(name).origin == "resource" and control != "reset":
            return await super().control(name, control)
        return await self._at_holder(name, LocalService.control, name, control)

    async def trigger(
        self, name: str, limitation: Limitation | None = None, key: str | None = None
    ) -> RecordView:
        await self._refresh()
        return await self._at_holder(
            self._catalog().get(name).name, LocalService.trigger, name, limitation, key
        )

    async def cancel(self, reference: str) -> RecordView:
        await self._refresh()
        record = await self._read(lambda r: queries.find_open(r, reference, self._is_defined))
        if not record.is_open:
            raise RequestError("that run has already ended", code="run_ended")
        return await self._at_holder(record.schedule, LocalService.cancel, str(record.id))

    async def _for_run(self, call: Callable[..., Awaitable[T]], token: str, *more: object) -> T:
        """Only the replica that issued a token can check it."""
        found = await self._read(lambda reader: reader.records([record_id(token) or 0]))
        if found and found[0].state == "running":
            return await self._at_holder(found[0].schedule, call, token, *more)
        return await call(self, token, *more)

    async def schedule_self(self, token: str, wish: SelfScheduleRequest) -> SelfScheduleView:
        return await self._for_run(LocalService.schedule_self, token, wish)

    async def self_schedules(self, token: str) -> list[SelfScheduleView]:
        return await self._for_run(LocalService.self_schedules, token)

    async def cancel_self(self, token: str, name: str) -> None:
        await self._for_run(LocalService.cancel_self, token, name)
