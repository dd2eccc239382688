"""Looks up this host's programs and users, as a job would find them.

A config may be checked on another host, so loading refuses none that is missing.
"""

import os
import shutil
import sys
from functools import cache

from schedsup_actors.model.jobs import Place
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.users import UNKNOWN_USER, account_of


class Programs:
    """Looks for each one once, however many entries name it."""

    def __init__(self) -> None:
        self._search_path = cache(_search_path)
        self._which = cache(shutil.which)

    def exists(self, program: str, place: Place) -> bool:
        if is_path(program):
            return self._which(os.path.join(place.cwd, program)) is not None  # noqa: PTH118
        return self._which(program, path=self._search_path(place)) is not None


def is_path(program: str) -> bool:
    return "/" in program or os.sep in program


def _search_path(place: Place) -> str:
    """The job's PATH, in which a relative folder starts at the job's own."""
    folders = os.get_exec_path({"PATH": os.environ.get("PATH", os.defpath), **dict(place.env)})
    return os.pathsep.join(os.path.join(place.cwd, folder) for folder in folders)  # noqa: PTH118


def user_obstacle(user: str) -> SpawnError | None:
    """Why this process could not start a job as that user."""
    try:
        account_of(user)
    except SpawnError as error:
        return error
    except UnicodeError:  # a name that the locale cannot spell
        return SpawnError(UNKNOWN_USER, f"there is no user {user} here")
    return None


def user_exists(user: str) -> bool:
    error = user_obstacle(user)
    return error is None or (error.code != UNKNOWN_USER and sys.platform != "win32")


def is_own_user(user: str) -> bool:
    try:
        return account_of(user) is None
    except (SpawnError, UnicodeError):
        return False
