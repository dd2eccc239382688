"""`schedsup session`."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.options import json_option, project_options, service_options
from schedsup.cli.output import Column, print_json, print_table, say

if TYPE_CHECKING:
    from schedsup.service.core import Service
    from schedsup.service.sessions import SessionUsage

_COLUMNS = (Column("SESSION"), Column("COPY OF"), Column("RUNS IN 24H"), Column("USD IN 24H"))


@click.group()
@project_options
def session() -> None:
    """Show sessions' budgets and conversations, or start one afresh."""


@session.command("list")
@json_option
@service_options
async def list_(service: "Service", as_json: bool) -> None:
    """Show each session's budget, and the command that opens its conversation."""
    found = await service.session_usage()
    if as_json:
        print_json(found)
    elif not found:
        say("No session is declared, and no schedule has a budget or goes on with a conversation.")
    else:
        print_table(_COLUMNS, [_row(usage) for usage in found])
        for usage in found:  # not in the table, which would break a long one across lines
            if usage.command:
                say(f"\nTo open the conversation of {usage.name}:\n  {usage.command}")


def _row(usage: "SessionUsage") -> list[str]:
    runs = "" if usage.runs is None else f"{usage.runs:,}"
    usd = f"{usage.usd or 0:.2f}" if usage.usd or usage.daily_usd else ""
    runs += f" of {usage.daily_runs:,}" if usage.daily_runs else ""
    usd += f" of {usage.daily_usd:.2f}" if usage.daily_usd else ""
    return [usage.name, usage.copy_of or "", runs, usd]


@session.command()
@click.argument("name")
@service_options
async def reset(service: "Service", name: str) -> None:
    """Have the next run of a session start a new conversation. Its budget stays as it is.

    NAME is a session, or a schedule, which stands for its session. A run in progress goes on.
    """
    await service.reset_session(name)
    say(f"The next run of {name} starts a new conversation.")
