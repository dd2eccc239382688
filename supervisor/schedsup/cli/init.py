"""`schedsup init`."""

import re
import shlex
import shutil
from pathlib import Path

import click

from schedsup.cli.options import config_file, given_path, project_options
from schedsup.cli.output import say, say_wrapped

_STARTERS = {".toml": "starter.toml", ".yaml": "starter.yaml", ".yml": "starter.yaml"}
_BEFORE_THE_AGENT = "shows its answer.\n"


@click.command()
@project_options
def init() -> None:
    """Write a starter config that works as it is.

    It goes to schedules.toml, or to the TOML or YAML file that -c names.
    If claude, codex or pi is on PATH, it gets a read-only prompt for weekday mornings.
    """
    from importlib.resources import files

    from schedsup.config import DEFAULT_NAMES
    from schedsup_actors.policy.authority import ENFORCED

    path, config = config_file("declare its jobs in code"), given_path("config")
    if path.suffix.lower() not in _STARTERS:
        raise click.UsageError(
            "A starter's name must end with .toml, .yaml or .yml. Any other is a crontab, which"
            " needs none: write its lines, and give it to `schedsup check -c`."
        )
    for name in DEFAULT_NAMES if path.name in DEFAULT_NAMES else ():
        if name != path.name and (other := path.with_name(name)).exists():
            raise click.ClickException(
                f"{other} already exists, and a folder has one default config."
            )
    starter = (files("schedsup.cli") / _STARTERS[path.suffix.lower()]).read_text("utf-8")
    agent = next(filter(shutil.which, ENFORCED), None)
    _create(path, (_with_agent(starter, agent) if agent else starter).encode())
    flag = f" -c {shlex.quote(str(config))}" if config else ""
    say(f"Wrote {path}.")
    if agent:
        say_wrapped(
            f'Found {agent}: "standup" prompts it on the first start, then on weekdays at 09:30.'
        )
    say("Next:\n")
    say(f"  schedsup check{flag}      # what will run, and when")
    say(f"  schedsup run{flag}        # run it, until Ctrl-C")
    say(f"  schedsup history{flag}    # what happened")


def _with_agent(starter: str, agent: str) -> str:
    """The starter, with its last example in force."""
    head, note, example = starter.partition(_BEFORE_THE_AGENT)
    return head + note + re.sub(r"(?m)^( *)# ", r"\1", example).replace('"claude"', f'"{agent}"')


def _create(path: Path, content: bytes) -> None:
    """Owner-only from the start, since prompts will be written into it."""
    from schedsup_actors.system.files import private_opener

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(path, "xb", opener=private_opener) as file:
            file.write(content)
    except FileExistsError:
        raise click.ClickException(f"{path} already exists, and was left as it is.") from None
