"""The tick as a task of the Windows Task Scheduler.

It is registered as XML: `/TR` takes only 261 characters, and no flag lets a task run on battery.
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

from schedsup.host.programs import output_of, run_program, save
from schedsup.host.tick import HostEntry, Script, Tick, scripts_folder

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
_SCRIPT = """\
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


def render(tick: Tick) -> HostEntry:
    script = _script_path(tick.scripts, tick.label)
    python = tick.argv[0]
    if python.lower().endswith("python.exe"):
        python = python[: -len(".exe")] + "w.exe"
    text = _SCRIPT.format(argv=list(tick.argv), environment=dict(tick.environment))
    task = _TASK.format(python=escape(python), script=escape(str(script)))
    return HostEntry(task, Script(script, text))


def install(tick: Tick) -> None:
    task, script = render(tick)
    assert script is not None
    save(*script)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "task.xml")).write_text(task, "utf-16")
        output_of(run_program("schtasks", "/Create", "/TN", tick.label, "/XML", str(path), "/F"))


def uninstall(label: str) -> bool:
    # Asked for by name, a missing task differs from a refusal only in a translated message.
    listing = output_of(run_program("schtasks", "/Query", "/FO", "CSV", "/NH"))
    rows = csv.reader(listing.decode(errors="replace").splitlines())
    if found := any(f"\\{label}" in row for row in rows):
        output_of(run_program("schtasks", "/Delete", "/TN", label, "/F"))
    _script_path(scripts_folder(), label).unlink(missing_ok=True)
    return found


def _script_path(folder: Path, label: str) -> Path:
    return folder / f"{label}.pyw"
