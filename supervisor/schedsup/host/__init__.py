"""Has the host's own scheduler call `tick` each minute."""

import platform
import sys
from pathlib import Path
from typing import Protocol

from schedsup.host import crontab, launchd, macos, schtasks
from schedsup.host.tick import LOG_NAME, Entry, Tick, forget, label_of, remember, tick_of
from schedsup.state.project import Project

__all__ = [
    "INSTALLERS",
    "LOG_NAME",
    "Installer",
    "forget",
    "label_of",
    "native_scheduler",
    "privacy_warning",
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


def privacy_warning(project: Project, scheduler: str) -> str | None:
    if scheduler != "launchd" and platform.system() != "Darwin":
        return None
    assert project.config_path is not None
    # macOS asks about the program that launchd started, not about its children.
    program = "/bin/sh" if scheduler == "launchd" else "/usr/sbin/cron"
    paths = (project.config_path, project.state_dir, Path(sys.prefix))
    return macos.privacy_warning(paths, program)
