"""Installers that have the host's own scheduler call `schedsup tick` each minute."""

import platform
import sys
from pathlib import Path
from typing import Protocol

from schedsup.host import crontab, launchd, schtasks
from schedsup.host.tick import HostEntry, Tick
from schedsup.state.project import Project

# Folders in the home that macOS guards.
_CLOSED = ("Desktop", "Documents", "Downloads", "Library/CloudStorage", "Library/Mobile Documents")


class Installer(Protocol):
    """What the module of each scheduler provides."""

    def render(self, tick: Tick) -> HostEntry:
        """The entry that `install` would add. It changes nothing."""

    def install(self, tick: Tick) -> None:
        """Add the entry, or replace the one that has its label."""

    def uninstall(self, label: str) -> bool:
        """Whether there was such an entry."""


INSTALLERS: dict[str, Installer] = {"crontab": crontab, "launchd": launchd, "schtasks": schtasks}


def native_scheduler() -> str:
    return {"Darwin": "launchd", "Windows": "schtasks"}.get(platform.system(), "crontab")


def privacy_warning(project: Project, scheduler: str) -> str | None:
    """If the tick needs a folder that macOS closes to background programs by default."""
    if scheduler != "launchd" and platform.system() != "Darwin":
        return None
    assert project.config_path is not None
    # macOS asks about the program that launchd started, not about its children.
    program = "/bin/sh" if scheduler == "launchd" else "/usr/sbin/cron"
    folders = [*(Path.home().resolve() / name for name in _CLOSED), Path("/Volumes")]
    for path in (project.config_path, project.state_dir, Path(sys.prefix)):
        for folder in folders:
            # macOS ignores case in file names.
            if Path(str(path.resolve()).casefold()).is_relative_to(str(folder).casefold()):
                return (
                    f"macOS may not let the tick read {path}, as it is in {folder}. Move it, or"
                    f" give {program} Full Disk Access in System Settings > Privacy & Security."
                )
    return None
