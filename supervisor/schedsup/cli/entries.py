"""`schedsup schedule add` and `remove`: entries of the TOML config, and stored ones."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from schedsup.cli.options import (
    complete_names,
    config_file,
    given_path,
    given_project,
    json_option,
    parse_json,
    project_options,
    read_prompt,
    remote,
    token_file_option,
    url_option,
)
from schedsup.cli.output import now_ms, print_json, say
from schedsup.cli.suggestions import offering_names
from schedsup_actors.model.errors import RequestError

if TYPE_CHECKING:
    from schedsup.config import Config
    from schedsup.entries.keys import Key
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service
    from schedsup.service.views import ScheduleView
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


# What is written to the config for a flag's text, by the key's metavar. Its reader judges that.
_TO_TOML: dict[str, Callable[[Any], object]] = {
    "WHEN": _when,
    "TEXT": _prompt,
    "FILE": _path,
    "FOLDER": _path,
    "JSON": parse_json,
    "NAME=VALUE": _pairs,
    "KEY=VALUE": _scope,
    "N": _count,
    "POLICY": _count,
    "AMOUNT": _amount,
}


def _to_toml(ctx: click.Context, option: click.Parameter, given: object) -> object:
    if given in (None, ()):
        return None
    return _TO_TOML.get(option.metavar or "", list if option.multiple else str)(given)


def _option(name: str, key: "Key") -> click.Option:
    flag = name.replace("_", "-")
    if not key.metavar:
        opposite = "disabled" if name == "enabled" else f"no-{flag}"
        return click.Option([f"--{flag}/--{opposite}"], default=None, help=key.help)
    return click.Option(
        [f"--{flag}"],
        metavar=key.metavar,
        help=key.help + " May be repeated." * key.repeats,
        multiple=key.repeats,
        callback=_to_toml,
    )


@cache
def _entry_options() -> dict[str, click.Option]:
    from schedsup.entries.keys import KEYS, Use, readers

    return {name: _option(name, KEYS[name]) for name in readers(Use.ENTRY) if name != "name"}


class _WithEntryOptions(click.Command):
    """Has a flag for each entry key. The table is loaded on use, to keep other commands quick."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        name, *others = super().get_params(ctx)
        return [name, *_entry_options().values(), *others]


# click's own complaint about extra words would quote them, and they may be a prompt's.
@click.command(cls=_WithEntryOptions, context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--stored", is_flag=True, help="Keep it in the state, and leave the config alone.")
@click.option("--replace", is_flag=True, help="With --stored: replace a stored entry of this name.")
@json_option
@project_options
@click.option(  # other commands call it --url, which here is the entry's key
    "--supervisor-url",
    envvar="SCHEDSUP_URL",
    show_envvar=True,
    help="With --stored: a remote supervisor's address.",
)
@click.option(
    "--to",
    type=click.Path(dir_okay=False, path_type=Path),
    help="An included file to append it to, in place of the config.",
)
@token_file_option
def add(
    supervisor_url: str | None,
    token_file: Path | None,
    name: str,
    stored: bool,
    replace: bool,
    to: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Append an entry to the TOML config, or store one.

    A config that is missing is created.

    \b
    schedsup schedule add backup --when @daily --command "make backup"
    schedsup schedule add ci --when "in 8m" --agent claude --prompt - < ask.txt
    schedsup schedule add trial:42 --stored --when "in 14d" --session backend
    """
    from schedsup.cli.tables import say_next
    from schedsup.config.editing import find_included
    from schedsup.runtime.connect import call
    from schedsup.state.project import Project

    if click.get_current_context().args:
        raise click.UsageError("there are words left over: put a value with spaces in quotes")
    name, keys = name.strip(), {k: flags[k] for k in _entry_options() if flags[k] is not None}
    if _is_typed("token_file") and not supervisor_url:
        raise click.UsageError(
            "--token-file needs --supervisor-url; here --url is what a job calls"
        )
    if stored and to:
        raise click.UsageError("--to cannot stand beside --stored, which edits no file")
    if stored:
        target = remote(supervisor_url, token_file) if supervisor_url else given_project()
        added = call(target, lambda service: _store(service, target, name, keys, replace))
        done = f"Stored {name}."
    elif replace or _is_typed("supervisor_url"):
        raise click.UsageError(f"{'--replace' if replace else '--supervisor-url'} needs --stored")
    else:
        path = config_file("give --stored, or declare the job in code")
        file = find_included(path, to.expanduser().absolute()) if to else path
        added = _append(Project.at(path, given_path("state_dir")), path, file, name, keys)
        done = f"Added to {file}."
    if as_json:
        print_json(added or {"name": name, "source": "stored"})
    else:
        say(done)
        say_next(added) if added else say(f"It is over already: see `schedsup history {name}`.")


def _is_typed(option: str) -> bool:
    """A variable that is set for other commands does not turn one away from the config."""
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


async def _store(
    service: "Service", target: "Target", name: str, keys: dict[str, Any], replace: bool
) -> "ScheduleView | None":
    """None for a one-shot that is over, and so is gone."""
    from schedsup.runtime.connect import Remote
    from schedsup.service.entries import Conditions, EntryBatch

    conditions = None if replace else Conditions(if_absent=True)
    try:
        if isinstance(target, Remote):
            await service.put_entry(name, _with_prompt_read(keys), conditions=conditions)
        else:
            entry = {"name": name, **_with_paths(target.config_path, keys)}
            await service.store_entries(EntryBatch([entry]), conditions=conditions)
        return await service.schedule(name)
    except RequestError as error:
        if error.code == "schedule_not_found":
            return None
        if error.code == "revision_conflict":
            message = f"the name {name!r} is taken by a stored entry: give --replace to replace it"
            raise RequestError(message, code="schedule_exists") from None
        if error.code == "invalid_schedule":
            raise click.UsageError(str(error).removeprefix("put[0]: ")) from None
        raise


def _with_prompt_read(keys: dict[str, Any]) -> dict[str, Any]:
    """For a remote supervisor, which reads no file for its bearer."""
    keys = _with_paths(None, keys)
    if "prompt_file" in keys and "prompt" not in keys:
        try:
            with open(os.path.expanduser(keys.pop("prompt_file")), "rb") as file:  # noqa: PTH111, PTH123
                keys["prompt"] = read_prompt(file)
        except OSError as error:
            raise click.UsageError(f"--prompt-file cannot be read: {error.strerror}") from None
    return keys


def _append(
    project: "Project", path: Path, file: Path, name: str, keys: dict[str, Any]
) -> "ScheduleView":
    from schedsup.config.editing import add_entry
    from schedsup.host.tick import check_for_installed_tick
    from schedsup.runtime import connect

    _check_owner(project)

    def check(config: "Config", texts: Mapping[Path, str]) -> None:
        _check_name_is_free(project, config, name)
        check_for_installed_tick(project, texts)

    add_entry(path, file, {"name": name, **_with_paths(file, keys)}, check)
    connect.apply_config(project)
    return connect.call(project, lambda service: service.schedule(name))


@click.command()
@click.argument("name", shell_complete=complete_names)
@json_option
@project_options
@url_option
@token_file_option
def remove(
    url: str | None,
    token_file: Path | None,
    name: str,
    as_json: bool,
) -> None:
    """Remove a schedule. The rest of the config stays as it is, and the history is kept."""
    from schedsup.runtime.connect import call

    name = name.strip()
    if _is_typed("url") or not _remove_from_config(given_project(), name):
        target = remote(url, token_file) if url else given_project()
        with offering_names(target, name):
            call(target, lambda service: service.remove(name))
    print_json({"removed": True}) if as_json else say(f"Removed {name}.")


def _remove_from_config(project: "Project", name: str) -> bool:
    from schedsup.config.editing import remove_entry
    from schedsup.runtime.connect import apply_config

    if project.program is not None:
        return False
    _check_owner(project)
    if project.config_path and remove_entry(project.config_path, name, project.system_crontab):
        apply_config(project)
        return True
    return False


def _with_paths(config: Path | None, keys: dict[str, Any]) -> dict[str, Any]:
    return {k: _seen_from(config, v) if isinstance(v, Path) else v for k, v in keys.items()}


def _seen_from(config: Path | None, value: Path) -> str:
    """A path inside the config's folder is stored as relative, so that the folder can move."""
    if config is None or not value.is_relative_to(folder := config.parent.resolve()):
        return str(value)
    inside = str(value.relative_to(folder))
    return f".{os.sep}{inside}" if inside.startswith("~") else inside


def _check_owner(project: "Project") -> None:
    """A supervisor that runs another config refuses any question. Learn that before writing."""
    from schedsup.runtime.connect import call
    from schedsup.web.address import is_served

    if is_served(project):
        call(project, lambda service: service.sessions())


def _check_name_is_free(project: "Project", config: "Config", name: str) -> None:
    """In the state. `config` has the new entry, which would hide what is there."""
    from msgspec.structs import replace

    from schedsup.runtime.connect import open_reading, read_catalog

    others = {other: each for other, each in config.schedules.items() if other != name}
    catalog = read_catalog(project, replace(config, schedules=others))
    with closing(open_reading(project, catalog.config)) as reading:
        reading.read_now(lambda reader: catalog.check_rows_leave_free(reader, [name]))
    if name in catalog.resources.by_id:
        message = f"the name {name!r} is taken by a schedule resource"
        raise RequestError(message, code="schedule_exists")
