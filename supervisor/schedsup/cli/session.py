"""`schedsup session`."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.layout import Column, print_table
from schedsup.cli.options import json_option, project_options, service_options
from schedsup.cli.output import print_json, say
from schedsup.cli.suggestions import Group

if TYPE_CHECKING:
    from schedsup.service.core import Service
    from schedsup.service.sessions import SessionUsage

_COLUMNS = (Column("SESSION"), Column("COPY OF"), Column("RUNS IN 24H"), Column("USD IN 24H"))


@click.group(cls=Group)
@project_options
def session() -> None:
    """Show sessions' budgets, or reset a conversation."""


@session.command("list")
@json_option
@service_options
async def list_(service: "Service", as_json: bool) -> None:
    """Show each session's budget, and how to open its conversation."""
    found = await service.session_usage()
    if as_json:
        print_json(found)
    elif not found:
        say("No session has a budget or a conversation.")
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
    """Have the next run of a session start a new conversation.

    Its budget stays as it is.
    NAME is a session, or a schedule, which stands for its session. A run in progress goes on.
    """
    await service.reset_session(name)
    say(f"The next run of {name} starts a new conversation.")
