"""What the service needs of a state, whichever kind it is: see `folder` and `cluster.backend`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from schedsup.config import Config
from schedsup.contract.files import ResourceFiles
from schedsup.service.views import Health
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import Reading
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.store import Store

if TYPE_CHECKING:  # these load the engine, which a command that only reads does without
    from schedsup.service.self_schedules import SelfSchedules
    from schedsup.state.resource_editor import ResourceEditor
    from schedsup.state.stored_editor import StoredEditor
    from schedsup.state.stored_loader import StoredLoader
    from schedsup.state.tree import Tree

Method = Callable[..., Awaitable[Any]]
M = TypeVar("M", bound=Method)


class Supervisor(NamedTuple):
    """The parts that exist only in a process that owns the state."""

    tree: "Tree"
    editor: "ResourceEditor"
    self_schedules: "SelfSchedules"
    stored_editor: "StoredEditor"
    stored_loader: "StoredLoader"
    reload: Callable[[], Awaitable[None]]
    health: Callable[[], Awaitable[Health]]
    metrics: Callable[..., Awaitable[bytes]]


class HolderMethod(NamedTuple):
    """An operation that only the replica which holds a schedule can carry out."""

    run: Method
    # Given the same arguments, the schedule's name; or None if any replica will do.
    locate: Callable[..., Awaitable[str | None]]


HOLDER_METHODS: dict[str, HolderMethod] = {}  # by name: all that a replica takes from another


class Backend:
    """A state of either kind that this process only reads, with no lock and no engine."""

    def __init__(
        self, project: Project, catalog: Callable[[], Catalog], reading: Reading, wall: WallClock
    ) -> None:
        self.project = project
        self.catalog = catalog  # called on use: history can be read under a broken config
        self.reading = reading
        self.wall = wall
        self.supervisor: Supervisor | None = None

    async def refresh(self) -> None:
        """Bring the catalog up to date with other processes' edits, where there can be any."""

    async def at_holder(
        self, method: HolderMethod, service: object, /, *args: object, **kwargs: object
    ) -> Any:
        """Carry it out at the replica that holds its schedule. A folder has only this one."""
        await method.locate(service, *args, *kwargs.values())  # which loads a stored entry
        return await method.run(service, *args, **kwargs)


class Operations:
    """The base of each topic of the service."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._read = backend.reading.read

    @property
    def _supervisor(self) -> Supervisor:
        if self._backend.supervisor is None:
            raise Unavailable("the scheduler is not running")
        return self._backend.supervisor

    async def _catalog(self) -> Catalog:
        await self._backend.refresh()
        return self._backend.catalog()

    def _now_ms(self) -> int:
        return int(self._backend.wall())


def at_holder(locate: Callable[..., Awaitable[str | None]]) -> Callable[[M], M]:
    """Marks an operation as a `HolderMethod`. Its annotations say how it is sent and answered."""

    def decorate(run: M) -> M:
        method = HOLDER_METHODS[run.__name__] = HolderMethod(run, locate)

        @wraps(run)
        async def call(self: Operations, /, *args: object, **kwargs: object) -> Any:
            return await self._backend.at_holder(method, self, *args, **kwargs)

        return cast(M, call)

    return decorate


class ExpiringStore(Protocol):
    """For the dashboard's logins. Keys are hashes. A full store may forget its oldest."""

    async def put(self, key: str, value: bytes, expires_ms: int) -> None: ...

    async def get(self, key: str, now_ms: int) -> bytes | None: ...

    async def delete(self, key: str) -> None: ...


class OwnedBackend(Backend, ABC):
    """A state on which this process runs an engine."""

    tree: "Tree"
    files: ResourceFiles | None = None
    logins: ExpiringStore | None = None  # if other processes must know of them

    @abstractmethod
    def opened(self) -> AbstractAsyncContextManager[Store]: ...

    def attach(self, service: object, import_again: Callable[[], Awaitable[None]]) -> None:
        """What other replicas may cause this one to call. Both are made from this backend."""

    async def admit_reload(self, config: Config) -> None:
        """Raises if the state must not be given this config."""
