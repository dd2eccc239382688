"""The socket for runs under another `user`, who cannot reach the one in the state folder.

Anybody on this host may connect, and it takes nothing but the tokens of live runs.
"""

import socket
import sys
from contextlib import ExitStack

import trio

from schedsup.state.project import Project
from schedsup.web.address import socket_path


class RunSocket:
    """It is opened for the first run that needs it."""

    def __init__(self) -> None:
        self._held = ExitStack()
        self._opened = trio.Event()
        self._folder = ""
        self._listener: trio.SocketListener | None = None

    def open(self) -> str:
        """Its folder, which stands in for the state folder in a run's environment."""
        if sys.platform == "win32":
            raise OSError("there is no local socket on Windows")
        if self._listener is None:
            from schedsup_actors.system.public_folder import public_folder

            with ExitStack() as held:
                folder = held.enter_context(public_folder())
                bound = held.enter_context(socket.socket(socket.AF_UNIX))
                path = socket_path(Project(None, folder))
                bound.bind(str(path))
                bound.listen()
                path.chmod(0o666)
                self._listener = trio.SocketListener(trio.socket.from_stdlib_socket(bound))
                self._folder, self._held = str(folder), held.pop_all()
            self._opened.set()
        return self._folder

    async def listener(self) -> trio.SocketListener:
        await self._opened.wait()
        assert self._listener is not None
        return self._listener

    def close(self) -> None:
        self._held.close()
