"""Starting a program through glibc's `posix_spawn`, with its arguments encoded ahead of time.

`subprocess.Popen` does all of its work at the start. `os.posix_spawn` cannot set the folder, and
holds the interpreter lock, so an exec that blocks would stop every thread.
"""

import ctypes
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from schedsup_actors.worker.linux import libc

# From glibc 2.34 on.
IS_AVAILABLE = sys.platform == "linux" and hasattr(
    libc(), "posix_spawn_file_actions_addclosefrom_np"
)
_POSIX_SPAWN_SETPGROUP, _POSIX_SPAWN_SETSIGDEF = 0x02, 0x04
_Opaque = ctypes.c_uint64 * 64  # room for any of the structures, the largest of which has 336 bytes


@dataclass(slots=True)
class Child:
    """As much of a `Popen` as a launcher needs."""

    pid: int
    returncode: int | None = None


class Program:
    """What to start, where, and with which variables. Raises ValueError for what C cannot take."""

    def __init__(self, argv: Iterable[str], cwd: str, variables: Mapping[str, str | None]) -> None:
        self._name, *arguments = map(_encode, argv)
        self._argv = _array([self._name, *arguments])
        self._cwd = _encode(cwd)
        self._path = variables["PATH"] if "PATH" in variables else os.environ.get("PATH")
        self._own_entries = _array(list(_entries(variables).values()))  # `_envp` points into them
        self._envp = _inherited(tuple(variables)) + bytes(self._own_entries)

    def start(self, stdio: tuple[int, int, int]) -> Child | None:
        """As the leader of a new process group. None if it fails: then nothing has run."""
        path = self._name if b"/" in self._name else self._search_path()
        if path is None or (actions := _file_actions(stdio, self._cwd)).failed:
            return None
        pid = ctypes.c_int()
        failed = libc().posix_spawn(
            ctypes.byref(pid), path, actions.structure, _attributes(), self._argv, self._envp
        )
        return None if failed else Child(pid.value)

    def _search_path(self) -> bytes | None:
        """`posix_spawnp` would search this process's PATH, and not the program's."""
        if self._path is None:
            return None
        for folder in os.fsencode(self._path).split(b":"):
            path = os.path.join(folder, self._name)  # noqa: PTH118
            if os.access(os.path.join(self._cwd, path), os.X_OK):  # noqa: PTH118
                return path
        return None


class _FileActions:
    """What a child does before its exec: it takes its streams and folder, and closes all else."""

    def __init__(self, stdio: tuple[int, int, int], cwd: bytes) -> None:
        self.structure = actions = _Opaque()
        self._destroy = libc().posix_spawn_file_actions_destroy
        errors = (
            libc().posix_spawn_file_actions_init(actions),
            *(libc().posix_spawn_file_actions_adddup2(actions, stdio[n], n) for n in range(3)),
            libc().posix_spawn_file_actions_addclosefrom_np(actions, 3),
            libc().posix_spawn_file_actions_addchdir_np(actions, cwd),
        )
        self.failed = any(errors)

    def __del__(self) -> None:
        self._destroy(self.structure)


# They hold only numbers and a name, and the same descriptors come round again and again.
_file_actions = lru_cache(maxsize=256)(_FileActions)


@cache
def _attributes() -> Any:
    attributes = _Opaque()
    libc().posix_spawnattr_init(attributes)
    libc().posix_spawnattr_setflags(attributes, _POSIX_SPAWN_SETPGROUP | _POSIX_SPAWN_SETSIGDEF)
    # Python ignores SIGPIPE. To reset every signal also saves the child from asking about each.
    libc().posix_spawnattr_setsigdefault(attributes, b"\xff" * ctypes.sizeof(_Opaque))
    return attributes


@cache
def _launchers_entries() -> dict[str, bytes]:
    """A launcher never changes its own environment."""
    return _entries(os.environ)


@lru_cache(maxsize=256)
def _inherited(but: tuple[str, ...]) -> bytes:
    """Pointers to the launcher's entries, less those of these names."""
    entries = [entry for name, entry in _launchers_entries().items() if name not in but]
    return bytes((ctypes.c_char_p * len(entries))(*entries))


def _entries(variables: Mapping[str, str | None]) -> dict[str, bytes]:
    if "=" in "".join(variables):
        raise ValueError("illegal environment variable name")
    pairs = variables.items()
    return {name: _encode(f"{name}={value}") for name, value in pairs if value is not None}


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise ValueError("embedded null byte")
    return os.fsencode(text)


def _array(strings: list[bytes]) -> Any:
    """It ends with a null pointer, and keeps the strings alive."""
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)
