"""Calls into Linux's libc, with fallbacks elsewhere: adopting orphans."""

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
