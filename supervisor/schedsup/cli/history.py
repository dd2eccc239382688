"""`schedsup history`."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.options import complete_names, json_option, service_options
from schedsup.cli.output import print_json, say

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target


@click.command()
@click.argument("name", required=False, shell_complete=complete_names)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 10**9), default=50, metavar="N", help="50 by default."
)
@json_option
@service_options
def history(target: "Target", name: str | None, limit: int, as_json: bool) -> None:
    """Show what ran, what did not, and why.

    The newest come first. NAME picks one schedule.
    """
    from schedsup.cli.records import print_records
    from schedsup.runtime.connect import call

    records = call(target, lambda service: service.history(name, limit))
    if as_json:
        print_json(records)
    elif records:
        print_records(records)
    else:
        say(f"Nothing is recorded for {name}." if name else "Nothing is recorded yet.")
