"""`schedsup init`."""

import os
import shlex
from pathlib import Path

import click

from schedsup.cli.options import project_options
from schedsup.cli.output import say

_STARTERS = {".toml": "starter.toml", ".yaml": "starter.yaml", ".yml": "starter.yaml"}


@click.command()
@project_options
def init(config: Path | None, state_dir: Path | None) -> None:
    """Write a starter config that works as it is.

    It goes to schedules.toml, or to the TOML or YAML file that -c names.
    """
    from importlib.resources import files

    from schedsup.config import DEFAULT_NAMES, find_config

    path = find_config(config) or Path(DEFAULT_NAMES[0]).absolute()
    if path.suffix.lower() not in _STARTERS:
        raise click.UsageError("The config's name must end with .toml, .yaml or .yml.")
    _create(path, (files("schedsup.cli") / _STARTERS[path.suffix.lower()]).read_bytes())
    flag = f" -c {shlex.quote(str(config))}" if config else ""
    say(f"Wrote {path}. Next:\n")
    say(f"  schedsup check{flag}      # what will run, and when")
    say(f"  schedsup run{flag}        # run it, until Ctrl-C")
    say(f"  schedsup history{flag}    # what happened")


def _create(path: Path, content: bytes) -> None:
    """Owner-only from the start, since prompts will be written into it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except FileExistsError:
        raise click.ClickException(f"{path} already exists, and was left as it is.") from None
