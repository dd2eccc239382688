"""The one interface that the command line and the library are fronts on."""

from typing import Protocol

from schedsup.views import OutputChunk, RecordView, ScheduleView, StatusView


class Service(Protocol):
    async def status(self) -> StatusView: ...

    async def timetable(self, limit: int = 100, after: str | None = None) -> list[ScheduleView]:
        """Every schedule of every source, by name."""

    async def history(
        self, name: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RecordView]:
        """Newest first. `before` is the ID of the last record of the page before."""

    async def run(self, reference: str) -> RecordView:
        """By ticket, or a schedule's latest by its name."""

    async def output(self, ticket: str, offset: int = 0) -> OutputChunk: ...
