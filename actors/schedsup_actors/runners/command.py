"""Starting one command, and reading how it ended."""

import errno
import re
import subprocess
from pathlib import Path

from schedsup_actors.jobs import Command, Place

# As in make: a path and plain words mean the same without a shell, at half the cost.
_PLAIN = re.compile(r"[\w.+-]*/[\w./+-]+( +[\w./+=:,@%-]+)* *", re.ASCII)
_SHELL_NOT_FOUND = 127


class SpawnError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def spawn(command: Command, place: Place, stdio: tuple[int, int, int]) -> subprocess.Popen[bytes]:
    """Start it as the leader of a new process group, with this process's environment."""
    words = command.command
    if isinstance(words, str):
        if command.shell == "/bin/sh" and _PLAIN.fullmatch(words):
            try:
                return _popen(tuple(words.split()), place, stdio)
            except OSError:
                pass  # a script with no #! line, say: the shell knows what to do
        words = (command.shell, "-c", words)
    try:
        return _popen(words, place, stdio)
    except OSError as error:
        raise _explain(error, words[0], place) from None


def _popen(
    argv: tuple[str, ...], place: Place, stdio: tuple[int, int, int]
) -> subprocess.Popen[bytes]:
    stdin, stdout, stderr = stdio
    return subprocess.Popen(
        argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=place.cwd, process_group=0
    )


def _explain(error: OSError, program: str, place: Place) -> SpawnError:
    if not Path(place.cwd).is_dir() or error.filename == place.cwd:
        return missing_cwd(place, error)
    codes = {errno.ENOENT: "executable_not_found", errno.EACCES: "not_executable"}
    code = codes.get(error.errno or 0, "spawn_failed")
    return SpawnError(code, f"cannot start {program}: {error.strerror}")


def missing_cwd(place: Place, error: OSError) -> SpawnError:
    return SpawnError("cwd_not_found", f"cannot enter {place.cwd}: {error.strerror}")


def error_code(command: Command, exit_code: int) -> str | None:
    if exit_code == _SHELL_NOT_FOUND and isinstance(command.command, str):
        return "executable_not_found"
    return None if exit_code == 0 else "exit" if exit_code > 0 else "signal"
