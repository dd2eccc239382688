"""`schedsup next`."""

import os
from typing import TYPE_CHECKING

import click

from schedsup.cli.options import json_option, project_flags
from schedsup.cli.output import Column, print_json, print_table, say, say_wrapped
from schedsup.cli.times import now_ms, span

if TYPE_CHECKING:
    from schedsup_actors.timing import Dst, Series


@click.command("next")
@click.argument("expression", metavar="WHEN", nargs=-1, required=True)
@click.option("--timezone", metavar="ZONE", help="An IANA zone; by default the host's.")
@click.option("--after", metavar="ISO", help="Start after this time; by default now.")
@click.option(
    "-n", "--count", type=click.IntRange(1, 100_000), default=5, metavar="N", help="5 by default."
)
@click.option(
    "--dst",
    type=click.Choice(["literal", "once"], case_sensitive=False),
    default="literal",
    help="The rule for times that DST drops or repeats; literal by default.",
)
@json_option
@project_flags
def preview(
    expression: tuple[str, ...],
    timezone: str | None,
    after: str | None,
    count: int,
    dst: "Dst",
    as_json: bool,
) -> None:
    """Show when an expression would run.

    \b
    schedsup next "30 9 * * mon-fri" --timezone Europe/London
    schedsup next every 90m
    """
    from schedsup_actors import timing

    zone = timing.check_zone(timezone) if timezone else _host_zone()
    after_ms = timing.parse_instant(after, zone) if after else now_ms() // 1000 * 1000
    when = timing.parse_when(timing.resolve_relative(" ".join(expression), after_ms))
    instants = _take(timing.series(when, zone, dst, after_ms), after_ms, count)
    if as_json:
        print_json([instant_json(ms, zone) for ms in instants])
        return
    say(f"{timing.describe(when)} ({zone})\n")
    if instants:
        _print_instants(instants, zone, after_ms)
    else:
        say(f"No run is due after {timing.format_local(after_ms, zone)}.")
    for note in timing.dst_notes(when, zone, dst, after_ms, max(instants, default=after_ms)):
        say()
        say_wrapped(f"Note: {note.text}")


def instant_json(ms: int, zone: str) -> dict[str, str]:
    from schedsup_actors.timing import format_instant, format_local

    return {"utc": format_instant(ms), "local": format_local(ms, zone)}


def _host_zone() -> str:
    from schedsup.config.host_zone import host_zone
    from schedsup.config.problems import Invalid

    try:
        return host_zone(os.environ)
    except Invalid as fault:
        raise click.UsageError(f"{fault.message}; give --timezone") from None


def _take(series: "Series", after_ms: int, count: int) -> list[int]:
    instants: list[int] = []
    while len(instants) < count and (ms := series.after(after_ms)) is not None:
        instants.append(after_ms := ms)
    return instants


def _print_instants(instants: list[int], zone: str, after_ms: int) -> None:
    from schedsup_actors.timing import format_instant, to_datetime

    rows = [
        (
            f"{to_datetime(ms, zone):%a %Y-%m-%d %H:%M:%S %Z}",
            format_instant(ms),
            span(ms - after_ms),
        )
        for ms in instants
    ]
    print_table([Column("LOCAL"), Column("UTC"), Column("IN")], rows)
