"""This host's users. A config may be checked on another host, so loading refuses none."""

import os
import sys


def uid_of(user: str) -> int | None:
    """Of a name or a number; None if the host has no such name."""
    if user.isascii() and user.isdigit():
        return int(user)
    if sys.platform == "win32":
        return None
    import pwd

    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def is_own(user: str) -> bool:
    return (uid := uid_of(user)) is not None and uid == os.geteuid()


def obstacle(user: str) -> str | None:
    """Why this process could not start a job as that user."""
    if sys.platform == "win32":
        return "Windows cannot switch users"
    if uid_of(user) is None:
        return f"There is no user {user} here"
    if os.geteuid() != 0 and not is_own(user):
        return f"Only root can switch to user {user}"
    return None
