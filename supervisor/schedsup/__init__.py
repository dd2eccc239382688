"""A durable scheduler for AI-agent prompts and ordinary jobs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from schedsup.background import BackgroundScheduler as BackgroundScheduler
    from schedsup.config import ConfigError as ConfigError
    from schedsup.contract.store import FileScheduleStore as FileScheduleStore
    from schedsup.errors import SchedsupError as SchedsupError
    from schedsup.runtime import SchedulerRuntime as SchedulerRuntime
    from schedsup_actors.policy.missed import catch_up as catch_up
    from schedsup_actors.runners.run import Run as Run
    from schedsup_actors.timing import At as At
    from schedsup_actors.timing import Cron as Cron
    from schedsup_actors.timing import Interval as Interval
    from schedsup_actors.timing import Manual as Manual
    from schedsup_actors.timing import Reboot as Reboot
    from schedsup_actors.timing import TimingError as TimingError
    from schedsup_actors.timing import due as due
    from schedsup_actors.timing import parse_when as parse_when

# Imported on use, so that a job which imports `Run` does not load the supervisor.
_HOMES = {
    "BackgroundScheduler": "schedsup.background",
    "ConfigError": "schedsup.config",
    "FileScheduleStore": "schedsup.contract.store",
    "SchedsupError": "schedsup.errors",
    "SchedulerRuntime": "schedsup.runtime",
    "catch_up": "schedsup_actors.policy.missed",
    "Run": "schedsup_actors.runners.run",
    **dict.fromkeys(
        ("At", "Cron", "Interval", "Manual", "Reboot", "TimingError", "due", "parse_when"),
        "schedsup_actors.timing",
    ),
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'schedsup' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
