"""Runs a command that cannot read some paths, by Linux's Landlock, which needs no privilege.

Usage: python landlock.py PATH... -- COMMAND...

Landlock only allows, so each folder above a hidden path has its other entries allowed one by one.
On a kernel without it, the command runs as it is. This file imports only the standard library.
"""

# ruff: noqa: PTH120 (pathlib is slow to import)
import ctypes
import os
import signal
import stat
import struct
import sys
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_READ_FILE, _REFER = 1 << 2, 1 << 13
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38  # with either, root reads any /proc/PID/environ


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def version() -> int:
    """Of this kernel's Landlock; 0 if it has none."""
    if sys.platform == "linux":
        with suppress(OSError):
            return _call("syscall", _CREATE_RULESET, 0, 0, _GET_VERSION)
    return 0


def _allow(ruleset: int, path: str, access: int) -> None:
    if sys.platform == "linux":
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISLNK(os.fstat(descriptor).st_mode):  # its target has a rule of its own
                rule = struct.pack("=Qi", access, descriptor)
                _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)


def hide(paths: set[str]) -> None:
    """From this process and its descendants. The paths are absolute, with no links in them."""
    above = {"/"}
    for path in paths:
        while (path := os.path.dirname(path)) not in above:
            above.add(path)
    # Unless it is allowed, Landlock refuses to move a file to another folder.
    refer = _REFER if version() >= 2 else 0
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=Q", _READ_FILE | refer), 8, 0)
    if refer:
        _allow(ruleset, "/", refer)
    for folder in above:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path not in paths and entry.path not in above:
                    with suppress(OSError):
                        _allow(ruleset, entry.path, _READ_FILE)
    for capability in (_CAP_SYS_ADMIN, _CAP_PERFMON):
        with suppress(OSError):  # only root has them to drop
            _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


if __name__ == "__main__" and sys.platform == "linux":
    split = sys.argv.index("--")
    if version():
        hide(set(sys.argv[1:split]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])
