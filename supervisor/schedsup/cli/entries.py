"""`schedsup schedule add` and `remove`: entries of the TOML config."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from schedsup.cli.options import Callback, complete_names, json_option, project_options, read_prompt
from schedsup.cli.output import print_json, say
from schedsup.cli.times import now_ms
from schedsup_actors.model.errors import RequestError

if TYPE_CHECKING:
    from schedsup.state.project import Project


def _when(text: str) -> str:
    from schedsup_actors.timing import resolve_relative

    return resolve_relative(text, now_ms() // 1000 * 1000)


def _prompt(text: str) -> str:
    return read_prompt(sys.stdin.buffer) if text == "-" else text


def _path(text: str) -> Path | str:
    """From where the user stands. `~` is left for the config to expand."""
    return text if text.startswith("~") or not text.strip() else Path(text).absolute()


def _count(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else text


def _json(text: str) -> object:
    import msgspec

    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise click.BadParameter("it is not JSON") from None


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


def _amount(text: str) -> float | str:
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) else text


def _scope(texts: tuple[str, ...]) -> dict[str, int | str]:
    from schedsup.entries.problems import Invalid
    from schedsup.entries.scopes import assignments

    try:
        found = assignments(texts)
    except Invalid as fault:
        raise click.BadParameter(f"it {fault.message}: {fault.fix}") from None
    return {key: _count(text) if key == "calls" else text for key, text in found.items()}


class Flag(NamedTuple):
    metavar: str
    help: str
    read: Callable[[Any], object] = str
    repeats: bool = False


# By entry key, in the order in which they are written. The config's readers judge the values.
FLAGS = {
    "when": Flag("WHEN", 'As in "30 9 * * mon-fri", "every 15m" or "in 8m".', _when),
    "timezone": Flag("ZONE", "An IANA zone; by default the host's."),
    "session": Flag("NAME", "A session of the config to run in."),
    "prompt": Flag("TEXT", "The prompt. - reads it from stdin, out of sight of `ps`.", _prompt),
    "prompt_file": Flag("FILE", "A file that holds the prompt.", _path),
    "agent": Flag("CLI", "The agent that gets the prompt: claude, codex or pi."),
    "command": Flag("LINE", "A shell command. A prompt arrives on its stdin."),
    "python": Flag("MODULE:FUNCTION", "A function to call."),
    "args": Flag("JSON", "The function's arguments, as a list.", _json),
    "kwargs": Flag("JSON", "Its keyword arguments, as an object.", _json),
    "url": Flag("URL", "An address to POST to."),
    "headers": Flag("NAME=VALUE", "A header for --url. May be repeated.", _pairs, repeats=True),
    "cwd": Flag("FOLDER", "Where it runs; by default the config's folder.", _path),
    "env": Flag("NAME=VALUE", "A variable. May be repeated.", _pairs, repeats=True),
    "env_file": Flag("FILE", "A file of variables.", _path),
    "user": Flag("USER", "Who it runs as, if schedsup runs as root."),
    "mode": Flag("MODE", "read-only, ask, auto or yolo."),
    "scope": Flag(
        "KEY=VALUE", "Limit tools, paths, hosts, calls or until. May be repeated.", _scope, True
    ),
    "allowlist": Flag("TOOLS", "The only tools that it may use, with commas."),
    "approve": Flag("RULES", 'What claude may do without asking, as in "Bash(npm *)".'),
    "enforces": Flag("KEYS", "The scope keys that a command, function or URL honours."),
    "context": Flag("continue|fresh", "Whether an agent goes on with its conversation."),
    "model": Flag("NAME", "The model to ask for."),
    "thinking": Flag("LEVEL", "From off to max."),
    "overlap": Flag("POLICY", "If its session is busy: skip, reject or queue-one."),
    "catch_up": Flag("POLICY", "For missed runs: skip, once, all or a number.", _count),
    "catch_up_within": Flag("DURATION", "Drop missed runs that are older."),
    "first_run": Flag("now|next", "Whether it runs as soon as it is seen."),
    "dst": Flag("literal|once", "The rule for times that DST drops or repeats."),
    "jitter": Flag("DURATION", "Delay each run by up to this much."),
    "max_delay": Flag("DURATION", "A run that is later counts as missed."),
    "timeout": Flag("DURATION", "Stop a run that takes longer."),
    "retries": Flag("N", "Repeat a failed run up to N times.", _count),
    "precheck": Flag("LINE", "A command whose exit 1 skips the run."),
    "verify": Flag("LINE", "A command that must succeed after the run."),
    "notify": Flag("URL", "Where alerts go; ${NAME} is expanded. May be repeated.", list, True),
    "notify_on": Flag("TOPICS", "Of success, failure, indeterminate, missed and recovery."),
    "ping": Flag("URL", "A Healthchecks-style URL, told of each start and end."),
    "pause_after_failures": Flag("N", "Disable it after N failures in a row.", _count),
    "daily_runs": Flag("N", "The most runs in any 24 hours.", _count),
    "daily_usd": Flag("AMOUNT", "Skip runs once this was spent in 24 hours.", _amount),
}


def _read_flag(ctx: click.Context, option: click.Parameter, given: object) -> object:
    return None if given in (None, ()) else FLAGS[option.name or ""].read(given)


def _entry_options(function: Callback) -> Callback:
    for key, flag in reversed(FLAGS.items()):
        function = click.option(
            f"--{key.replace('_', '-')}",
            metavar=flag.metavar,
            help=flag.help,
            multiple=flag.repeats,
            callback=_read_flag,
        )(function)
    return function


# click's own complaint about extra words would quote them, and they may be a prompt's.
@click.command(context_settings={"allow_extra_args": True})
@click.argument("name")
@_entry_options
@click.option(
    "--schedule-self/--no-schedule-self", default=None, help="Let its runs schedule further runs."
)
@click.option("--notify-output/--no-notify-output", default=None, help="Add output to alerts.")
@click.option("--enabled/--disabled", default=None, help="Whether it runs; by default it does.")
@json_option
@project_options
def add(
    config: Path | None, state_dir: Path | None, name: str, as_json: bool, **flags: Any
) -> None:
    """Append an entry to the TOML config, which is created if it is missing.

    \b
    schedsup schedule add backup --when @daily --command "make backup"
    schedsup schedule add ci --when "in 8m" --agent claude --prompt - < ask.txt
    """
    from schedsup.cli.overview import say_next
    from schedsup.config import config_or_default
    from schedsup.config.editing import add_entry
    from schedsup.host.tick import check_for_installed_tick
    from schedsup.runtime import connect
    from schedsup.state.project import Project

    if click.get_current_context().args:
        raise click.UsageError("there are words left over: put a value with spaces in quotes")
    path = config_or_default(config)
    project, name = Project.at(path, state_dir), name.strip()
    switches = ("schedule_self", "notify_output", "enabled")
    given = (key for key in (*FLAGS, *switches) if flags[key] is not None)
    keys = {key: _seen_from(path.parent, flags[key]) for key in given}
    _check_owner(project)

    def check(text: str) -> None:
        _check_name_is_free(project, name)
        check_for_installed_tick(project, text)

    add_entry(path, {"name": name, **keys}, check)
    connect.apply_config(project)
    added = connect.call(project, lambda service: service.schedule(name))
    if as_json:
        print_json(added)
    else:
        say(f"Added to {path}.")
        say_next(added)


@click.command()
@click.argument("name", shell_complete=complete_names)
@json_option
@project_options
def remove(config: Path | None, state_dir: Path | None, name: str, as_json: bool) -> None:
    """Remove a schedule. The rest of the config stays as it is, and the history is kept."""
    from schedsup.config.editing import remove_entry
    from schedsup.runtime import connect
    from schedsup.state.project import Project

    project, name = Project.locate(config, state_dir), name.strip()
    _check_owner(project)
    if project.config_path and remove_entry(project.config_path, name, project.system_crontab):
        connect.apply_config(project)
    else:
        connect.call(project, lambda service: service.remove(name))
    print_json({"removed": True}) if as_json else say(f"Removed {name}.")


def _seen_from(folder: Path, value: object) -> object:
    """A path inside the config's folder is stored as relative, so that the folder can move."""
    if not isinstance(value, Path):
        return value
    if not value.is_relative_to(folder := folder.resolve()):
        return str(value)
    inside = str(value.relative_to(folder))
    return f".{os.sep}{inside}" if inside.startswith("~") else inside


def _check_owner(project: "Project") -> None:
    """A supervisor that runs another config refuses any question. Learn that before writing."""
    from schedsup.runtime.connect import call
    from schedsup.web.address import is_served

    if is_served(project):
        call(project, lambda service: service.sessions())


def _check_name_is_free(project: "Project", name: str) -> None:
    from schedsup.runtime.connect import read_catalog

    is_new = not (project.config_path and project.config_path.exists())
    catalog = read_catalog(project._replace(config_path=None) if is_new else project)
    if name in catalog.book.resources:
        message = f"the name {name!r} is taken by a schedule resource"
        raise RequestError(message, code="schedule_exists")
