"""The connection between a standby and the owner: its messages, framing and handshake."""

import hmac
import math
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

import trio
from msgspec import msgpack

from schedsup.state.project import Project
from schedsup_actors.channels import pending
from schedsup_actors.model.records import RecordView
from schedsup_actors.model.wire import (
    AppOrders,
    Deframer,
    Finished,
    Message,
    Output,
    Started,
    frame,
)

MAX_DECLARERS = 1024  # that a new owner waits for
TOKEN_BYTES = 32
HANDSHAKE_S = 10.0


class Declaration(Message, frozen=True):
    name: str
    stamp: int  # given by the owner that first took it; the highest is the newest
    entry: bytes  # a pickled CodeEntry, which refers to none of the program's classes


class Hello(Message, frozen=True):
    """A standby's first message to each owner."""

    mark: int | None  # its "declarer" mark
    declarations: list[Declaration]


class Declare(Message, frozen=True):
    name: str
    entry: bytes


class Undeclare(Message, frozen=True):
    """Remove an entry, whoever declared it."""

    name: str


class Subscribe(Message, frozen=True):
    """Ask for `Results`."""


class Leave(Message, frozen=True):
    """The standby is stopping. No run is sent to it after the answer."""


class AppReports(Message, frozen=True):
    reports: list[Started | Output | Finished]


class Answer(Message, frozen=True):
    """To the one request that a standby has under way."""

    stamp: int = 0
    error: str | None = None
    code: str | None = None


class Forget(Message, frozen=True):
    """Declarations of this name from before `stamp` are removed."""

    name: str
    stamp: int


class Results(Message, frozen=True):
    records: list[RecordView]


Request = Declare | Undeclare | Leave
ToOwner = Hello | Request | Subscribe | AppReports
ToDeclarer = Answer | Forget | Results | AppOrders
LinkMessage = ToOwner | ToDeclarer

_decoder = msgpack.Decoder(list[LinkMessage])


def socket_path(project: Project) -> Path:
    return project.state_dir / "declarers.sock"


def token_path(project: Project) -> Path:
    """A sandbox that hides the state's files from an agent may still let it reach a socket."""
    return project.state_dir / "declarers.token"


class Link:
    def __init__(self, connected: trio.socket.SocketType) -> None:
        self._stream = trio.SocketStream(connected)
        self._outgoing, self._unsent = trio.open_memory_channel[LinkMessage](math.inf)
        keep_from_children(connected)

    @property
    def backlog(self) -> int:
        return self._outgoing.statistics().current_buffer_used

    def send(self, message: LinkMessage) -> None:
        with suppress(trio.ClosedResourceError):
            self._outgoing.send_nowait(message)

    def hang_up(self) -> None:
        """Once all that was sent has been written."""
        self._outgoing.close()

    async def run(self, token: bytes, take: Callable[[LinkMessage], None], *, owner: bool) -> None:
        """Until either side ends it. The owner decodes nothing before it has seen the token."""
        with self._stream.socket, self._outgoing, suppress(trio.BrokenResourceError):
            if not owner:
                await self._stream.send_all(token)
            elif not await self._is_shown(token):
                return
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, nursery.cancel_scope)
                deframer = Deframer(_decoder)
                with suppress(trio.BrokenResourceError):
                    async for data in self._stream:
                        for message in deframer.feed(data):
                            take(message)
                nursery.cancel_scope.cancel()

    async def _is_shown(self, token: bytes) -> bool:
        shown = b""
        with trio.move_on_after(HANDSHAKE_S):
            while (left := len(token) - len(shown)) and (
                data := await self._stream.receive_some(left)
            ):
                shown += data
        return hmac.compare_digest(shown, token)

    async def _write(self, connection: trio.CancelScope) -> None:
        with suppress(trio.BrokenResourceError):  # the reader goes on to the end of what has come
            async for message in self._unsent:
                await self._stream.send_all(frame([message, *pending(self._unsent)]))
            connection.cancel()


_sockets = WeakSet[trio.socket.SocketType | socket.socket]()


def keep_from_children(opened: trio.socket.SocketType | socket.socket) -> None:
    """Or a forked child would keep the connection open after its parent had died."""
    _sockets.add(opened)


def _close_in_child() -> None:
    for opened in _sockets:
        if opened.fileno() >= 0:
            os.close(opened.detach())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_child)
