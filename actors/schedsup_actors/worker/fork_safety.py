"""Importing modules into a template, without any that would leave its forks something to share.

Each import is first tried in a fork, since one that starts a thread cannot be taken back.
"""

import gc
import importlib
import mmap
import os
import random
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from schedsup_actors.worker.imports import is_library

assert sys.platform == "linux"

MAX_IMPORT_S = 10
MAX_TRIALS = 64
# Modules with a global generator that a fork does not reseed, and whose `seed()` does.
_GLOBAL_GENERATORS = ("numpy.random", "torch")


class UnsafeToFork(Exception):
    """An import has left something in the template that it did not leave in its trial."""


def _shareable() -> object:
    """Threads, descriptors, shared memory and child processes."""
    return (
        len(os.listdir("/proc/self/task")),  # noqa: PTH208
        sorted(os.listdir("/proc/self/fd")),  # noqa: PTH208
        Path("/proc/self/maps").read_bytes().count(b" rw-s "),
        _children(),
    )


def _children() -> bytes:
    with suppress(FileNotFoundError):  # not every kernel lists them
        return Path("/proc/thread-self/children").read_bytes()
    return b""


def _has_new_numpy_generator() -> bool:
    """Nothing tells whether one was given a seed, so it can be neither kept nor reseeded."""
    if (module := sys.modules.get("numpy.random")) is None:
        return False
    reseeded = module.mtrand._rand._bit_generator
    new = gc.get_objects()  # older ones are frozen
    return any(issubclass(type(o), module.BitGenerator) and o is not reseeded for o in new)


class Preloader:
    """Loads what is safe to fork with, and gives each fork random states of its own."""

    def __init__(self) -> None:
        self._refused: tuple[str, ...] = ()  # each with a dot, to match its submodules too
        self._unseeded: dict[int, random.Random] = {}
        self._seed = seed = random.Random.seed

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._unseeded.pop(id(generator), None)
            if a is None:
                self._unseeded[id(generator)] = generator
            seed(generator, a, version)

        random.Random.seed = note_seed  # type: ignore[method-assign,assignment]
        gc.freeze()  # also keeps a fork's collector from copying every page

    def after_fork(self) -> None:
        random.Random.seed = self._seed  # type: ignore[method-assign]
        for generator in self._unseeded.values():
            generator.seed()
        for name in _GLOBAL_GENERATORS:
            if name in sys.modules:
                sys.modules[name].seed()

    def load(self, names: list[str], job_packages: Collection[str]) -> None:
        for _ in range(MAX_TRIALS):
            names = [name for name in names if self._is_wanted(name)]
            if not names or (safe := self._trial(names, job_packages)) is None:
                return
            if not all(_import_safely(name, job_packages) for name in names[:safe]):
                raise UnsafeToFork
            self._refused += tuple(f"{name}." for name in names[safe : safe + 1])

    def _is_wanted(self, name: str) -> bool:
        return name not in sys.modules and not f"{name}.".startswith(self._refused)

    def _trial(self, names: list[str], job_packages: Collection[str]) -> int | None:
        """How many of them, from the first, are safe. None at the limit on processes."""
        with mmap.mmap(-1, len(names)) as progress:  # shared with the fork
            try:
                pid = os.fork()
            except OSError:
                return None
            if pid == 0:
                try:
                    os.setsid()
                    for name in names:
                        signal.alarm(MAX_IMPORT_S)
                        if not _import_safely(name, job_packages):
                            break
                        progress.write(b".")
                finally:
                    os._exit(0)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)  # whatever an import has started
            os.waitpid(pid, 0)
            return progress[:].count(b".")


def _import_safely(name: str, job_packages: Collection[str]) -> bool:
    if name in sys.modules:
        return True
    before, loaded = _shareable(), set(sys.modules)
    try:
        importlib.import_module(name)
    except BaseException:  # it may need what the job's module does first, as Django's models do
        return False
    is_safe = (
        _shareable() == before
        and all(is_library(new, job_packages) for new in sys.modules.keys() - loaded)
        and not _has_new_numpy_generator()
    )
    gc.freeze()
    return is_safe
