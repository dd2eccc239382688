"""`schedsup health`."""

from pathlib import Path

import click

from schedsup.cli.options import FAILED, json_option, project_options, url_option
from schedsup.cli.output import print_json, say


@click.command()
@json_option
@url_option
@project_options
def health(config: Path | None, state_dir: Path | None, url: str | None, as_json: bool) -> None:
    """Exit 0 if a supervisor's clock ticks and its journal writes."""
    from schedsup.runtime.connect import Remote, call
    from schedsup.state.project import Project

    target = Remote(url, "") if url else Project.locate(config, state_dir)
    found = call(target, lambda service: service.health())
    if as_json:
        print_json(found)
    else:
        say(f"healthy: {found.state}" if found.healthy else f"unhealthy: {found.problem}")
        if found.warning:
            say(f"warning: {found.warning}")
    if not found.healthy:
        raise click.exceptions.Exit(FAILED)
