"""Error codes for a command that could not start, or that ended badly."""

import errno
from pathlib import Path

from schedsup_actors.model.jobs import Command, Place

_SHELL_NOT_FOUND = 127


class SpawnError(Exception):
    """A run could not start. `code` becomes its record's error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def spawn_error(error: OSError, command: Command, place: Place) -> SpawnError:
    if not Path(place.cwd).is_dir() or error.filename == place.cwd:
        return missing_cwd(place, error)
    program = command.shell if isinstance(command.command, str) else command.command[0]
    codes = {errno.ENOENT: "executable_not_found", errno.EACCES: "not_executable"}
    code = codes.get(error.errno or 0, "spawn_failed")
    return SpawnError(code, f"cannot start {program}: {error.strerror}")


def missing_cwd(place: Place, error: OSError) -> SpawnError:
    return SpawnError("cwd_not_found", f"cannot enter {place.cwd}: {error.strerror}")


def error_code(command: Command, exit_code: int) -> str | None:
    if exit_code == _SHELL_NOT_FOUND and isinstance(command.command, str):
        return "executable_not_found"
    return None if exit_code == 0 else "exit" if exit_code > 0 else "signal"
