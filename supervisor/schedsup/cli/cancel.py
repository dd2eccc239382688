"""`schedsup cancel`."""

from typing import TYPE_CHECKING

import click

from schedsup.cli.options import complete_names, json_option, service_options
from schedsup.cli.output import print_json, say

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service
    from schedsup.service.views import RecordView

_POLL_S = 0.05


@click.command()
@click.argument("ref", metavar="NAME|TICKET", shell_complete=complete_names)
@json_option
@service_options
def cancel(target: "Target", ref: str, as_json: bool) -> None:
    """End a run, and wait until its processes are gone.

    A schedule's NAME stands for its run, or else for the occurrence that it has waiting.
    """
    from schedsup.runtime.connect import call

    async def end(service: "Service") -> "RecordView":
        return await until_ended(service, await service.cancel(ref))

    report(call(target, end), as_json)


async def until_ended(service: "Service", record: "RecordView") -> "RecordView":
    import trio

    while record.state == "running" or record.disposition == "queued":
        await trio.sleep(_POLL_S)
        record = await service.run(record.id)
    return record


def report(record: "RecordView", as_json: bool, *, err: bool = False) -> None:
    from schedsup.cli.records import result

    if as_json:
        print_json(record)
    else:
        ticket = f" (ticket {record.ticket})" if record.ticket else ""
        say(f"{record.schedule}: {result(record).text}{ticket}", err=err)
