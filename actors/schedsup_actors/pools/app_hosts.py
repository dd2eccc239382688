"""What the pool for `run_in = "app"` and the application know of each other."""

from collections.abc import Callable
from typing import Protocol

from schedsup_actors.model.wire import AppOrders, Finished, Output, Started
from schedsup_actors.system.marks import Marks


class Host(Protocol):
    """A process that has declared entries."""

    def send(self, orders: AppOrders, /) -> None: ...


class HostedRuns(Protocol):
    def take(self, reports: list[Started | Output | Finished]) -> None: ...

    async def lose(self, gone: Host, is_running: Callable[[int], bool]) -> None: ...


class Hosts(Protocol):
    """The declarers of a state. They outlive an engine, and pass their reports to `pool`."""

    pool: HostedRuns | None

    @property
    def marks(self) -> Marks: ...

    def host_of(self, schedule: str) -> Host | None: ...
