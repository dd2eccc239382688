"""This process as a declarer: directly while it owns the state, and over a link until then."""

import logging
import math
import pickle
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

import trio
from msgspec import DecodeError
from msgspec.structs import replace

from schedsup.config.code import CodeEntry
from schedsup.runtime.declarers import link as wire
from schedsup.runtime.declarers.app_runs import AppRuns
from schedsup.runtime.declarers.link import Link
from schedsup.runtime.declarers.registry import Declared, Declarer, Registry
from schedsup.state.project import Project
from schedsup.web.address import connect_to
from schedsup_actors.channels import Reply
from schedsup_actors.model.errors import RequestError, Unavailable, one_error
from schedsup_actors.model.records import RecordView
from schedsup_actors.model.wire import AppOrders

RETRY_S = 0.02
MAX_WAIT_S = 60.0  # for an owner that is starting or leaving
LEAVE_S = 5.0


class OwnDeclarer:
    def __init__(self, project: Project, registry: Registry) -> None:
        self.app = AppRuns(lambda: registry.marks)
        self.callbacks: list[Callable[[RecordView], object]] = []
        self._project = project
        self._registry = registry
        self._self = Declarer(self._take_own)
        self._is_standby = False
        self._link: Link | None = None
        self._answer: Reply[wire.Answer | None] | None = None
        self._turn = trio.Lock()  # one request at a time
        self._declaring: str | None = None
        registry.declarers.append(self._self)

    async def declare(self, name: str, entry: CodeEntry) -> None:
        call, entry, calls = entry.call, replace(entry, call=None), self.app.calls
        async with self._turn:
            before = calls.get(name)
            if call is not None:  # first, since its run may come ahead of the answer
                calls[name] = call
            try:
                self._declaring = name
                with trio.CancelScope(shield=True):  # or the owner and this process could differ
                    await self._declare(name, entry)
            except Exception:
                calls.pop(name, None)
                calls.update({name: before} if before else {})
                raise
            finally:
                self._declaring = None

    async def _declare(self, name: str, entry: CodeEntry) -> None:
        if self._is_standby and (answer := await self._ask(wire.Declare(name, _pickle(entry)))):
            # At once, so that the next owner is told of it however soon that comes.
            declared = self._self.entries[name] = Declared(answer.stamp, entry)
            await self._registry.restore(self._self, {name: declared})
        else:
            await self._registry.declare(self._self, name, entry)

    async def undeclare(self, name: str) -> None:
        async with self._turn:
            with trio.CancelScope(shield=True):
                if await self._ask(wire.Undeclare(name)) is None:
                    await self._registry.undeclare(name)

    def subscribe(self, callback: Callable[[RecordView], object]) -> None:
        self.callbacks.append(callback)
        if self._link is not None:
            self._link.send(wire.Subscribe())

    def publish(self, records: list[RecordView]) -> None:
        for record in records:
            for callback in self.callbacks:
                try:
                    callback(record)
                except Exception:
                    logging.getLogger("schedsup").exception("an on_result callback raised")

    def _take_own(self, message: wire.ToDeclarer) -> None:
        if isinstance(message, AppOrders) and self._registry.pool is not None:
            self.app.carry_out(message, self._registry.pool.take)
        elif isinstance(message, wire.Forget):
            self._drop_call(message.name)

    def _drop_call(self, name: str) -> None:
        if name not in self._self.entries and name != self._declaring:
            self.app.calls.pop(name, None)

    async def _ask(self, request: wire.Request) -> wire.Answer | None:
        """Of each owner in turn, until one answers. None if this process is not standing by."""
        with trio.move_on_after(MAX_WAIT_S):
            while self._is_standby:
                if answer := await self._ask_once(request):
                    if answer.error is not None:
                        raise RequestError(answer.error, code=answer.code)
                    return answer
                await trio.sleep(RETRY_S)
            return None
        raise Unavailable(f"the process that owns {self._project.state_dir} does not answer")

    async def _ask_once(self, request: wire.Request) -> wire.Answer | None:
        if (link := self._link) is None:
            return None
        self._answer = reply = Reply[wire.Answer | None]()
        link.send(request)
        try:
            return await reply.wait()
        except trio.Cancelled:
            link.hang_up()  # or its answer would be taken for that of the next request
            raise

    @asynccontextmanager
    async def standing_by(self, is_stopping: Callable[[], bool]) -> AsyncIterator[None]:
        """Keep a link to each owner. If the block ends for a stop, the runs here are drained."""
        if sys.platform == "win32":
            yield
            return
        try:
            marks = self._registry.marks
        except OSError as error:
            raise self._project.unusable(error) from None
        mark = next(n for n in count() if marks.try_set("declarer", n))
        self._is_standby = True
        try:
            with one_error():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._stay_linked, mark, is_stopping)
                    yield
                    if is_stopping():
                        await self._leave()
                    nursery.cancel_scope.cancel()
        finally:
            self._is_standby = False
            marks.clear("declarer", mark)

    async def _leave(self) -> None:
        with trio.move_on_after(LEAVE_S):
            async with self._turn:
                await self._ask_once(wire.Leave())
        await self.app.drain()
        with trio.move_on_after(LEAVE_S):
            while self._link is not None:
                self._link.hang_up()
                await trio.sleep(RETRY_S)

    async def _stay_linked(self, mark: int, is_stopping: Callable[[], bool]) -> None:
        while not is_stopping():
            try:
                token = wire.token_path(self._project).read_bytes()
                connected = connect_to(wire.socket_path(self._project))
            except OSError:
                await trio.sleep(RETRY_S)
                continue
            try:
                await self._follow(Link(trio.socket.from_stdlib_socket(connected)), token, mark)
            except* DecodeError:
                logging.getLogger("schedsup").error("the owner runs another version of schedsup")
                await trio.sleep(LEAVE_S)
            await trio.sleep(RETRY_S)

    async def _follow(self, link: Link, token: bytes, mark: int) -> None:
        removals, inbox = trio.open_memory_channel[wire.Forget](math.inf)

        def take(message: wire.LinkMessage) -> None:
            match message:
                case AppOrders():
                    self.app.carry_out(message, lambda r: link.send(wire.AppReports(r)))
                case wire.Answer() if self._answer is not None:
                    answer, self._answer = self._answer, None
                    answer.give(message)
                case wire.Forget():
                    removals.send_nowait(message)
                case wire.Results(records):
                    self.publish(records)

        async def forget() -> None:
            with trio.CancelScope(shield=True), suppress(Unavailable):
                async for removal in inbox:
                    await self._registry.forget(self._self, removal)
                    self._drop_call(removal.name)

        if self.callbacks:
            link.send(wire.Subscribe())
        entries = self._self.entries.items()
        link.send(
            wire.Hello(mark, [wire.Declaration(n, d.stamp, _pickle(d.entry)) for n, d in entries])
        )
        self._link = link
        async with trio.open_nursery() as nursery:
            nursery.start_soon(forget)
            try:
                await link.run(token, take, owner=False)
            finally:
                removals.close()
                self._link, answer, self._answer = None, self._answer, None
                if answer is not None:
                    answer.give(None)


def _pickle(entry: CodeEntry) -> bytes:
    return pickle.dumps(entry, protocol=5)
