"""A durable scheduler for AI-agent prompts and ordinary jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from schedsup.config import ConfigError as ConfigError
    from schedsup.entries.keys import EntryKeys as EntryKeys
    from schedsup.library.background import BackgroundScheduler as BackgroundScheduler
    from schedsup.library.client import Client as Client
    from schedsup.library.file_store import FileScheduleStore as FileScheduleStore
    from schedsup.library.runtime import SchedulerRuntime as SchedulerRuntime
    from schedsup_actors.model.errors import SchedsupError as SchedsupError
    from schedsup_actors.model.run import Run as Run
    from schedsup_actors.policy.planning import catch_up as catch_up
    from schedsup_actors.timing import At as At
    from schedsup_actors.timing import Cron as Cron
    from schedsup_actors.timing import Interval as Interval
    from schedsup_actors.timing import Manual as Manual
    from schedsup_actors.timing import Reboot as Reboot
    from schedsup_actors.timing import TimingError as TimingError
    from schedsup_actors.timing import due as due
    from schedsup_actors.timing import parse_when as parse_when

    __version__: str

# Imported on use, so that a job which imports `Run` does not load the supervisor.
_HOMES = {
    "BackgroundScheduler": "schedsup.library.background",
    "Client": "schedsup.library.client",
    "ConfigError": "schedsup.config",
    "EntryKeys": "schedsup.entries.keys",
    "FileScheduleStore": "schedsup.library.file_store",
    "SchedsupError": "schedsup_actors.model.errors",
    "SchedulerRuntime": "schedsup.library.runtime",
    "catch_up": "schedsup_actors.policy.planning",
    "Run": "schedsup_actors.model.run",
    **dict.fromkeys(
        ("At", "Cron", "Interval", "Manual", "Reboot", "TimingError", "due", "parse_when"),
        "schedsup_actors.timing",
    ),
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("schedsup")
    if name not in _HOMES:
        raise AttributeError(f"module 'schedsup' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
