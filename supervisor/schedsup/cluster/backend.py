"""PostgreSQL backend: a state that replicas share, each of which answers for every schedule."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any, get_type_hints

from msgspec import Raw, msgpack

from schedsup.cluster.database import Database
from schedsup.cluster.forwarding import ForwardedCall, Moved
from schedsup.cluster.replica import Replica
from schedsup.config import Config
from schedsup.service.backend import HOLDER_METHODS, HolderMethod, OwnedBackend
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Item
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.store import Store
from schedsup_actors.store.leases import LeasedStore
from schedsup_actors.system.threads import in_thread

_LOGINS = "dashboard"  # the kind of their items


class PostgresBackend(OwnedBackend):
    tree: Replica

    def __init__(
        self, project: Project, catalog: Catalog, run_mode: RunMode, log: Log, wall: WallClock
    ) -> None:
        self._database = Database(catalog.config.server, log)
        super().__init__(project, lambda: catalog, self._database, wall)
        self.tree = Replica(project, catalog, run_mode, log, self._database)
        self.logins = _SharedLogins(self._database)
        self._run_lease_ms = catalog.config.server.run_lease_ms

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Store]:
        """A database that cannot be reached at the start is an error: the URL may be wrong."""
        with closing(self._database):
            journal = await in_thread(lambda: self._database.journal)
            await self.tree.admit_at_start()
            yield LeasedStore(journal, self.project.output_dir, self._run_lease_ms)

    def attach(self, service: object, import_again: Callable[[], Awaitable[None]]) -> None:
        self.tree.carry_out = partial(self._carry_out, service)
        # Not at the start, or a replica with an old config would put its old imports back.
        self.tree.on_working = import_again

    async def admit_reload(self, config: Config) -> None:
        await self.tree.admit_reload(config)

    async def refresh(self) -> None:
        await self.tree.edits.catch_up()

    async def at_holder(
        self, method: HolderMethod, service: object, /, *args: object, **kwargs: object
    ) -> Any:
        bound = inspect.signature(method.run).bind(service, *args, **kwargs)
        bound.apply_defaults()
        arguments = bound.args[1:]
        locate = partial(method.locate, service, *arguments)
        if (name := await locate()) is None:
            return await method.run(service, *arguments)
        here = partial(self._if_held, name, partial(method.run, service, *arguments))
        answer = await self.tree.at_holder(name, method.run.__name__, arguments, here, locate)
        if isinstance(answer, Raw):
            return msgpack.decode(answer, type=get_type_hints(method.run)["return"])
        return answer

    async def _carry_out(self, service: object, call: ForwardedCall) -> object:
        """Another replica's call. One that names no method asks only for the refresh."""
        await self.tree.refresh(call)
        if (method := HOLDER_METHODS.get(call.method)) is None:
            return None
        *kinds, _ = get_type_hints(method.run).values()
        arguments = msgpack.decode(call.arguments, type=tuple[*kinds])  # type: ignore[valid-type]
        return await self._if_held(call.name, partial(method.run, service, *arguments))

    async def _if_held(self, name: str, run: Callable[[], Awaitable[Any]]) -> Any:
        """Raises Moved, having done nothing, if the schedule is not in force here."""
        try:
            if self.tree.holds(name):
                return await run()
        except RequestError as error:
            if self.tree.holds(name) or error.code not in ("schedule_not_found", "run_ended"):
                raise
        raise Moved("the schedule is moving between replicas")


class _SharedLogins:
    """The dashboard's logins, so that a login to one replica is a login to all."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, key: str, value: bytes, expires_ms: int) -> None:
        await self._keep(Item(_LOGINS, key, value, expires_ms))

    async def get(self, key: str, now_ms: int) -> bytes | None:
        found = await self._database.read(lambda reader: reader.items(_LOGINS, now_ms, key))
        return found[0].body if found else None

    async def delete(self, key: str) -> None:
        await self._keep(Item(_LOGINS, key, None))

    async def _keep(self, item: Item) -> None:
        await self._database.for_request(self._database.journal.keep, [item])
