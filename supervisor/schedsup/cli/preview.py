"""`schedsup next`."""

import os
from typing import TYPE_CHECKING, NamedTuple

import click

from schedsup.cli.layout import Column, print_table
from schedsup.cli.options import json_option, project_options
from schedsup.cli.output import now_ms, print_json, say, say_wrapped, span

if TYPE_CHECKING:
    from schedsup_actors.timing import Bound, Dst, Period, Shift, When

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
@click.option("--not-on", metavar="DAYS", multiple=True, help="An item of an entry's `not_on`.")
@click.option(
    "--shift",
    type=click.Choice(["earlier", "later"], case_sensitive=False),
    help="As an entry's `shift`.",
)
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
    not_on: tuple[str, ...],
    shift: "Shift | None",
    count: int,
    dst: "Dst | None",
    as_json: bool,
) -> None:
    """Show when an expression would run.

    \b
    schedsup next "30 9 * * mon-fri" --timezone Europe/London
    schedsup next every 90m
    schedsup next "0 18 L * *" --not-on weekends --shift earlier
    """
    from schedsup_actors import timing

    zone = timing.check_zone(timezone) if timezone else _host_zone()
    after_ms = timing.parse_instant(after, zone) if after else now_ms() // 1000 * 1000
    when = timing.parse_when(timing.resolve_relative(" ".join(expression), after_ms))
    if shift and not not_on:
        raise click.UsageError("--shift has no days to move off: give --not-on")
    calendar = timing.parse_calendar(not_on, shift) if not_on else None
    period = timing.Period(_bound("--start", start), _bound("--end", end), calendar)
    if calendar:
        _check(period, when, zone, after_ms)
    rules = [dst] if dst else _RULES
    by_rule = [_upcoming(when, zone, rule, period, after_ms, count) for rule in rules]
    differ = by_rule[0] != by_rule[-1]
    if as_json:
        print_json([instant_json(ms, zone) for ms in by_rule[0].instants])
        if differ:
            say("Note: these are the runs of --dst literal. Those of --dst once differ.", err=True)
        return
    say_wrapped(f"{timing.describe(when, calendar)} ({zone})")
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


def _check(period: "Period", when: "When", zone: str, after_ms: int) -> None:
    from schedsup.entries.periods import find_fault

    if found := find_fault(period, when, zone, after_ms):
        key, fault = found
        hint = "WHEN" if key == "when" else f"--{key.replace('_', '-')}"
        raise click.BadParameter(fault.message, param_hint=hint)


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
    if period.calendar and period.end is None and len(instants) < count and timing.recurs(when):
        period.calendar.check_known(last_ms + timing.YEAR_MS, zone)  # it may be cut short
    return _Upcoming(instants, [n.text for n in notes if period.holds(n.instant_ms, zone)])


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
