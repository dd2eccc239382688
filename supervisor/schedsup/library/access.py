"""How the library reaches the service: in this process, through the owner's socket, or by URL."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import cache, partial
from typing import Literal, TypeVar

import trio

from schedsup.runtime import connect
from schedsup.service.backend import Backend
from schedsup.service.core import Service
from schedsup.state.members import working
from schedsup.state.ownership import AlreadyOwned
from schedsup.state.project import Project
from schedsup.web.address import is_served, read_owner
from schedsup.web.client import over, over_url
from schedsup.web.transports import KeptSockets
from schedsup_actors.clock import system_clock
from schedsup_actors.model.errors import Outage, SchedsupError, Unavailable

T = TypeVar("T")
Request = Callable[[Service], Awaitable[T]]
# A `read` needs no owner, an `edit` any owner, and a `run` or a `cancel` one that stays.
# All but a `cancel` are safe to send twice.
Kind = Literal["read", "edit", "run", "cancel"]

REMOTE_WAIT_S = 10.0
REMOTE_RETRY_S = 0.25


class Access(ABC):
    is_trusted = True  # it may store any keys, and not only a bearer's
    _wait_s = connect.MAX_WAIT_S
    _retry_s = connect.RETRY_S

    async def call(self, kind: Kind, request: Request[T]) -> T:
        """Tries again while the state is changing hands."""
        deadline_s = trio.current_time() + self._wait_s
        while True:
            try:
                return await self._attempt(kind, request)
            except Unavailable as error:
                may_repeat = kind != "cancel" or error.code == "unreachable"
                is_late = trio.current_time() >= deadline_s
                if is_late or not may_repeat or isinstance(error, Outage):
                    raise
            await trio.sleep(self._retry_s)

    @abstractmethod
    async def _attempt(self, kind: Kind, request: Request[T]) -> T: ...

    @abstractmethod
    async def aclose(self) -> None:
        """Close what is kept open. It can still be used afterwards."""


class RemoteAccess(Access):
    is_trusted = False
    _wait_s = REMOTE_WAIT_S
    _retry_s = REMOTE_RETRY_S

    def __init__(self, remote: connect.Remote) -> None:
        self._remote = remote
        self._stack = AsyncExitStack()
        self._service: Service | None = None

    async def _attempt(self, kind: Kind, request: Request[T]) -> T:
        if self._service is None:
            self._service = await self._stack.enter_async_context(over_url(*self._remote))
        return await request(self._service)

    async def aclose(self) -> None:
        self._service = None
        await self._stack.aclose()


class FolderAccess(Access):
    """Through whoever owns the state. With no owner, an edit owns it for just that long."""

    def __init__(self, project: Project, *, may_open_state: bool = True) -> None:
        self._project = project
        self._may_open_state = may_open_state
        self._sockets = KeptSockets(project)
        self._through: Service | None = None
        self._owning = trio.Lock()

    async def _attempt(self, kind: Kind, request: Request[T]) -> T:
        if self._through is None and is_served(self._project):
            owner = read_owner(self._project)
            self._through = over(self._sockets.exchange, owner.token) if owner else None
        if self._through is None:
            return await self._without_owner(kind, request)
        try:
            return await request(self._through)
        except SchedsupError as error:
            if isinstance(error, Unavailable) or error.code == "unauthorized":
                await self.aclose()
            if error.code == "unauthorized":  # each owner has its own token
                raise self._no_answer() from None
            raise

    async def _without_owner(self, kind: Kind, request: Request[T]) -> T:
        if not self._may_open_state:
            raise self._no_answer()
        if kind == "read":
            return await self._read(request)
        if kind != "edit" and not await self._has_working_replicas():
            message = f"no supervisor is running on {self._project.state_dir}"
            raise SchedsupError(message, code="no_supervisor")
        with suppress(AlreadyOwned):
            async with self._owning, connect.owning_briefly(self._configured()) as service:
                return await request(service)
        raise self._no_answer()

    async def _has_working_replicas(self) -> bool:
        """They have folders of their own, and a brief owner of this one passes calls on to them."""
        project = self._configured()
        if (config := connect.config_if_shared(project)) is None:
            return False
        with closing(connect.open_reading(project, config)) as reading:
            return bool(working(await reading.read(lambda reader: reader.members())))

    async def _read(self, request: Request[T]) -> T:
        project = self._configured()
        with closing(connect.open_reading(project, connect.config_if_shared(project))) as reading:
            catalog = cache(partial(connect.read_catalog, project))
            return await request(Service(Backend(project, catalog, reading, system_clock)))

    def _configured(self) -> Project:
        return self._project if self._project.config_path else self._project.with_last_config()

    def _no_answer(self) -> Unavailable:
        message = f"no process that owns {self._project.state_dir} answers"
        return Unavailable(message, code="unreachable")

    async def aclose(self) -> None:
        self._through = None
        self._sockets.close()
