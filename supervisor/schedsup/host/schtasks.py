"""The tick as a task of the Windows Task Scheduler.

It is registered as XML: `/TR` takes only 261 characters, and no flag lets a task run on battery.
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

from schedsup.host.system import ask, require, save
from schedsup.host.tick import Entry, Launcher, Tick, launchers_folder

_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>
    <TimeTrigger>
      <Repetition><Interval>PT1M</Interval></Repetition>
      <StartBoundary>2020-01-01T00:00:00Z</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Settings>
    <MultipleInstancesPolicy>Parallel</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions>
    <Exec>
      <Command>"{python}"</Command>
      <Arguments>-I "{script}"</Arguments>
    </Exec>
  </Actions>
</Task>
"""
# A task cannot set variables, expands %NAME% in its arguments, and shows a console's window.
_LAUNCHER = """\
import os
import subprocess

raise SystemExit(subprocess.call(
    {argv!a},
    env=os.environ | {environment!a},
    stdin=subprocess.DEVNULL,
    stdout=subprocess.DEVNULL,
    stderr=subprocess.DEVNULL,
    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
))
"""


def render(tick: Tick) -> Entry:
    script = _script(tick.launchers, tick.label)
    python = tick.argv[0]
    if python.lower().endswith("python.exe"):
        python = python[: -len(".exe")] + "w.exe"
    launcher = _LAUNCHER.format(argv=list(tick.argv), environment=dict(tick.environment))
    task = _TASK.format(python=escape(python), script=escape(str(script)))
    return Entry(task, Launcher(script, launcher))


def install(tick: Tick) -> None:
    task, launcher = render(tick)
    assert launcher is not None
    save(*launcher)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "task.xml")).write_text(task, "utf-16")
        require(ask("schtasks", "/Create", "/TN", tick.label, "/XML", str(path), "/F"))


def uninstall(label: str) -> bool:
    # Asked for by name, a missing task differs from a refusal only in a translated message.
    listing = require(ask("schtasks", "/Query", "/FO", "CSV", "/NH")).decode(errors="replace")
    if found := any(f"\\{label}" in row for row in csv.reader(listing.splitlines())):
        require(ask("schtasks", "/Delete", "/TN", label, "/F"))
    _script(launchers_folder(), label).unlink(missing_ok=True)
    return found


def _script(folder: Path, label: str) -> Path:
    return folder / f"{label}.pyw"
