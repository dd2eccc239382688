"""Python workers that can take one another's runs, and what is known of their functions."""

import os
import sys
from collections import deque
from typing import TypeVar

from schedsup_actors.model.definitions import FEW_PYTHON_WORKERS
from schedsup_actors.model.jobs import Place, Python
from schedsup_actors.model.wire import Launch
from schedsup_actors.pools.python_worker import GroupKey, PythonWorker, can_fork
from schedsup_actors.pools.template import Template
from schedsup_actors.pools.worker_process import PoolContext
from schedsup_actors.worker.imports import package_of

# A worker that merely waits for a core looks slow too, and a new one would only add to that.
STUCK_S = 0.02
# With every worker taken for this long, what waits goes back to admission, to wait on disk.
FULL_S = 0.25
FIRST_IMPORT_S = 5.0
MAX_STARTING = 4
MAX_FORKING = 16
MAX_PRELOADED = 256  # functions
MAX_MODULES = 20_000
MAX_PACKAGES = 1000
FORK_FROM = 4  # workers: for fewer, a template would cost more than it saves

_SETTINGS = "DJANGO_SETTINGS_MODULE"  # Django imports it, but it is the jobs' own code

T = TypeVar("T")


def remember(recent: dict[str, T], key: str, value: T, most: int) -> None:
    """Set a key, and forget the oldest if there are too many."""
    recent[key] = value
    if len(recent) > most:
        del recent[next(iter(recent))]


class Group:
    """The workers, functions and waiting runs that have one `GroupKey`."""

    def __init__(self, key: GroupKey, place: Place, context: PoolContext) -> None:
        self.key = key
        self.place = place
        self.backlog: deque[Launch] = deque()
        self.preload: dict[str, Python] = {}
        self.jobs = 0
        self.workers: list[PythonWorker] = []
        self.stuck_since_s: float | None = None
        self.quick_run_s = 0.0  # when one last ended
        self.wanted = 0  # workers, for the runs that are due soon
        self.due_soon: tuple[Python, ...] = ()
        self._context = context
        self._packages = {package_of(init.target): None for init in context.setup.worker_init}
        if settings := dict(key[0]).get(_SETTINGS) or os.environ.get(_SETTINGS):
            self._packages[package_of(settings)] = None
        self.forget_code()

    def forget_code(self) -> None:
        self.may_grow_ahead = True
        self._may_fork = can_fork(self.key)
        self._modules: dict[str, None] | None = None  # third-party; None until a worker has told
        self._template: Template | None = None

    def note_function(self, runner: Python) -> None:
        """Its package is a job's own, and so stays out of the template."""
        if (package := package_of(runner.target)) in self._packages:
            return
        self._may_fork &= len(self._packages) < MAX_PACKAGES
        remember(self._packages, package, None, MAX_PACKAGES)
        if self._modules and package in self._modules and package not in sys.stdlib_module_names:
            self._template = None

    def note_imports(self, modules: list[str]) -> None:
        known = self._modules = self._modules or {}
        new = [name for name in modules if name not in known][: MAX_MODULES - len(known)]
        known.update(dict.fromkeys(new))
        if self._template is not None and self._template.is_open:
            self._load(self._template, new)

    def _load(self, template: Template, modules: list[str]) -> None:
        own = self._packages.keys() - sys.stdlib_module_names
        template.preload([m for m in modules if package_of(m) not in own], self.key[1], own)

    @property
    def forks(self) -> bool:
        """Whether its next worker is forked."""
        if self._template is not None and self._template.is_open:
            return self._may_fork and not self._template.is_late
        if self._template is not None and self._template.has_failed:
            return False
        is_large = max(len(self.workers), self.wanted - 1) >= FORK_FROM
        return self._may_fork and self._modules is not None and is_large

    def lacks_workers(self, now_s: float) -> int:
        """How many to start now, for the runs that wait."""
        active = [w for w in self.workers if w.ready.is_set() and not w.retired]
        forks = self.forks
        # A new worker does not look slow at first. With cheap ones, a lack of quick runs will do.
        all_wait = (
            forks and now_s - self.quick_run_s > STUCK_S and not any(w.is_idle for w in active)
        )
        if not all_wait and not all(worker.is_slow(now_s) for worker in active):
            self.stuck_since_s = None
            return 0
        self.stuck_since_s = self.stuck_since_s or now_s
        if active and now_s - self.stuck_since_s < STUCK_S:
            return 0
        if self._may_fork and self._modules is None:  # more would only repeat the first imports
            is_early = now_s - self.stuck_since_s < FIRST_IMPORT_S
            if len(self.workers) >= (FORK_FROM if is_early else FEW_PYTHON_WORKERS):
                return 0
        # One that is importing its modules may take any time, so it is not counted on for long.
        starting = sum(
            not w.ready.is_set()
            and not (w.preloading and now_s - w.since_s > FULL_S)
            and not (w.forked and not forks)
            for w in self.workers
        )
        at_once = min(MAX_FORKING, len(active) // 2) if all_wait else 0
        room = min(len(self.backlog), max(MAX_STARTING, at_once)) - starting
        return room if all_wait else min(room, 1)

    def template(self) -> Template | None:
        """The one to fork its next worker from, if any. May raise OSError."""
        if not self.forks:
            return None
        if self._template is None or not self._template.is_open:
            self._template = Template(self._context, dict(self.key[0]))
            self._load(self._template, list(self._modules or ()))
        return self._template
