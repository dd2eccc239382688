"""This host's users. A config may be checked on another host, so loading refuses none."""

import sys

from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.users import UNKNOWN_USER, account_of


def obstacle(user: str) -> SpawnError | None:
    """Why this process could not start a job as that user."""
    try:
        account_of(user)
    except SpawnError as error:
        return error
    except UnicodeError:  # a name that the locale cannot spell
        return SpawnError(UNKNOWN_USER, f"there is no user {user} here")
    return None


def exists(user: str) -> bool:
    error = obstacle(user)
    return error is None or (error.code != UNKNOWN_USER and sys.platform != "win32")


def is_own(user: str) -> bool:
    try:
        return account_of(user) is None
    except (SpawnError, UnicodeError):
        return False
