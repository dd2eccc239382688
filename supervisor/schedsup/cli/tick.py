"""`schedsup tick`, `install-tick` and `uninstall-tick`: scheduling with no supervisor."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from schedsup.cli.options import (
    FILE,
    Embedding,
    given_path,
    given_project,
    json_option,
    project_options,
)
from schedsup.cli.output import print_json, say, say_wrapped
from schedsup.runtime.pid1 import fork_if_pid1

if TYPE_CHECKING:
    from schedsup.state.project import Project


@click.command()
@click.option("--now", metavar="ISO", help="Hold the clock at this instant.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--log",
    type=FILE,
    help="Append all output to this file, which is kept small.",
)
@json_option
@project_options
def tick(
    now: str | None,
    dry_run: bool,
    log: Path | None,
    as_json: bool,
) -> None:
    """Run what is due, and exit when nothing runs or waits.

    `install-tick` has the host call it each minute.
    """
    fork_if_pid1()

    from schedsup.cli.tick_log import divert_output

    project = given_project()
    if log is not None:
        if log.absolute().is_relative_to(project.state_dir):
            project.make_state_dir()  # or the log would make a folder that git does not ignore
        divert_output(log)
    project.require_config()
    held_ms = None if now is None else _held_ms(now, dry_run)
    if dry_run:
        _dry_run(project, held_ms, as_json)
    else:
        _tick(project, held_ms, as_json, log)


def _held_ms(now: str, dry_run: bool) -> int:
    from schedsup.cli.output import now_ms, viewer_zone
    from schedsup_actors.timing import format_instant, parse_instant

    held_ms = parse_instant(now, viewer_zone())
    if held_ms > now_ms() and not dry_run:
        say(
            f"Note: --now is in the future, so it moves the floor: what is decided up to"
            f" {format_instant(held_ms)} will not run again. `schedule reset NAME` undoes that.",
            err=True,
        )
    return held_ms


def _dry_run(project: "Project", held_ms: int | None, as_json: bool) -> None:
    from schedsup.cli.tick_log import NOTHING_DUE, would
    from schedsup.runtime.tick import dry_run

    records = dry_run(project, held_ms)
    if as_json:
        print_json(records)
    else:
        say("\n".join(map(would, records)) or NOTHING_DUE)


def _tick(project: "Project", held_ms: int | None, as_json: bool, log: Path | None) -> None:
    from schedsup.cli.tick_log import NOTHING_DUE, TickLog
    from schedsup.runtime.logs import LogWriter
    from schedsup.runtime.tick import tick

    with closing(LogWriter((sys.stderr if as_json else sys.stdout).fileno())) as writer:
        tick_log = TickLog(writer.msg, log, collect=as_json)
        if not tick(project, held_ms, tick_log):
            tick_log.say(f"Another schedsup owns {project.state_dir}: the work is left to it.")
        elif not tick_log.decided and not as_json:
            tick_log.say(NOTHING_DUE)
    if as_json:
        print_json(list(tick_log.records.values()))


_scheduler_option = click.option(
    "--scheduler",
    type=click.Choice(["crontab", "launchd", "schtasks"], case_sensitive=False),
    help="By default launchd on macOS, schtasks on Windows, and crontab elsewhere.",
)


@click.command("install-tick")
@click.option("--print", "only_print", is_flag=True, help="Show the entry, and change nothing.")
@_scheduler_option
@project_options
def install_tick(only_print: bool, scheduler: str | None) -> None:
    """Have the host call `tick` each minute, with no daemon.

    The entry keeps today's PATH and TZ. Install again to bring them up to date.
    """
    from schedsup import host
    from schedsup.host.tick import LOG_NAME, save_environment, tick_of
    from schedsup.runtime.connect import apply_config, config_if_shared
    from schedsup.runtime.tick import require_embedded

    project = given_project().require_config()
    if shared := config_if_shared(project):
        require_embedded(shared)
    scheduler = scheduler or host.native_scheduler()
    installer, tick = host.INSTALLERS[scheduler], tick_of(project)
    if warning := host.privacy_warning(project, scheduler):
        say_wrapped(f"Warning: {warning}", err=True)
    if only_print:
        entry = installer.render(tick)
        say(entry.text.rstrip("\n"))
        if entry.script:
            say(f"\nIt starts {entry.script.path}:\n\n{entry.script.text}", err=True)
        return
    project.make_state_dir()
    apply_config(project)
    installer.install(tick)
    save_environment(tick, scheduler)
    say_wrapped(f"Installed {tick.label}: {scheduler} now ticks {project.config_path} each minute.")
    say(f"Its log is {project.state_dir / LOG_NAME}.")


@click.command("uninstall-tick")
@_scheduler_option
@project_options
def uninstall_tick(scheduler: str | None) -> None:
    """Remove this project's entry from the host. Runs in progress go on."""
    from schedsup import host
    from schedsup.config import config_or_default
    from schedsup.host.tick import label_of, remove_environment

    embedding = click.get_current_context().find_object(Embedding)
    # The config may be gone already.
    path = embedding.config.path if embedding else config_or_default(given_path("config"))
    scheduler, label = scheduler or host.native_scheduler(), label_of(path)
    found = host.INSTALLERS[scheduler].uninstall(label)
    remove_environment(label, scheduler)
    if found:
        say(f"Removed {label} from {scheduler}.")
    else:
        say(f"No tick for {path} is installed in {scheduler}.")
