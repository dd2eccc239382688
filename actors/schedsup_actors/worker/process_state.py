"""Undoing what a run changes in the process that it shares with later runs.

To read all of that state would cost more than a short run does. So each function that sets a part
of it is wrapped, and saves the old value when it is first called in a run. What is set while a
module is being imported is not saved: that module will not be imported again.
"""

import locale
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Hashable
from functools import partial, wraps
from types import FrameType, ModuleType

Undo = Callable[[], object]
# Given a setter and the arguments of a call to it: which of its values is set, and how to undo it.
Save = Callable[..., tuple[Hashable, Undo]]

_IRREVERSIBLE = (
    *("setuid", "seteuid", "setreuid", "setresuid", "setgid", "setegid", "setregid", "setresgid"),
    *("setgroups", "initgroups", "chroot", "unshare", "setns"),
)


class Changes:
    """The changes that the current run has made to the process, with how to undo each.

    Making one wraps the setters, so it must come before any job's module is imported.
    """

    def __init__(self) -> None:
        self.undos: dict[Hashable, Undo] = {}
        for module, name, save in _setters():
            if (setter := getattr(module, name, None)) is not None:
                wrapper = self._wrap(setter, save)
                wrapper.__module__ = module.__name__  # where pickle is to look for it
                setattr(module, name, wrapper)

    def _wrap(self, setter: Callable[..., object], save: Save) -> Callable[..., object]:
        @wraps(setter)
        def wrapper(*args: object, **kwargs: object) -> object:
            if _is_importing():
                return setter(*args, **kwargs)
            try:
                key, undo = save(setter, *args, **kwargs)
            except Exception:  # bad arguments, for which the setter has the right error
                return setter(*args, **kwargs)
            result = setter(*args, **kwargs)
            self.undos.setdefault((save, key), undo)
            return result

        return wrapper

    def undo(self) -> bool:
        """False if something cannot be put back."""
        is_clean = True
        for undo in reversed(list(self.undos.values())):
            try:
                undo()
            except (OSError, ValueError, TypeError):
                is_clean = False
        return is_clean


def _is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    return frame is not None


def _setters() -> list[tuple[ModuleType, str, Save]]:
    """Not every platform has each of them."""
    setters: list[tuple[ModuleType, str, Save]] = [
        (os, "putenv", _variable),  # `os.environ` calls these three, the last since Python 3.15
        (os, "unsetenv", _variable),
        (os, "_clearenv", _every_variable),
        (os, "umask", _umask),
        (os, "dup2", _stdin),
        (os, "set_blocking", _blocking),
        (signal, "signal", _handler),
        (locale, "setlocale", _locale),
        (socket, "setdefaulttimeout", _read_by(socket.getdefaulttimeout)),
        (sys, "setrecursionlimit", _read_by(sys.getrecursionlimit)),
        *((os, name, _irreversible) for name in _IRREVERSIBLE),
    ]
    if sys.platform != "win32":
        import resource

        setters += [
            (os, "nice", _priority),
            (os, "setpriority", _priority),
            (signal, "pthread_sigmask", _mask),
            (signal, "alarm", lambda setter, _: _timer(setter, signal.ITIMER_REAL)),
            (signal, "setitimer", _timer),
            (resource, "setrlimit", _limit),
            (resource, "prlimit", lambda setter, _, which, *rest: _limit(setter, which)),
        ]
    if sys.platform == "linux":
        setters.append((os, "sched_setaffinity", _read_by(os.sched_getaffinity, 0)))
    return setters


def _read_by(getter: Callable[..., object], *of: object) -> Save:
    return lambda setter, *_: (None, partial(setter, *of, getter(*of)))


def _irreversible(*_: object) -> tuple[None, Undo]:
    def fail() -> None:
        raise PermissionError

    return None, fail


def _variable(_: object, key: str | bytes, *__: object) -> tuple[str, Undo]:
    name = os.fsdecode(key)
    value = os.environ.get(name)

    def undo() -> None:
        os.environ[name] = value or ""
        if value is None:
            del os.environ[name]
        if name == "TZ" and sys.platform != "win32":
            time.tzset()

    return name, undo


def _every_variable(setter: object) -> tuple[None, Undo]:
    undos = [_variable(setter, name)[1] for name in os.environ]
    return None, lambda: [undo() for undo in undos]


def _umask(umask: Callable[[int], int], new: int) -> tuple[None, Undo]:
    return None, partial(umask, umask(new))  # it cannot be read without being set


def _stdin(_: object, fd: int, fd2: int, *__: object, **___: object) -> tuple[bool, Undo]:
    """It may have read ahead in another file. The worker replaces one that is closed."""
    return fd2 == 0, sys.stdin.close if fd2 == 0 else lambda: None


def _blocking(setter: Callable[..., object], fd: int, _: bool) -> tuple[int, Undo]:
    """The mode belongs to the pipe, so it outlasts the descriptor."""
    return (fd, partial(setter, fd, True)) if fd in (1, 2) else (0, lambda: None)


def _handler(setter: Callable[..., object], signalnum: int, handler: object) -> tuple[int, Undo]:
    return signalnum, partial(setter, signalnum, signal.getsignal(signalnum))


def _locale(setter: Callable[..., object], *_: object, **__: object) -> tuple[None, Undo]:
    return None, partial(setter, locale.LC_ALL, setter(locale.LC_ALL))


if sys.platform != "win32":

    def _priority(*_: object, **__: object) -> tuple[None, Undo]:
        return None, partial(os.setpriority, os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, 0))

    def _mask(setter: Callable[..., object], *_: object, **__: object) -> tuple[None, Undo]:
        return None, partial(setter, signal.SIG_SETMASK, setter(signal.SIG_BLOCK, ()))

    def _timer(_: object, which: int, *__: object) -> tuple[int, Undo]:
        return which, partial(signal.setitimer, which, *signal.getitimer(which))

    def _limit(_: object, which: int, *__: object) -> tuple[int, Undo]:
        import resource

        return which, partial(resource.setrlimit, which, resource.getrlimit(which))
