"""`schedsup status`."""

from pathlib import Path

import click

from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import print_json, say


@click.command()
@json_option
@project_options
def status(config: Path | None, state_dir: Path | None, as_json: bool) -> None:
    """Show whether a supervisor runs, and what is due next."""
    from msgspec.structs import asdict

    from schedsup.connect import call
    from schedsup.project import Project

    overview = call(Project.locate(config, state_dir), lambda service: service.status())
    if as_json:
        print_json(overview)
        return
    for field, value in asdict(overview).items():
        say(f"{field.replace('_', ' ')}: {value}")
