"""Has the host's own scheduler call `tick` each minute."""

import platform
from typing import Protocol

from schedsup.host import crontab, launchd, schtasks
from schedsup.host.tick import LOG_NAME, Entry, Tick, forget, label_of, remember, tick_of

__all__ = [
    "INSTALLERS",
    "LOG_NAME",
    "Installer",
    "forget",
    "label_of",
    "native_scheduler",
    "remember",
    "tick_of",
]


class Installer(Protocol):
    def render(self, tick: Tick) -> Entry:
        """Pure."""

    def install(self, tick: Tick) -> None:
        """Add the entry, or replace the one that has its label."""

    def uninstall(self, label: str) -> bool:
        """Whether there was such an entry."""


INSTALLERS: dict[str, Installer] = {"crontab": crontab, "launchd": launchd, "schtasks": schtasks}


def native_scheduler() -> str:
    return {"Darwin": "launchd", "Windows": "schtasks"}.get(platform.system(), "crontab")
