"""`schedsup status`."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.options import json_option, service_options
from schedsup.cli.output import print_json

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service

_SCHEDULES_SHOWN = 40


@click.command()
@json_option
@service_options
def status(target: "Target", as_json: bool) -> None:
    """Show whether a supervisor runs, and what is due next."""
    from schedsup.cli.overview import print_overview
    from schedsup.runtime.connect import call

    async def ask(service: "Service") -> None:
        overview = await service.status()
        if as_json:
            print_json(overview)
        else:
            print_overview(overview, await service.timetable(_SCHEDULES_SHOWN))

    call(target, ask)
