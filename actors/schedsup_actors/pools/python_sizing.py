"""How many Python workers to have: for runs that are due soon, and within the host's means."""

import os
from collections.abc import Collection

from schedsup_actors.model.definitions import FEW_PYTHON_WORKERS
from schedsup_actors.system.resources import descriptor_limit, is_short_of_memory

CORES = os.cpu_count() or 1
DESCRIPTORS_PER_WORKER = 4
SPARE_DESCRIPTORS = 192

_OR_SHARE = 'give async jobs that mostly wait run_in = "shared", or spread the runs with jitter'


def wanted_workers(are_slow: Collection[bool | None], more: bool, most: int) -> int:
    """For runs that are due together: a worker for each that waits, and none for quick ones.

    A function that has never run (None) is taken to wait, unless there are more runs than the pool
    could hold, or `more` than were listed: so large a burst is likely of short runs.
    """
    slow = sum(each is True for each in are_slow)
    unknown = sum(each is None for each in are_slow)
    return min(most, slow if more or slow + unknown > most else slow + unknown)


def shortage(workers: int) -> str | None:
    """What keeps the host from having one more, with the remedies. A few are always allowed."""
    if workers < FEW_PYTHON_WORKERS:
        return None
    if (workers + 1) * DESCRIPTORS_PER_WORKER + SPARE_DESCRIPTORS > descriptor_limit():
        return _waiting("the limit on open files allows no more", "Raise it (ulimit -n)")
    if is_short_of_memory():
        return _waiting("memory is too short for more", "Add memory")
    return None


def pool_is_full(most: int) -> str:
    return _waiting(f"all {most} are busy", "Raise [limits] max_python_workers")


def _waiting(reason: str, remedy: str) -> str:
    return f"runs wait for a Python worker, as {reason}. {remedy}, {_OR_SHARE}"
