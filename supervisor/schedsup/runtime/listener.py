"""The API actor. It holds the sockets, and loads the HTTP stack only when there is a use for it."""

import errno
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import trio

from schedsup.api.run_socket import RunSocket
from schedsup.dashboard.site import Credential, Site, find_credential
from schedsup.service.backend import ExpiringStore
from schedsup.service.core import Service
from schedsup.state.project import Project
from schedsup.web.address import OwnerInfo, owner_path, short_name, socket_path
from schedsup.web.tokens import bearer, new_token
from schedsup_actors.log import Log
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.supervision import RestartIntensity, describe_crash, first_error
from schedsup_actors.system.files import write_atomically
from schedsup_actors.system.threads import in_thread

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from schedsup.config import Server as ServerSettings
    from schedsup.web.server import Server

BACKLOG = 1024
OWNERS_HEAD_START_S = 0.5  # started together, a standby must not get to the port first
HANDOVER_S = 2.0

Listeners = dict[trio.SocketListener, list[str]]  # each listener, and the bearers that it accepts


class PortTaken(SchedsupError):
    pass


class Api:
    def __init__(
        self,
        project: Project,
        server_settings: "ServerSettings",
        service: Service,
        log: Log,
        listen: tuple[str, int] | None,
        logins: ExpiringStore | None = None,
    ) -> None:
        self.run_socket = RunSocket()
        self._project = project
        self._settings = server_settings
        self._service = service
        self._log = log
        self._listen = listen
        self._logins = logins
        self._server: Server | None = None
        self._instance_id = secrets.token_hex(16)
        self._site: Site | None = None
        self._credential: Credential | None = None
        self._tcp = ExitStack()
        self._tcp_listeners: Listeners = {}
        self._tcp_tokens: list[str] = []
        self._listening = trio.Event()
        self._accepting_tcp = trio.CancelScope()

    def log_fields(self) -> dict[str, str]:
        fields = {"listen": host_and_port(self._site.ip, self._site.port)} if self._site else {}
        if self._site and self._credential:
            fields |= self._site.log_fields(self._credential)
        return fields

    async def run_tcp(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Apart from `run`, so that health checks are answered before the state is served."""
        async with trio.open_nursery() as connections:
            task_status.started()
            try:
                await self._listening.wait()
                with self._accepting_tcp:
                    await self._supervise(self._tcp_listeners, connections)
                await trio.sleep_forever()
            finally:
                await self._close()

    async def listen_if_free(self) -> None:
        """For a standby, whose port the owner has if they share a host."""
        if self._listen and self._listen[1]:
            await trio.sleep(OWNERS_HEAD_START_S)
        with suppress(PortTaken):
            await self.listen()

    async def take_over_port(self) -> None:
        """A killed owner may lose its lock a moment before its port."""
        deadline_s = trio.current_time() + HANDOVER_S
        while trio.current_time() < deadline_s:
            with suppress(PortTaken):
                return await self.listen()
            await trio.sleep(0.05)
        return await self.listen()

    async def listen(self) -> None:
        if self._listen and self._site is None:
            self._site, listener = open_site(self._listen, self._settings, self._tcp)
            self._tcp_listeners[listener] = self._tcp_tokens
            await self._load()
            self._listening.set()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Serve the state: on the socket, and on TCP if that is open."""
        with ExitStack() as held:
            listeners = self._open(held)
            task_status.started()
            async with trio.open_nursery() as connections:
                try:
                    await self._supervise(listeners, connections, self.run_socket)
                finally:
                    held.close()
                    await self._close()

    async def _close(self) -> None:
        self._accepting_tcp.cancel()
        self._tcp.close()  # so that newcomers are refused, not left waiting
        if self._server:
            await self._server.drain()

    def _open(self, held: ExitStack) -> Listeners:
        listeners: Listeners = {}
        try:
            token = bearer(self._project, self._settings.token_file)
            if self._site:
                file = self._settings.dashboard_token_file
                self._credential = find_credential(self._project.state_dir, file, token)
            local_token = held.enter_context(_announced(self._project))
            if sys.platform != "win32":
                unix = held.enter_context(bound_unix(socket_path(self._project)))
                listeners[_listening(unix, held)] = [token, local_token]
        except OSError as error:
            raise self._project.unusable(error) from None
        self._tcp_tokens.append(token)
        return listeners

    async def _load(self) -> "Server":
        def on_a_thread() -> "Server":
            from schedsup.web.server import Server

            import_module("schedsup.api.app")
            if self._listen:
                import_module("schedsup.dashboard.app")
            return Server(self._log)

        if self._server is None:
            self._server = await in_thread(on_a_thread, abandon_on_cancel=True)
        return self._server

    async def _supervise(
        self, listeners: Listeners, connections: trio.Nursery, run_socket: RunSocket | None = None
    ) -> None:
        intensity = RestartIntensity(restarts=5, period_s=60)
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    for listener, tokens in listeners.items():
                        nursery.start_soon(self._serve, listener, tokens, connections)
                    if run_socket is not None:
                        await self._serve(await run_socket.listener(), None, connections)
                    await trio.sleep_forever()
            except Exception as error:
                if not intensity.allows_another():
                    raise
                crash = describe_crash(first_error(error))
                self._log.error("actor.restarted", actor="api", error=crash)

    async def _serve(
        self, listener: trio.SocketListener, tokens: list[str] | None, connections: trio.Nursery
    ) -> None:
        if self._server is None:
            await trio.lowlevel.wait_readable(listener.socket)
        server = await self._load()
        await server.accept(listener, self._app(listener, tokens), connections)

    def _app(self, listener: trio.SocketListener, tokens: list[str] | None) -> "ASGIApp":
        """With None for `tokens`, it serves runs alone."""
        from schedsup.api.app import BearerApi, RunApi, SocketApi

        service, instance_id, log = self._service, self._instance_id, self._log
        if tokens is None:
            return RunApi(service, (), instance_id, log)
        if listener not in self._tcp_listeners:
            token, owner_token = tokens
            return SocketApi(service, token, owner_token, instance_id, log)
        api = BearerApi(service, tokens, instance_id, log)
        if self._site is None:
            return api
        from schedsup.dashboard.app import Dashboard

        return Dashboard(
            service, self._site, lambda: self._credential, instance_id, log, logins=self._logins
        ).beside(api)


def _listening(bound: socket.socket, held: ExitStack) -> trio.SocketListener:
    bound.listen(BACKLOG)
    return trio.SocketListener(held.enter_context(trio.socket.from_stdlib_socket(bound)))


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def open_site(
    listen: tuple[str, int], settings: "ServerSettings", held: ExitStack
) -> tuple[Site, trio.SocketListener]:
    """Listen on TCP, until `held` is closed."""
    host, port = listen
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        tcp = held.enter_context(socket.create_server(listen, family=family))
    except (OSError, TypeError) as error:  # the latter for a host that IDNA cannot encode
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        raise (PortTaken if is_taken else SchedsupError)(
            f"cannot listen on {host_and_port(host, port)}: {reason}", code="listen_failed"
        ) from None
    ip, port = tcp.getsockname()[:2]
    site = Site(host, ip, port, settings.public_origin, settings.dashboard_shows_output)
    return site, _listening(tcp, held)


@contextmanager
def bound_unix(path: Path) -> Iterator[socket.socket]:
    path.unlink(missing_ok=True)  # we own the state, so it is a dead owner's
    with socket.socket(socket.AF_UNIX) as bound:
        with short_name(path) as name:
            bound.bind(name)
        made = path.stat()
        try:
            path.chmod(0o600)  # nobody can connect until it listens
            yield bound
        finally:
            with suppress(OSError):
                # If the folder was deleted meanwhile, the path may be another supervisor's.
                found = path.stat()
                if os.path.samestat(found, made) and found.st_mtime_ns == made.st_mtime_ns:
                    path.unlink()


@contextmanager
def _announced(project: Project) -> Iterator[str]:
    config = str(project.config_path) if project.config_path else None
    owner = OwnerInfo(os.getpid(), config, new_token())
    path, content = owner_path(project), msgspec.json.encode(owner)
    project.note_config()
    write_atomically(path, content, durable=False)
    try:
        yield owner.token
    finally:
        with suppress(OSError):
            if path.read_bytes().strip() == content:  # and not another supervisor's
                path.unlink()
