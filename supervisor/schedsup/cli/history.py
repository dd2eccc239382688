"""`schedsup history`."""

from pathlib import Path

import click

from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import print_json, say


@click.command()
@click.argument("name", required=False)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), default=50, metavar="N", help="50 by default."
)
@json_option
@project_options
def history(
    config: Path | None, state_dir: Path | None, name: str | None, limit: int, as_json: bool
) -> None:
    """Show what ran, what did not, and why.

    The newest come first. NAME picks one schedule.
    """
    from schedsup.cli.records import print_records
    from schedsup.connect import call
    from schedsup.project import Project

    records = call(Project.locate(config, state_dir), lambda service: service.history(name, limit))
    if as_json:
        print_json(records)
    elif records:
        print_records(records)
    else:
        say(f"Nothing is recorded for {name}." if name else "Nothing is recorded yet.")
