"""`schedsup state`."""

from pathlib import Path

import click

from schedsup.cli.options import given_project, project_options
from schedsup.cli.output import say_wrapped
from schedsup.cli.suggestions import Group


@click.group(cls=Group)
@project_options
def state() -> None:
    """Back up the state, or move it into PostgreSQL."""


@state.command()
@click.argument("destination", metavar="[DEST]", required=False)
@project_options
def copy(destination: str | None) -> None:
    """Copy the state folder to DEST, or else into the database.

    DEST is a new folder, and a supervisor may be running. The database is the empty one of
    SCHEDSUP_DATABASE_URL or database_url, and the supervisor must have stopped.
    """
    from schedsup.runtime.connect import config_if_shared
    from schedsup.state.backup import back_up

    project = given_project()
    shared = config_if_shared(project)
    url = shared.server.database_url if shared else None
    if shared and url and destination is None:
        from schedsup.cluster.state_copy import move

        move(project.require_config(), shared)
        say_wrapped(
            f"Copied {project.state_dir} into the database. Run schedsup only with it from now on."
        )
    elif not destination or "://" in destination:
        raise click.UsageError("give a folder, or set SCHEDSUP_DATABASE_URL or database_url")
    elif url:
        raise click.UsageError("with database_url the state is in PostgreSQL: use pg_dump")
    else:
        back_up(project, Path(destination))
        say_wrapped(f"Copied {project.state_dir} to {destination}.")
