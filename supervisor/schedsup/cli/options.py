"""The options and exit codes that commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

FAILED = 1
MISUSED = 2  # bad usage or config
INTERRUPTED = 130

Callback = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _remember(ctx: click.Context, option: click.Parameter, value: Path | None) -> None:
    """A flag wins over the environment on either side of the command's name."""
    key = f"schedsup.{option.name}"
    typed = ctx.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    if typed or key not in ctx.meta:
        ctx.meta[key] = value and value.expanduser()


def _path_option(*names: str, **settings: Any) -> Callable[[Callback], Callback]:
    return click.option(
        *names, callback=_remember, expose_value=False, show_envvar=True, **settings
    )


_config = _path_option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    envvar="SCHEDSUP_CONFIG",
    help="The config; by default schedules.toml or schedsup.yaml.",
)
_state_dir = _path_option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    envvar="SCHEDSUP_STATE_DIR",
    help="The state folder; by default .schedsup beside the config.",
)


def project_flags(function: Callback) -> Callback:
    """Accept `-c` and `--state-dir`, for a group, or a command that has no use for them."""
    return _config(_state_dir(function))


def project_options(function: Callback) -> Callback:
    """Accept `-c` and `--state-dir`, and pass them as `config` and `state_dir`."""

    @wraps(function)
    def with_project(*args: Any, **kwargs: Any) -> Any:
        meta = click.get_current_context().meta
        config, state_dir = meta["schedsup.config"], meta["schedsup.state_dir"]
        return function(*args, config=config, state_dir=state_dir, **kwargs)

    return project_flags(with_project)
