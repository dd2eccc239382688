"""The tick as one line of the user's crontab."""

import os
import re
import shlex
from pathlib import Path

from schedsup.config.editing import lock_folder
from schedsup.host.programs import HostError, output_of, run_program, save
from schedsup.host.tick import HostEntry, Script, Tick, scripts_folder
from schedsup_actors.system.files import make_private_folder

MAX_LINE_BYTES = 990  # Vixie cron and its heirs cut off or refuse a command of 1,000

_NO_CRONTAB = re.compile(rb"no crontab for|can't open '[^'/]+': No such file")  # or BusyBox's
_UNWRITABLE = re.compile(r"[\\\x00-\x1f]")  # crons disagree on what a backslash means


def render(tick: Tick) -> HostEntry:
    if line := _line(tick):
        return HostEntry(line)
    script = _script_path(tick.scripts, tick.label)
    if line := _line(tick._replace(argv=("/bin/sh", str(script)), environment={})):
        return HostEntry(line, Script(script, _command(tick) + "\n"))
    raise HostError(f"a crontab cannot hold the path {script}")


def install(tick: Tick) -> None:
    _put(tick.label, render(tick))


def uninstall(label: str) -> bool:
    return _put(label, HostEntry(""))


def _put(label: str, entry: HostEntry) -> bool:
    """Put the entry where the label's line is, or else last. Returns whether there was one."""
    make_private_folder(folder := scripts_folder())
    with lock_folder(folder):  # other projects share the table
        before = _read_table()
        ours = re.compile(rb"(?m)^.* # %b[ \t\r]*$\n?" % label.encode())
        head, *rest = ours.split(before)
        if entry.text and head and not head.endswith(b"\n"):
            head += b"\n"
        after = b"".join([head, os.fsencode(entry.text), *rest])
        if entry.script:
            save(*entry.script)
        if after != before:
            output_of(run_program("crontab", "-", stdin=after))
        if not entry.script:
            _script_path(folder, label).unlink(missing_ok=True)
    return bool(rest)


def _read_table() -> bytes:
    result = run_program("crontab", "-l")
    if result.returncode == 1 and not result.stdout and _NO_CRONTAB.search(result.stderr):
        return b""
    return output_of(result)


def _script_path(folder: Path, label: str) -> Path:
    return folder / f"{label}.sh"


def _line(tick: Tick) -> str | None:
    """None if cron would not hand it to the shell whole."""
    line = f"* * * * * {_command(tick)} # {tick.label}\n"
    words = "".join((*tick.argv, *tick.environment.values()))
    fits = len(os.fsencode(line)) <= MAX_LINE_BYTES and not _UNWRITABLE.search(words)
    return line if fits else None


def _command(tick: Tick) -> str:
    variables = [f"{name}={_quote(value)}" for name, value in tick.environment.items()]
    return " ".join([*variables, *map(_quote, tick.argv)])


def _quote(word: str) -> str:
    r"""Cron ends the command at a bare %. Outside quotes, \% is right even if cron keeps the \."""
    return r"\%".join(map(shlex.quote, word.split("%")))
