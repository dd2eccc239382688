"""`schedsup status`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import print_json

if TYPE_CHECKING:
    from schedsup.service import Service

_SCHEDULES_SHOWN = 40


@click.command()
@json_option
@project_options
def status(config: Path | None, state_dir: Path | None, as_json: bool) -> None:
    """Show whether a supervisor runs, and what is due next."""
    from schedsup.cli.overview import print_overview
    from schedsup.connect import call
    from schedsup.project import Project

    async def ask(service: "Service") -> None:
        overview = await service.status()
        if as_json:
            print_json(overview)
        else:
            print_overview(overview, await service.timetable(_SCHEDULES_SHOWN))

    call(Project.locate(config, state_dir), ask)
