"""The options and exit codes that commands share."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

import click
from click.core import ParameterSource

from schedsup.cli.suggestions import offering_names

if TYPE_CHECKING:
    from schedsup.config.program import ProgramConfig
    from schedsup.runtime.connect import Remote
    from schedsup.state.project import Project

_MAX_COMPLETIONS = 200

FAILED = 1
MISUSED = 2  # bad usage or config
INTERRUPTED = 130

Callback = Callable[..., Any]

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Embedding(NamedTuple):
    """The context's `obj`, where another program offers this command line as its own."""

    config: "ProgramConfig"
    state_dir: Path | None


def refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    """Refuse a second value for an option that takes one, where click would keep the last."""
    seen: set[str | None] = set()
    command: click.Command | None = ctx.command
    while command is not None:
        trial = click.Context(command, ctx, resilient_parsing=True)
        _, args, given = command.make_parser(trial).parse_args(list(args))
        for option in given:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                if option.name in seen:
                    raise click.UsageError(f"{' / '.join(option.opts)} is given twice: keep one")
                seen.add(option.name)
        if not args or not isinstance(command, click.Group):
            return
        command = command.get_command(trial, args.pop(0))


def _remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    """A flag wins over the environment on either side of the command's name."""
    key = f"schedsup.{option.name}"
    typed = ctx.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    if typed and option.name == "config" and isinstance(ctx.obj, Embedding):
        raise click.BadParameter("the project's settings and jobs are the config here")
    if typed or key not in ctx.meta:
        ctx.meta[key] = None if value is None else _expanded(value)


def _expanded(text: str) -> Path:
    if not text:  # as from an unset shell variable; Path would make it the working directory
        raise click.BadParameter("it is empty")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise click.BadParameter("its ~ names no home folder: give the path in full") from None


def _path_option(*names: str, **settings: Any) -> Callable[[Callback], Callback]:
    return click.option(
        *names, callback=_remember, expose_value=False, show_envvar=True, **settings
    )


_config = _path_option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, readable=False),
    envvar="SCHEDSUP_CONFIG",
    help="TOML, YAML or a crontab; by default schedules.toml or schedsup.yaml.",
)
_state_dir = _path_option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False),
    envvar="SCHEDSUP_STATE_DIR",
    help="The state folder; by default .schedsup beside the config.",
)


def _set_system_crontab(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    """Sets the flag's variable while the command runs, where each `Project` finds it."""
    if not given:
        return
    name = "SCHEDSUP_SYSTEM_CRONTAB"
    before, os.environ[name] = os.environ.get(name), "true"

    @ctx.call_on_close
    def restore() -> None:
        os.environ.pop(name) if before is None else os.environ.update({name: before})


_system_crontab = click.option(
    "--system-crontab",
    is_flag=True,
    callback=_set_system_crontab,
    expose_value=False,
    help="The crontab has a user column.  [env var: SCHEDSUP_SYSTEM_CRONTAB]",
)


def project_options(function: Callback) -> Callback:
    """Accept `-c` and `--state-dir`, whose values `given_path` and `given_project` return."""
    return _config(_system_crontab(_state_dir(function)))


def given_path(option: Literal["config", "state_dir"]) -> Path | None:
    return click.get_current_context().meta.get(f"schedsup.{option}")


def given_project() -> "Project":
    from schedsup.state.project import Project

    if embedding := click.get_current_context().find_object(Embedding):
        return Project.at(embedding.config, given_path("state_dir") or embedding.state_dir)
    return Project.locate(given_path("config"), given_path("state_dir"))


def config_file(remedy: str) -> Path:
    """The config to write to, which need not be there. `remedy` is for one that is no file."""
    from schedsup.config import config_or_default

    if click.get_current_context().find_object(Embedding):
        raise click.UsageError(f"this project has no config file: {remedy}")
    return config_or_default(given_path("config"))


def service_options(function: Callback) -> Callback:
    """As `project_options`, with `--url` and `--token-file`.

    The command's first argument is the `Target` that they name; an async one's, its `Service`.
    """

    @wraps(function)
    def with_target(url: str | None, token_file: Path | None, **kwargs: Any) -> Any:
        from schedsup.runtime.connect import call

        target = remote(url, token_file) if url else given_project()
        command = partial(function, **kwargs)
        with offering_names(target, kwargs.get("name") or kwargs.get("ref") or kwargs.get("glob")):
            return call(target, command) if iscoroutinefunction(function) else command(target)

    return project_options(url_option(token_file_option(with_target)))


url_option = click.option(
    "--url",
    metavar="URL",
    envvar="SCHEDSUP_URL",
    show_envvar=True,
    help="A remote supervisor's address.",
)
token_file_option = click.option(
    "--token-file",
    type=FILE,
    envvar="SCHEDSUP_TOKEN_FILE",
    help="Holds the remote supervisor's bearer; by default it is SCHEDSUP_TOKEN.",
)


def remote(url: str, token_file: Path | None) -> "Remote":
    from schedsup.runtime.connect import Remote
    from schedsup.web.tokens import read_token

    token = read_token(token_file) if token_file else os.environ.get("SCHEDSUP_TOKEN", "")
    if not token.strip():
        raise click.UsageError(
            "a remote supervisor needs a bearer: give --token-file, or set SCHEDSUP_TOKEN"
        )
    return Remote(url, token.strip())


def complete_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    """Shell completion of schedules' names. It must never fail, or print."""
    from schedsup.runtime.connect import call

    with suppress(Exception), ctx.scope(cleanup=False):
        after = start[:-1] + chr(ord(start[-1]) - 1) + "~" if start else None
        page = call(given_project(), lambda service: service.timetable(_MAX_COMPLETIONS, after))
        return [schedule.name for schedule in page if schedule.name.startswith(start)]
    return []


def read_setting(ctx: click.Context, option: click.Parameter, text: str | None) -> object:
    """For a flag that stands for the key of its name under `[server]`."""
    from schedsup.config.settings import SERVER
    from schedsup.entries.problems import Invalid

    _field, read = SERVER[option.name or ""]
    try:
        return None if text is None else read(text)
    except Invalid as fault:
        raise click.BadParameter(f"it {fault.message}; {fault.fix}") from None


def read_prompt(file: BinaryIO) -> str:
    from schedsup.entries.problems import Invalid
    from schedsup.entries.text_files import MIB, decode, read_up_to

    try:
        return decode(read_up_to(file, MIB))
    except Invalid as fault:
        raise click.UsageError(f"the prompt {fault.message}") from None


def parse_json(text: str) -> object:
    import msgspec

    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise click.BadParameter("it is not JSON") from None


def narrowing_options(function: Callback) -> Callback:
    """`--mode`, `--scope` and `--allowlist`, which can only take authority away."""
    mode = click.option("--mode", metavar="MODE", help="read-only, ask, auto or yolo, at most.")
    scope = click.option(
        "--scope",
        multiple=True,
        metavar="KEY=VALUE",
        callback=lambda ctx, _, texts: list(texts) or None,
        help="tools, paths, hosts, calls or until.",
    )
    allowlist = click.option("--allowlist", metavar="TOOLS", help="As --scope tools=.")
    return mode(scope(allowlist(function)))
