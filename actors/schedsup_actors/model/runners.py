"""The registry of runners: for each, its name for users, and the pool of workers that runs it.

A new way to run a job is a struct in `jobs.Runner`, and a row here.
"""

from collections.abc import Callable
from typing import NamedTuple

from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import (
    Agent,
    AppPython,
    Command,
    NoRunner,
    Python,
    Runner,
    SharedPython,
    Url,
)


class PoolSpec(NamedTuple):
    worker: str  # the module in `schedsup_actors.worker` that its processes run
    pool_class: str  # in `schedsup_actors.pools`; by name, since that is a higher layer
    width: int = 1  # the most workers that share a burst, where each carries many runs
    max_runs: Callable[[Limits], int] | None = None  # once it reports that it is full


class RunnerKind(NamedTuple):
    name: str
    pool: PoolSpec | None  # None if it cannot run
    needs_protected: bool = False  # its launch says what the job must be kept from
    is_remote: bool = False  # the job is on another host, and cannot reach a local socket


_LAUNCHERS = PoolSpec("launcher", "preparing_pool:PreparingPool", width=4)
_CALLERS = PoolSpec("caller", "preparing_pool:PreparingPool", width=2)
_SHARED_WORKERS = PoolSpec("shared", "async_pool:AsyncPool")
_DECLARERS = PoolSpec("app", "app_pool:AppPool")  # it has no workers of its own
_PYTHON_WORKERS = PoolSpec(
    "python", "python_pool:PythonPool", max_runs=lambda limits: limits.max_python_workers
)

RUNNERS: dict[type[Runner], RunnerKind] = {
    Python: RunnerKind("python", _PYTHON_WORKERS),
    SharedPython: RunnerKind("python", _SHARED_WORKERS),
    AppPython: RunnerKind("python", _DECLARERS),
    Command: RunnerKind("command", _LAUNCHERS),
    Agent: RunnerKind("agent", _LAUNCHERS, needs_protected=True),
    Url: RunnerKind("url", _CALLERS, is_remote=True),
    NoRunner: RunnerKind("none", None),
}
POOLS = tuple(dict.fromkeys(kind.pool for kind in RUNNERS.values() if kind.pool))


def runner_kind(runner: Runner) -> RunnerKind:
    return RUNNERS[type(runner)]
