"""The API actor. It holds the sockets, and loads the HTTP stack only when there is a use for it."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec
import trio

from schedsup.api.address import OwnerInfo, owner_path, short_name, socket_path
from schedsup.api.tokens import bearer, new_token, write_secret
from schedsup.errors import SchedsupError
from schedsup.project import Project
from schedsup.service import Service
from schedsup_actors.log import Log
from schedsup_actors.supervision import RestartIntensity, describe_crash, first_error

if TYPE_CHECKING:
    from schedsup.api.server import Server
    from schedsup.config import Server as ServerSettings

BACKLOG = 1024

Doors = dict[trio.SocketListener, list[str]]  # each listener, and the bearers that it accepts


class Api:
    def __init__(
        self,
        project: Project,
        server_settings: "ServerSettings",
        service: Service,
        log: Log,
        listen: tuple[str, int] | None,
    ) -> None:
        self.address: str | None = None
        self._project = project
        self._settings = server_settings
        self._service = service
        self._log = log
        self._listen = listen
        self._server: Server | None = None

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        with ExitStack() as held:
            doors = self._open(held)
            if self._listen:
                await self._load()
            task_status.started()
            async with trio.open_nursery() as connections:
                try:
                    await self._supervise(doors, connections)
                finally:
                    held.close()  # so that newcomers are refused, not left waiting
                    if self._server:
                        await self._server.drain()

    def _open(self, held: ExitStack) -> Doors:
        doors: Doors = {}
        try:
            token = bearer(self._project, self._settings.token_file)
            if self._listen:
                tcp = held.enter_context(_bind_tcp(*self._listen))
                self.address = _host_and_port(*tcp.getsockname()[:2])
                doors[_listener(tcp, held)] = [token]
            local_token = held.enter_context(_announced(self._project))
            if sys.platform != "win32":
                unix = held.enter_context(_bound_unix(self._project))
                doors[_listener(unix, held)] = [token, local_token]
        except OSError as error:
            raise self._project.unusable(error) from None
        return doors

    async def _load(self) -> "Server":
        def on_a_thread() -> "Server":
            from schedsup.api.server import Server

            return Server(self._service, self._log)

        if self._server is None:
            self._server = await trio.to_thread.run_sync(on_a_thread, abandon_on_cancel=True)
        return self._server

    async def _supervise(self, doors: Doors, connections: trio.Nursery) -> None:
        intensity = RestartIntensity(restarts=5, period_s=60)
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    for listener, tokens in doors.items():
                        nursery.start_soon(self._serve, listener, tokens, connections)
                    await trio.sleep_forever()
            except Exception as error:
                if not intensity.allows_another():
                    raise
                crash = describe_crash(first_error(error))
                self._log.error("actor.restarted", actor="api", error=crash)

    async def _serve(
        self, listener: trio.SocketListener, tokens: list[str], connections: trio.Nursery
    ) -> None:
        if self._server is None:
            await trio.lowlevel.wait_readable(listener.socket)
        await (await self._load()).accept(listener, tokens, connections)


def _listener(bound: socket.socket, held: ExitStack) -> trio.SocketListener:
    bound.listen(BACKLOG)
    return trio.SocketListener(held.enter_context(trio.socket.from_stdlib_socket(bound)))


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind_tcp(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter for a host that IDNA cannot encode
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SchedsupError(
            f"cannot listen on {_host_and_port(host, port)}: {reason}", code="listen_failed"
        ) from None


@contextmanager
def _bound_unix(project: Project) -> Iterator[socket.socket]:
    path = socket_path(project)
    path.unlink(missing_ok=True)  # we own the state, so it is a dead owner's
    with socket.socket(socket.AF_UNIX) as bound:
        with short_name(path) as name:
            bound.bind(name)
        try:
            path.chmod(0o600)  # nobody can connect until it listens
            yield bound
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def _announced(project: Project) -> Iterator[str]:
    config = str(project.config_path) if project.config_path else None
    owner = OwnerInfo(os.getpid(), config, new_token())
    write_secret(owner_path(project), msgspec.json.encode(owner), durable=False)
    try:
        yield owner.token
    finally:
        with suppress(OSError):
            owner_path(project).unlink()
