"""`schedsup tick`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import print_json, say
from schedsup.runtime.pid1 import fork_if_pid1

if TYPE_CHECKING:
    from schedsup.state.project import Project


@click.command()
@click.option("--now", metavar="ISO", help="Hold the clock at this instant.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--log",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Append all output to this file, which is kept small.",
)
@json_option
@project_options
def tick(
    config: Path | None,
    state_dir: Path | None,
    now: str | None,
    dry_run: bool,
    log: Path | None,
    as_json: bool,
) -> None:
    """Run what is due, and exit when nothing runs or waits.

    `install-tick` has the host call it each minute.
    """
    fork_if_pid1()

    from schedsup.cli.narration import divert_output
    from schedsup.state.project import Project

    project = Project.locate(config, state_dir)
    if log is not None:
        if log.absolute().is_relative_to(project.state_dir):
            project.make_state_dir()  # or the log would make a folder that git does not ignore
        divert_output(log)
    project.require_config()
    held_ms = None if now is None else _held_ms(now, dry_run)
    if dry_run:
        _rehearse(project, held_ms, as_json)
    else:
        _perform(project, held_ms, as_json, log)


def _held_ms(now: str, dry_run: bool) -> int:
    from schedsup.cli.times import now_ms, viewer_zone
    from schedsup_actors.timing import format_instant, parse_instant

    held_ms = parse_instant(now, viewer_zone())
    if held_ms > now_ms() and not dry_run:
        say(
            f"Note: --now is in the future, so it moves the floor: what is decided up to"
            f" {format_instant(held_ms)} will not run again. `schedule reset NAME` undoes that.",
            err=True,
        )
    return held_ms


def _rehearse(project: "Project", held_ms: int | None, as_json: bool) -> None:
    from schedsup.cli.narration import NOTHING_DUE, would
    from schedsup.runtime.tick import dry_run

    records = dry_run(project, held_ms)
    if as_json:
        print_json(records)
    else:
        say("\n".join(map(would, records)) or NOTHING_DUE)


def _perform(project: "Project", held_ms: int | None, as_json: bool, log: Path | None) -> None:
    from schedsup.cli.narration import NOTHING_DUE, Narrator
    from schedsup.runtime.logs import LogWriter
    from schedsup.runtime.tick import tick

    with closing(LogWriter((sys.stderr if as_json else sys.stdout).fileno())) as writer:
        narrator = Narrator(writer.msg, log, collect=as_json)
        if not tick(project, held_ms, narrator):
            narrator.say(f"Another schedsup owns {project.state_dir}: the work is left to it.")
        elif not narrator.decided and not as_json:
            narrator.say(NOTHING_DUE)
    if as_json:
        print_json(list(narrator.records.values()))
