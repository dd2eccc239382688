"""Calls into Linux's libc, with fallbacks elsewhere: adopting orphans, setting variables."""

import os
import sys
from functools import cache
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36


@cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def adopt_orphans(adopt: bool) -> None:
    """Have orphaned descendants become this process's children. Only Linux can."""
    if sys.platform == "linux":
        libc().prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def has_descendants(ticket: str) -> bool:
    """Of a process that has been adopting orphans."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True
    from schedsup_actors.system.processes import ProcessSet, has_survivors

    return has_survivors(ProcessSet(ticket, os.getpid()))


if sys.platform == "linux":
    _putenv = libc().putenv
    # `os.environ` sets through setenv, which in glibc never frees a value: 80 bytes would stay in
    # memory for each run's ticket (measured over 200,000, on glibc 2.36), and with putenv none do.
    # No public call then tells `os.environ` of the new value, so its private dict is written to.
    _known = vars(os.environb)["_data"]
    _entries: dict[str, bytes] = {}

    def set_variable(name: str, value: str) -> None:
        """As `os.environ[name] = value`, for a value that changes with each run."""
        key, encoded = name.encode(), value.encode()
        _putenv(entry := b"%b=%b" % (key, encoded))
        _entries[name] = entry  # the environment points into it
        _known[key] = encoded

else:

    def set_variable(name: str, value: str) -> None:
        os.environ[name] = value
