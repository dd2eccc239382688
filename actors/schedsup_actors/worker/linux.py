"""Calls into Linux's libc, with fallbacks elsewhere: adopting orphans."""

import os
import sys
from functools import cache
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def fix_malloc_thresholds() -> None:
    """glibc's own start too low and rise too high.

    At first it maps and unmaps the 256 KiB of each of asyncio's reads. And once it has freed a
    block as large as a config's text, it keeps any smaller one.
    """
    if sys.platform == "linux" and (mallopt := getattr(libc(), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 2048 * 1024)


def share_one_heap() -> None:
    """Have glibc keep one heap for all threads, so that each can use what another has freed."""
    if sys.platform == "linux" and (mallopt := getattr(libc(), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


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
