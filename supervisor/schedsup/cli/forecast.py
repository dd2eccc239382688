"""`schedsup forecast`, and the lines of it that `status` shows."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.layout import Column, print_table, time_cells
from schedsup.cli.options import json_option, service_options
from schedsup.cli.output import local_and_utc, print_json, say, say_wrapped, viewer_zone

if TYPE_CHECKING:
    from schedsup.service.core import Service
    from schedsup.service.timeline_views import Collision, ForecastView

_SHOWN_IN_STATUS = 5
_MAX_NOTES = 10


@click.command()
@click.argument("words", metavar="[SEARCH]", nargs=-1)
@click.option("--within", metavar="DURATION", default="24h", help="24h by default; up to 366d.")
@json_option
@service_options
async def forecast(service: "Service", words: tuple[str, ...], within: str, as_json: bool) -> None:
    """Show which runs would get in each other's way.

    It goes by how long each schedule's latest runs took. SEARCH picks the sessions that have
    those words in their ID, or in a schedule's name.
    """
    from schedsup.service.timeline_views import MAX_AHEAD_MS, ForecastQuery
    from schedsup_actors.timing import parse_duration

    if not 0 < (within_ms := parse_duration(within)) <= MAX_AHEAD_MS:
        raise click.BadParameter("it must be over 0s, and at most 366d", param_hint="--within")
    found = await service.forecast(ForecastQuery(within_ms, " ".join(words), thorough=True))
    if as_json:
        print_json(found)
        return
    if found.collisions:
        _print_collisions(found.collisions)
    else:
        say(
            f"No collision is foreseen within {within}."
            if found.sessions
            else "No session matches."
        )
    for note in _notes(found):
        say_wrapped(f"Note: {note}")


async def print_coming_collisions(service: "Service") -> None:
    """Only those that lose a run: to wait is what `queue-one` is for."""
    from schedsup.service.timeline_views import ForecastQuery
    from schedsup_actors.model.errors import RequestError

    try:
        found = await service.forecast(ForecastQuery())
    except RequestError as error:
        if error.code != "route_not_found":  # an older supervisor has no such route
            raise
        return
    if losses := [one for one in found.collisions if one.fate != "waits"]:
        say("Runs that would be lost in the next 24h (`schedsup forecast` has more):")
        _print_collisions(losses[:_SHOWN_IN_STATUS])
        say()


def _print_collisions(collisions: "list[Collision]") -> None:
    zone = viewer_zone()
    columns = [Column("FIRST"), Column("TIMES"), Column("SESSION"), Column("COLLISION", 30)]
    rows = [
        (time_cells(one.first_ms, zone)[0], f"{one.times:,}", one.session, one.words)
        for one in collisions
    ]
    print_table(columns, rows)


def _notes(found: "ForecastView") -> list[str]:
    notes, zone = [], viewer_zone()
    for session, part in found.coverage.items():
        if part.until_ms is not None:
            notes.append(
                f"{session} is checked only until {local_and_utc(part.until_ms, zone)[0]}."
            )
        if part.left_out:
            notes.append(f"{session} is checked without {part.left_out:,} of its schedules.")
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = ["so are more sessions: see --json, or narrow the search."]
    if found.unchecked:
        notes.append(f"at least {found.unchecked:,} more sessions are not checked: give a search.")
    if unmeasured := sum(part.unmeasured for part in found.coverage.values()):
        notes.append(f"schedules with no run to go by are taken to end at once ({unmeasured:,}).")
    if steps := sum(part.steps for part in found.coverage.values()):
        notes.append(f"steps of pipelines are not foreseen ({steps:,}).")
    return notes
