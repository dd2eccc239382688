"""The owner's side of the connections from standbys."""

import math
import pickle
import secrets
import sys
from contextlib import ExitStack, suppress
from functools import partial

import trio
from msgspec import DecodeError

from schedsup.config.code import CodeEntry, recompile
from schedsup.runtime.declarers import link as wire
from schedsup.runtime.declarers.link import Link
from schedsup.runtime.declarers.registry import Declared, Declarer, Registry
from schedsup.runtime.listener import BACKLOG, bound_unix
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.model.records import RecordView
from schedsup_actors.system.files import write_atomically

GATHER_S = 2.0  # the longest that a new owner waits for the standbys' declarations
POLL_S = 0.01
MAX_BACKLOG = 100_000  # messages that a standby has not read; past this it gets no results


class DeclarerServer:
    def __init__(self, project: Project, catalog: Catalog, registry: Registry, log: Log) -> None:
        self._project = project
        self._catalog = catalog
        self._registry = registry
        self._log = log
        self._token = secrets.token_bytes(wire.TOKEN_BYTES)
        self._heard: set[int | None] = set()  # the marks of those that have said Hello
        self._subscribers: set[Link] = set()

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscribers)

    def publish(self, records: list[RecordView]) -> None:
        for link in self._subscribers:
            if link.backlog < MAX_BACKLOG:
                link.send(wire.Results(records))

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Started once the standbys have declared again, so that no older declaration fires."""
        if sys.platform == "win32":
            task_status.started()
            return
        with ExitStack() as held:
            try:
                write_atomically(wire.token_path(self._project), self._token, durable=False)
                bound = held.enter_context(bound_unix(wire.socket_path(self._project)))
                bound.listen(BACKLOG)
                is_set = partial(self._registry.marks.is_set, "declarer")
            except OSError as error:
                raise self._project.unusable(error) from None
            listener = held.enter_context(trio.socket.from_stdlib_socket(bound))
            wire.keep_from_children(listener)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._accept, listener, nursery)
                awaited = set(filter(is_set, range(wire.MAX_DECLARERS)))
                with trio.move_on_after(GATHER_S):
                    while any(map(is_set, awaited - self._heard)):
                        await trio.sleep(POLL_S)
                task_status.started()

    async def _accept(self, listener: trio.socket.SocketType, nursery: trio.Nursery) -> None:
        while True:
            try:
                connected, _ = await listener.accept()
            except OSError:  # out of descriptors: the standby waits in the backlog
                await trio.sleep(0.1)
            else:
                nursery.start_soon(self._serve, Link(connected))

    async def _serve(self, link: Link) -> None:
        registry, declarer = self._registry, Declarer(link.send)
        requests, inbox = trio.open_memory_channel[wire.LinkMessage](math.inf)

        def take(message: wire.LinkMessage) -> None:
            if isinstance(message, wire.Subscribe):
                self._subscribers.add(link)
            elif not isinstance(message, wire.AppReports):
                requests.send_nowait(message)
            elif registry.pool is not None:
                registry.pool.take(message.reports)

        registry.declarers.append(declarer)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._answer_all, declarer, inbox)
            with requests:
                try:
                    await link.run(self._token, take, owner=True)
                except* DecodeError:
                    self._log.error("declarer.refused", error="it runs another version of schedsup")
        self._subscribers.discard(link)
        declarer.is_leaving = True
        async with trio.open_nursery() as nursery:
            if registry.pool is not None:
                nursery.start_soon(registry.pool.lose, declarer, registry.is_running)
                await trio.sleep(POLL_S)  # so that a lost run still finds its schedule, for a retry
            await registry.withdraw(declarer)
            registry.declarers.remove(declarer)
        if registry.pool is not None:  # what it was sent meanwhile
            await registry.pool.lose(declarer, registry.is_running)

    async def _answer_all(
        self, declarer: Declarer, inbox: trio.MemoryReceiveChannel[wire.LinkMessage]
    ) -> None:
        async for message in inbox:
            if isinstance(message, wire.Hello):
                await self._greet(declarer, message)
                continue
            try:
                declarer.send(wire.Answer(await self._answer(declarer, message)))
            except SchedsupError as error:
                declarer.send(wire.Answer(error=str(error), code=error.code))

    async def _greet(self, declarer: Declarer, hello: wire.Hello) -> None:
        entries = {}
        for each in hello.declarations:
            try:
                self._catalog.check_name_is_free(each.name, "code")
                entries[each.name] = Declared(each.stamp, _unpickle(each.entry))
            except RequestError as error:
                self._log.error("declarer.refused", schedule=each.name, error=str(error))
        with suppress(SchedsupError):
            await self._registry.restore(declarer, entries)
        self._heard.add(hello.mark)

    async def _answer(self, declarer: Declarer, request: wire.LinkMessage) -> int:
        match request:
            case wire.Declare(name, pickled):
                entry = recompile(_unpickle(pickled), self._catalog.config)
                if entry.fault is not None:
                    message = f"under the config of the state's owner: {entry.fault}"
                    raise RequestError(message, code="config_mismatch")
                return await self._registry.declare(declarer, name, entry)
            case wire.Undeclare(name):
                await self._registry.undeclare(name)
            case wire.Leave():
                await self._registry.withdraw(declarer)
                await trio.sleep(POLL_S)  # for launches that are between admission and the pool
                declarer.entries.clear()
        return 0


def _unpickle(pickled: bytes) -> CodeEntry:
    """Only the state's own user has the token, and that user may declare any command."""
    try:
        entry: CodeEntry = pickle.loads(pickled)
    except Exception as error:  # whatever a class of another version raises
        message = f"the state's owner cannot read the entry ({type(error).__name__})"
        raise RequestError(f"{message}: run one version of schedsup", code="version") from None
    return entry
