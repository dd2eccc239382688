"""Where the owner of a state folder is to be found."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from schedsup.state.project import Project

MAX_SOCKET_PATH_BYTES = 100  # the limit is 107 on Linux and 103 on macOS


class OwnerInfo(msgspec.Struct, frozen=True):
    pid: int
    config: str | None
    token: str  # only the Unix socket accepts it, and only while this owner lives

    def __repr__(self) -> str:
        return f"OwnerInfo(pid={self.pid}, config={self.config!r})"


def owner_path(project: Project) -> Path:
    return project.state_dir / "owner.json"


def socket_path(project: Project) -> Path:
    return project.state_dir / "api.sock"


def read_owner(project: Project) -> OwnerInfo | None:
    """An owner that was killed leaves this behind: ask `is_served` first."""
    try:
        return msgspec.json.decode(owner_path(project).read_bytes(), type=OwnerInfo)
    except (OSError, msgspec.DecodeError):
        return None


def is_served(project: Project) -> bool:
    try:
        connect(project).close()
    except BlockingIOError:
        return True
    except OSError:
        return False
    return True


def connect(project: Project) -> socket.socket:
    return connect_to(socket_path(project))


def connect_to(path: Path) -> socket.socket:
    """Never blocks: raises BlockingIOError while the owner's backlog is full."""
    if sys.platform == "win32":
        raise ConnectionRefusedError(0, "there is no local socket on Windows")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with short_name(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def short_name(path: Path) -> Iterator[str]:
    """A name for `path` that fits in a socket address."""
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES:
        yield str(path)
    elif sys.platform == "linux":  # where a container may have no writable /tmp
        folder = os.open(path.parent, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(dir="/tmp") as private:
            (link := Path(private, "state")).symlink_to(path.parent)
            yield str(link / path.name)
