"""The tick as a launch agent."""

import os
import plistlib
import time
from pathlib import Path

from schedsup.host.programs import HostError, output_of, run_program, save
from schedsup.host.tick import HostEntry, Tick

_BOOTSTRAP_PAUSES_S = (0.25, 0.5, 1, 2, 4)


def render(tick: Tick) -> HostEntry:
    agent = {
        "Label": tick.label,
        # launchd skips a job that is still running, and kills it on unloading. So the job is only
        # a shell that starts the tick and leaves.
        "ProgramArguments": ["/bin/sh", "-c", '"$@" &', "schedsup", *tick.argv],
        "AbandonProcessGroup": True,
        "EnvironmentVariables": dict(tick.environment),
        # Each minute on the minute, and on waking; StartInterval would count from the loading.
        "StartCalendarInterval": {},
    }
    try:
        return HostEntry(plistlib.dumps(agent).decode())
    except ValueError:
        raise HostError("launchd cannot hold a path with a control character in it") from None


def install(tick: Tick) -> None:
    path = _path(tick.label)
    save(path, render(tick).text)
    _unload(tick.label)
    output_of(run_program("launchctl", "enable", f"{_domain()}/{tick.label}"))
    bootstrap = ("launchctl", "bootstrap", _domain(), str(path))
    # `bootout` returns before the old agent is gone, and until then `bootstrap` fails.
    for pause_s in _BOOTSTRAP_PAUSES_S:
        if run_program(*bootstrap).returncode == 0:
            return
        time.sleep(pause_s)
    output_of(run_program(*bootstrap))


def uninstall(label: str) -> bool:
    path = _path(label)
    found = _unload(label) or path.exists()
    path.unlink(missing_ok=True)
    return found


def _unload(label: str) -> bool:
    service = f"{_domain()}/{label}"
    if loaded := run_program("launchctl", "print", service).returncode == 0:
        output_of(run_program("launchctl", "bootout", service))
    return loaded


def _domain() -> str:
    return f"gui/{os.getuid()}"


def _path(label: str) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
