"""Opens files that may hold a prompt, and refuses those that others could read or swap."""

import errno
import os
import stat
import sys
from pathlib import Path


def refusal(reason: str) -> PermissionError:
    return PermissionError(errno.EACCES, reason)


def open_private(path: str | Path, flags: int, *, own_groups: bool = False) -> int:
    """An opener for a regular, owner-only file. `own_groups` lets this process's groups in."""
    if Path(path).is_symlink():
        raise refusal("it is a symlink; put the file itself there")
    if sys.platform != "win32":
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK  # a link made since; a FIFO with no writer
    descriptor = os.open(path, flags)
    try:
        _check(os.fstat(descriptor), own_groups)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_foreign(status: os.stat_result) -> bool:
    return sys.platform != "win32" and status.st_uid != os.geteuid()


def is_shared(status: os.stat_result) -> bool:
    """Whether anyone but its owner has access. On Windows, mode bits do not say."""
    return sys.platform != "win32" and bool(status.st_mode & 0o077)


def _check(status: os.stat_result, own_groups: bool) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise refusal("it is not a regular file")
    if is_foreign(status):
        raise refusal("it belongs to another user; chown it")
    if is_shared(status) and not (own_groups and _only_own_group(status)):
        raise refusal("others have access to it; chmod it to 600")


def _only_own_group(status: os.stat_result) -> bool:
    return (
        sys.platform != "win32"
        and not status.st_mode & 0o007
        and status.st_gid in (os.getegid(), *os.getgroups())
    )
