"""What the host has left for more processes: memory and descriptors."""

import sys
from contextlib import suppress
from pathlib import Path

SPARE_SHARE = 0.2


def descriptor_limit() -> int:
    if sys.platform == "win32":
        return 512  # the most that select() takes there
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 20 if soft == resource.RLIM_INFINITY else soft


def is_short_of_memory() -> bool:
    """Whether under a fifth is left, of the host's or of a cgroup's (v2). Only Linux tells."""
    with suppress(OSError, KeyError):
        host = _numbers(Path("/proc/meminfo"))
        if host["MemAvailable:"] < host["MemTotal:"] * SPARE_SHARE:
            return True
        own = Path(Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip())
        return any(_is_nearly_full("/sys/fs/cgroup" / group) for group in (own, *own.parents))
    return False


def _is_nearly_full(cgroup: Path) -> bool:
    with suppress(OSError, KeyError, ValueError):  # it has no limit
        limit = int((cgroup / "memory.max").read_text())
        stat = _numbers(cgroup / "memory.stat")
        cached = stat["active_file"] + stat["inactive_file"]
        return int((cgroup / "memory.current").read_text()) - cached > limit * (1 - SPARE_SHARE)
    return False


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
