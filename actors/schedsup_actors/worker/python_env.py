"""Starting a Python worker under its session's `env`, as the interpreter reads some of it once."""

import os
import sys
import time
from contextlib import suppress
from functools import lru_cache

from msgspec import json

from schedsup_actors.model.jobs import Pairs, Place
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.users import account_of

_DEFERRED = "SCHEDSUP_WORKER_ENV"


@lru_cache(maxsize=4096)
def start_variables(place: Place) -> Pairs:
    """What to add to a worker's environment."""
    variables = dict(place.env)
    if folders := _python_path(place):
        own = os.environ.get("PYTHONPATH")  # schedsup itself may be found through it
        variables["PYTHONPATH"] = os.pathsep.join([*folders, own] if own else folders)
    if variables and place.user is not None:
        # It starts as root, and PYTHONPATH or LD_PRELOAD may name files that the user can write.
        return ((_DEFERRED, json.encode([place.user, variables]).decode()),)
    return tuple(variables.items())


def restart_as_user() -> None:
    """Switch user, then start again with the variables that were deferred until then.

    Returns if there are none, or if the user cannot run this Python.
    """
    if (deferred := os.environ.pop(_DEFERRED, None)) is None:
        return
    user, variables = json.decode(deferred, type=tuple[str, dict[str, str]])
    with suppress(SpawnError):  # each run says so
        if account := account_of(user):
            if not account.can_run_python(json.__file__):
                return
            os.dup2(1, 2)  # the null device: the supervisor's stderr is not for another user
            os.chdir("/")
            account.become()
            os.environ.update(account.variables)
        os.execve(sys.executable, sys.orig_argv, os.environ | variables)


def apply_env(place: Place) -> None:
    """Also does what a running interpreter still can, for a worker that could not restart."""
    os.environ.update(place.env)
    sys.path[:0] = [folder for folder in _python_path(place) if folder not in sys.path]
    if sys.platform != "win32":
        time.tzset()


def _python_path(place: Place) -> list[str]:
    """A relative folder counts from the job's `cwd`, which is not where a worker starts."""
    listed = dict(place.env).get("PYTHONPATH")
    folders = listed.split(os.pathsep) if listed else []
    return [os.path.normpath(os.path.join(place.cwd, each)) for each in folders]  # noqa: PTH118
