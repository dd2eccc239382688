"""Reads a Django project's settings and each app's `jobs.py`, in this process or in a new one."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import django
from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from schedsup.django.declarations import Declaration, declared
from schedsup.entries.problems import ConfigError, Problem
from schedsup.library.background import job_name

TIMEOUT_S = 120

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _answer; _answer()"


class Findings(NamedTuple):
    settings: dict[str, Any]  # SCHEDSUP
    time_zone: str | None
    jobs: list[dict[str, object]]
    files: list[Path]  # the source of both


def own_settings() -> dict[str, Any]:
    found = getattr(settings, "SCHEDSUP", {})
    if not isinstance(found, Mapping):
        raise ConfigError([Problem(entry="settings.SCHEDSUP", message="must be a dict")])
    return dict(found)


def discover() -> Findings:
    """Raises ConfigError, with the traceback of each `jobs.py` that fails."""
    modules, problems = [import_module(settings.SETTINGS_MODULE)], []
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "jobs"):
            before = len(declared)
            try:
                modules.append(import_module(f"{app.name}.jobs"))
            except Exception as error:
                del declared[before:]  # another try would declare them again
                problems.append(_import_problem(f"{app.name}.jobs", error))
    if problems:
        raise ConfigError(problems)
    files = [Path(module.__file__) for module in modules if module.__file__]
    return Findings(own_settings(), settings.TIME_ZONE, list(map(_entry, declared)), files)


def _entry(declaration: Declaration) -> dict[str, object]:
    """It holds the function's name, as the process that reads it may have older code."""
    function, when, name, keys = declaration
    target = f"{function.__module__}:{function.__qualname__}"
    return {**keys, "name": name or job_name(function), "when": when, "python": target}


def discover_from_disk() -> Findings:
    """In a new process, since this one would go on seeing the modules that it has imported."""
    argv = [sys.executable, "-c", _CHILD, *sys.path]
    try:
        child = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else f"it took over {TIMEOUT_S} s"
        raise _unreadable(reason) from None
    if child.returncode or not child.stdout:
        raise _unreadable(child.stderr.decode(errors="replace").strip() or "it exited")
    try:
        answer: Findings | ConfigError = pickle.loads(child.stdout)
    except Exception as error:  # an argument's class is newer than this process
        raise _unreadable(f"{error}; restart the scheduler") from None
    if isinstance(answer, ConfigError):
        raise answer
    return answer


def _answer() -> None:
    with os.fdopen(os.dup(1), "wb") as parent:
        os.dup2(2, 1)  # the project may print
        django.setup()
        try:
            pickle.dump(discover(), parent)
        except ConfigError as error:
            pickle.dump(error, parent)


def _import_problem(module: str, error: Exception) -> Problem:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack[1:] if "importlib" not in frame.filename]
    return Problem(entry=module, message=f"cannot be imported\n{''.join(report.format()).rstrip()}")


def _unreadable(reason: str | None) -> ConfigError:
    return ConfigError([Problem(message=f"the Django project cannot be loaded: {reason}")])
