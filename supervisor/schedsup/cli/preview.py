"""`schedsup next`."""

import os
from typing import TYPE_CHECKING, NamedTuple

import click

from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import Column, now_ms, print_json, print_table, say, say_wrapped, span

if TYPE_CHECKING:
    from schedsup_actors.timing import Bound, Dst, Period, When

_RULES: "dict[Dst, str]" = {
    "literal": 'With dst = "literal", the default with a prompt:',
    "once": 'With dst = "once", the default without a prompt, and in a crontab:',
}


class _Upcoming(NamedTuple):
    instants: list[int]
    notes: list[str]


@click.command("next")
@click.argument("expression", metavar="WHEN", nargs=-1, required=True)
@click.option("--timezone", metavar="ZONE", help="An IANA zone; by default the host's.")
@click.option("--after", metavar="ISO", help="Start after this time; by default now.")
@click.option("--start", metavar="TIME", help="As an entry's `start`.")
@click.option("--end", metavar="TIME", help="As an entry's `end`.")
@click.option(
    "-n", "--count", type=click.IntRange(1, 100_000), default=5, metavar="N", help="5 by default."
)
@click.option(
    "--dst",
    type=click.Choice(["literal", "once"], case_sensitive=False),
    help="The rule for times that DST drops or repeats; by default both, where they differ.",
)
@json_option
@project_options
def preview(
    expression: tuple[str, ...],
    timezone: str | None,
    after: str | None,
    start: str | None,
    end: str | None,
    count: int,
    dst: "Dst | None",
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
    period = timing.Period(_bound("--start", start), _bound("--end", end))
    rules = [dst] if dst else _RULES
    by_rule = [_upcoming(when, zone, rule, period, after_ms, count) for rule in rules]
    differ = by_rule[0] != by_rule[-1]
    if as_json:
        print_json([instant_json(ms, zone) for ms in by_rule[0].instants])
        if differ:
            say("Note: these are the runs of --dst literal. Those of --dst once differ.", err=True)
        return
    say(f"{timing.describe(when)} ({zone})")
    for heading, upcoming in zip(_RULES.values(), by_rule if differ else by_rule[:1], strict=False):
        say(f"\n{heading}\n" if differ else "")
        _print_upcoming(upcoming, zone, after_ms)


def instant_json(ms: int, zone: str) -> dict[str, str]:
    from schedsup_actors.timing import format_instant, format_local

    return {"utc": format_instant(ms), "local": format_local(ms, zone)}


def _host_zone() -> str:
    from schedsup.entries.inputs import host_zone
    from schedsup.entries.problems import Invalid

    try:
        return host_zone(os.environ)
    except Invalid as fault:
        raise click.UsageError(f"{fault.message}; give --timezone") from None


def _bound(flag: str, text: str | None) -> "Bound | None":
    if text is None:
        return None
    from schedsup.entries.periods import bound
    from schedsup.entries.problems import Invalid

    try:
        return bound(text)
    except Invalid as fault:
        fix = f": {fault.fix}" if fault.fix else ""
        raise click.BadParameter(f"it {fault.message}{fix}", param_hint=flag) from None


def _upcoming(
    when: "When", zone: str, dst: "Dst", period: "Period", after_ms: int, count: int
) -> _Upcoming:
    from schedsup_actors import timing

    series, last_ms = timing.series_in(period, when, zone, dst, after_ms), after_ms
    instants: list[int] = []
    while len(instants) < count and (ms := series.after(last_ms)) is not None:
        instants.append(last_ms := ms)
    from_ms = min(max(after_ms, period.first_ms(zone) - 1), last_ms)
    notes = timing.dst_notes(when, zone, dst, from_ms, last_ms)
    return _Upcoming(instants, [note.text for note in notes])


def _print_upcoming(upcoming: _Upcoming, zone: str, after_ms: int) -> None:
    from schedsup_actors.timing import format_instant, format_local, to_datetime

    rows = [
        (
            f"{to_datetime(ms, zone):%a %Y-%m-%d %H:%M:%S %Z}",
            format_instant(ms),
            span(ms - after_ms),
        )
        for ms in upcoming.instants
    ]
    if rows:
        print_table([Column("LOCAL"), Column("UTC"), Column("IN")], rows)
    else:
        say(f"No run is due after {format_local(after_ms, zone)}.")
    for note in upcoming.notes:
        say()
        say_wrapped(f"Note: {note}")
