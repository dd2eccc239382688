"""The one interface that the command line, the HTTP API and the library are fronts on.

Its methods raise RequestError, with a code, for what cannot be done, and Unavailable when the
scheduler is not there to answer.
"""

from typing import Any, Literal, Protocol

from schedsup.contract.resource import Edit, Resource, ResourceStatus
from schedsup.service.board_views import Board, BoardQuery, Timeline, TimelineQuery
from schedsup.service.health import Health
from schedsup.service.views import (
    Limitation,
    OutputChunk,
    RecordView,
    ScheduleView,
    SelfScheduleRequest,
    SelfScheduleView,
    SessionView,
    StatusView,
)

Control = Literal["enable", "disable", "reset"]


class Service(Protocol):
    async def status(self) -> StatusView: ...

    async def sessions(self) -> list[SessionView]: ...

    # Schedules of every source.

    async def timetable(self, limit: int = 100, after: str | None = None) -> list[ScheduleView]:
        """By name."""

    async def schedule(self, name: str) -> ScheduleView: ...

    async def board(self, query: BoardQuery) -> Board: ...

    async def timeline(self, query: TimelineQuery) -> Timeline: ...

    async def control(self, name: str, control: Control) -> ScheduleView: ...

    async def remove(self, name: str) -> None:
        """Delete one that is stored in the state, whatever its revision."""

    async def trigger(
        self, name: str, limitation: Limitation | None = None, key: str | None = None
    ) -> RecordView:
        """Run it now, under its overlap policy. Follow the record by its ID, with `run`.

        A `key` that has been used for this schedule gives that run's record, and starts nothing.
        """

    # Records and runs.

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        """Newest first. `before` is the ID of the last record of the page before."""

    async def run(self, reference: str) -> RecordView:
        """By ticket or record ID, or a schedule's latest by its name."""

    async def cancel(self, reference: str) -> RecordView:
        """Answers once the run has been told to end. An occurrence that waits is dropped."""

    async def output(self, ticket: str, offset: int = 0) -> OutputChunk: ...

    # Contract resources.

    async def capabilities(self) -> dict[str, Any]:
        """`schedules`, which is the contract's, and `timezoneDatabaseVersion`."""

    async def resources(
        self, session: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[Resource]:
        """By ID, without their prompts. A page is by default, and at most, 1,024 long."""

    async def resource(self, schedule_id: str) -> Resource: ...

    async def resource_status(self) -> ResourceStatus: ...

    async def edit(self, edit: Edit) -> Resource | None:
        """Answers once it is durable; with None for a delete."""

    # For a run, which is known by its token.

    async def schedule_self(self, token: str, wish: SelfScheduleRequest) -> SelfScheduleView: ...

    async def self_schedules(self, token: str) -> list[SelfScheduleView]: ...

    async def cancel_self(self, token: str, name: str) -> None: ...

    # The supervisor itself.

    async def health(self) -> Health:
        """A supervisor that is absent, or does not answer in time, is unhealthy: no error."""

    async def metrics(self, *, trusted: bool) -> bytes:
        """Prometheus's text. It names schedules if `trusted`, or under `public_metrics`."""

    async def reload(self) -> None:
        """Apply what has changed in the config. A bad one changes nothing."""

    async def tick(self) -> None:
        """See to what is due: a tick has found that this process owns the state."""
