"""`schedsup run`, `status` and `health`: starting the supervisor, and asking how it is."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from schedsup.cli.forecast import print_coming_collisions
from schedsup.cli.options import (
    FAILED,
    given_project,
    json_option,
    project_options,
    read_setting,
    service_options,
    url_option,
)
from schedsup.cli.output import print_json, say
from schedsup.runtime.pid1 import fork_if_pid1

if TYPE_CHECKING:
    from schedsup.service.core import Service


@click.command()
@project_options
@click.option("--listen", metavar="HOST:PORT", callback=read_setting, help="Serve the API on TCP.")
@click.option("--drain", metavar="DURATION", help="On a stop, cancel the runs left after this.")
@click.option("--standby", is_flag=True, help="Wait while another supervisor owns the state.")
@click.option("--replace", is_flag=True, help="Take another project's place on the database.")
@click.option(
    "--log-format",
    type=click.Choice(["plain", "text", "json"], case_sensitive=False),
    envvar="SCHEDSUP_LOG_FORMAT",
    show_envvar=True,
    help="By default plain on a terminal, and otherwise json. text has every field.",
)
def run(drain: str | None, log_format: str | None, **options: Any) -> None:
    """Run the supervisor, in the foreground."""
    fork_if_pid1()  # before the imports, so that the reaper stays small

    from schedsup.cli.plain_log import renderer
    from schedsup.runtime.daemon import serve
    from schedsup_actors.timing import parse_duration

    drain_ms = None if drain is None else parse_duration(drain)
    serve(given_project(), drain_ms=drain_ms, renderer=partial(renderer, log_format), **options)


_SCHEDULES_SEARCHED = 1000


@click.command()
@json_option
@service_options
async def status(service: "Service", as_json: bool) -> None:
    """Show what is wrong, what runs, and what is next."""
    from schedsup.cli.overview import print_activity, print_counts, print_trouble

    overview = await service.status()
    if as_json:
        print_json(overview)
    else:
        print_trouble(overview)
        print_activity(overview, await service.timetable(_SCHEDULES_SEARCHED))
        await print_coming_collisions(service)
        print_counts(overview)


@click.command()
@json_option
@url_option
@project_options
def health(url: str | None, as_json: bool) -> None:
    """Exit 0 if a supervisor runs and is healthy."""
    from schedsup.runtime.connect import Remote, call

    target = Remote(url, "") if url else given_project()
    found = call(target, lambda service: service.health())
    if as_json:
        print_json(found)
    else:
        say(f"healthy: {found.state}" if found.healthy else f"unhealthy: {found.problem}")
        if found.warning:
            say(f"warning: {found.warning}")
    if not found.healthy:
        raise click.exceptions.Exit(FAILED)
