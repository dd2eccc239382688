"""`schedsup schedule disable` and `enable`."""

from typing import TYPE_CHECKING, Literal

import click

from schedsup.cli.options import complete_names, json_option, service_options
from schedsup.cli.output import print_json, say_wrapped, viewer_zone
from schedsup.cli.resources import revision_option
from schedsup_actors.model.errors import RequestError

if TYPE_CHECKING:
    from schedsup.service.core import Service
    from schedsup.service.disables import EnableRequest

_glob = click.argument("glob", shell_complete=complete_names)


@click.command()
@_glob
@click.option("--for", "duration", metavar="DURATION", help="Lift this disable after so long.")
@click.option("--reason", metavar="TEXT", help="Why, for `show` and the dashboard.")
@revision_option
@json_option
@service_options
async def disable(
    service: "Service",
    glob: str,
    duration: str | None,
    reason: str | None,
    revision: int | None,
    as_json: bool,
) -> None:
    """Stop schedules from running, by a name or a glob. A run in progress goes on."""
    from schedsup.service.disables import DisableRequest

    if revision is not None and (duration, reason) != (None, None):
        raise click.UsageError("--revision cannot go with --for or --reason")
    request = DisableRequest(glob, until=duration, reason=reason)
    await _switch(service, "disable", request, revision, as_json)


@click.command()
@_glob
@revision_option
@json_option
@service_options
async def enable(service: "Service", glob: str, revision: int | None, as_json: bool) -> None:
    """Lift disables, by a name or a glob. The time in between does not count as missed."""
    from schedsup.service.disables import EnableRequest

    await _switch(service, "enable", EnableRequest(glob), revision, as_json)


async def _switch(
    service: "Service",
    verb: Literal["enable", "disable"],
    request: "EnableRequest",
    revision: int | None,
    as_json: bool,
) -> None:
    from schedsup.cli.tables import moment
    from schedsup.contract.resource import Edit
    from schedsup.service.disables import switch_all
    from schedsup_actors.model.records import RecordFilter

    if revision is not None:
        await service.edit(Edit(verb, request.names, revision=revision))
        return await print_switched(service, request.names, as_json)
    done = await switch_all(getattr(service, verb), request)
    if not RecordFilter(request.names).is_glob:
        return await print_switched(service, request.names, as_json)
    if not done.matched:
        raise RequestError(f"no schedule matches {request.names!r}", code="schedule_not_found")
    if as_json:
        return print_json(done)
    until = f", until {moment(done.until, viewer_zone())}" if done.until else ""
    counts = f"{done.changed:,} of the {done.matched:,} that match"
    return say_wrapped(f"{verb.capitalize()}d {counts}{until}.")


async def print_switched(service: "Service", name: str, as_json: bool) -> None:
    from schedsup.cli.tables import say_next

    found = await service.schedule(name)
    if not as_json:
        say_next(found)
    elif found.source == "resource":
        print_json((await service.resource(name)).masked())
    else:
        print_json(found)
