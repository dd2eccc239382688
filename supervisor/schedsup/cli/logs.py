"""`schedsup logs`."""

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from schedsup.cli.options import complete_names, json_option, service_options
from schedsup.cli.output import print_json

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service

_POLL_S = 0.1
# Every control character but tabs, line ends and the escapes that set a colour.
_STEERING = re.compile(rb"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]|\xc2[\x80-\x9f]")


@click.command()
@click.argument("ref", metavar="NAME|TICKET", shell_complete=complete_names)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@json_option
@service_options
def logs(target: "Target", ref: str, follow: bool, as_json: bool) -> None:
    """Print a run's output.

    A schedule's NAME stands for its latest run.
    """
    from schedsup.runtime.connect import call

    output = bytearray()

    async def read(service: "Service") -> str:
        ticket = (await service.run(ref)).ticket or ref
        await copy_output(service, ticket, follow, output.extend if as_json else write_output)
        return ticket

    ticket = call(target, read)
    if as_json:
        print_json({"ticket": ticket, "output": output.decode(errors="replace")})


async def copy_output(
    service: "Service", ticket: str, follow: bool, write: Callable[[bytes], None]
) -> None:
    import trio

    offset = 0
    while True:
        chunk = await service.output(ticket, offset)
        write(chunk.data)
        offset = chunk.offset
        if chunk.data:
            continue
        if chunk.done or not follow:
            return
        await trio.sleep(_POLL_S)


def write_output(data: bytes) -> None:
    """Byte for byte, except that a job is not to steer the reader's terminal."""
    if sys.stdout.isatty():
        data = _STEERING.sub("\N{REPLACEMENT CHARACTER}".encode(), data)
    click.echo(data, nl=False)
