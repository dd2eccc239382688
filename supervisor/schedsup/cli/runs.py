"""`schedsup history`, `cost`, `logs` and `cancel`: the commands on runs."""

import re
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from schedsup.cli.options import complete_names, json_option, service_options
from schedsup.cli.output import print_json, say, viewer_zone

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service
    from schedsup.service.views import HistoryRow, RecordView

_STATES = ("running", "completed", "failed", "indeterminate", "queued", "skipped", "rejected")


@click.command()
@click.argument("name", required=False, shell_complete=complete_names)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    metavar="N",
    help="How many rows; 50 by default.",
)
@click.option(
    "--state",
    type=click.Choice(_STATES, case_sensitive=False),
    metavar="STATE",
    help=f"{', '.join(_STATES[:-1])} or {_STATES[-1]}.",
)
@click.option("--reason", metavar="REASON", help="A reason or an error code, such as timeout.")
@click.option("--session", metavar="ID", help="Only this session's.")
@click.option("--since", metavar="TIME", help="Decided at this time or later, or within 2h, say.")
@click.option("--until", metavar="TIME", help="Decided before this time, or this long ago.")
@click.option("--before", metavar="ID", help="Go on after this record, the last of a page.")
@json_option
@service_options
def history(target: "Target", name: str | None, limit: int, as_json: bool, **filters: Any) -> None:
    """Show what ran, what did not, and why.

    The newest come first. NAME picks one schedule, or with * and ? all that match. A streak of
    skips is one row, unless --state, --reason or --json is given.
    """
    from schedsup.cli.tables import print_history
    from schedsup.runtime.connect import call

    for key in ("since", "until"):
        if filters[key] is not None:
            filters[key] = _instant(key, filters[key])
    if as_json:
        print_json(call(target, lambda service: service.history(name, limit, **filters)))
    elif rows := call(target, lambda service: _history_rows(service, name, limit, filters)):
        print_history(rows)
    elif any(value is not None for value in filters.values()):
        say("No record matches.")
    else:
        say(f"Nothing is recorded for {name}." if name else "Nothing is recorded yet.")


async def _history_rows(
    service: "Service", name: str | None, limit: int, filters: dict[str, Any]
) -> list["HistoryRow"]:
    from schedsup.service.views import MAX_PAGE

    rows: list[HistoryRow] = []
    while size := min(limit - len(rows), MAX_PAGE):
        page = await service.history_rows(name, size, **filters)
        rows += page.rows
        if page.older is None:
            break
        filters = filters | {"before": page.older}
    return rows


@click.command()
@click.option("--since", metavar="TIME", help="From this time on, or within 7d, say.")
@json_option
@service_options
def cost(target: "Target", since: str | None, as_json: bool) -> None:
    """Show agents' runs, tokens and dollars, by schedule.

    It counts the runs with a prompt that the history still has.
    """
    from schedsup.cli.tables import print_costs
    from schedsup.runtime.connect import call

    instant = None if since is None else _instant("since", since)
    costs = call(target, lambda service: service.cost(instant))
    if as_json:
        print_json(costs)
    elif costs:
        print_costs(costs)
    else:
        say("No run with a prompt is recorded" + (" in that time." if since else " yet."))


def _instant(key: str, text: str) -> str:
    """Fixed here, so that it is in the zone that the table shows, and the same for every page."""
    from schedsup.service.history_filters import read_moment
    from schedsup_actors.timing import format_instant

    return format_instant(read_moment(key, text, int(time.time() * 1000), viewer_zone()))


_OUTPUT_POLL_S = 0.1
_END_POLL_S = 0.05
# Every control character but tabs, line ends and the escapes that set a colour.
_TERMINAL_CONTROL = re.compile(
    rb"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]|\xc2[\x80-\x9f]"
)


@click.command()
@click.argument("ref", metavar="NAME|TICKET", shell_complete=complete_names)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--transcript", is_flag=True, help="Print an agent's messages and tool calls.")
@json_option
@service_options
def logs(target: "Target", ref: str, follow: bool, transcript: bool, as_json: bool) -> None:
    """Print a run's output.

    A schedule's NAME stands for its latest run.
    """
    from schedsup.runtime.connect import call

    if transcript:
        from schedsup.cli.transcripts import print_transcript

        call(target, lambda service: print_transcript(service, ref, follow, as_json))
        return
    output = bytearray()

    async def read(service: "Service") -> str:
        ticket = (await service.run(ref)).ticket or ref
        write = output.extend if as_json else write_output
        if not await copy_output(service, ticket, follow, write) and not as_json:
            say(f"Run {ticket} has no output.", err=True)
        return ticket

    ticket = call(target, read)
    if as_json:
        print_json({"ticket": ticket, "output": output.decode(errors="replace")})


async def copy_output(
    service: "Service", ticket: str, follow: bool, write: Callable[[bytes], None]
) -> bool:
    """Whether there was any output, or a notice in its place."""
    import trio

    offset, notice = 0, None
    while True:
        chunk = await service.output(ticket, offset)
        if chunk.dropped:
            say(f"{chunk.dropped:,} bytes were dropped here: see output_per_run.", err=True)
        if chunk.notice and chunk.notice != notice:
            say(notice := chunk.notice, err=True)
        write(chunk.data)
        offset = chunk.offset
        if chunk.data:
            continue
        if chunk.done or not follow:
            return bool(offset or notice)
        await trio.sleep(_OUTPUT_POLL_S)


def write_output(data: bytes) -> None:
    """Byte for byte, except that a job is not to steer the reader's terminal."""
    if sys.stdout.isatty():
        data = _TERMINAL_CONTROL.sub("\N{REPLACEMENT CHARACTER}".encode(), data)
    click.echo(data, nl=False)


@click.command()
@click.argument("ref", metavar="NAME|TICKET", shell_complete=complete_names)
@json_option
@service_options
def cancel(target: "Target", ref: str, as_json: bool) -> None:
    """End a run, and wait until its processes are gone.

    A schedule's NAME stands for its whole backfill, or else its run, or else what it has waiting.
    """
    from schedsup.runtime.connect import call

    async def end(service: "Service") -> "RecordView":
        return await until_ended(service, await service.cancel(ref))

    print_result(call(target, end), as_json)


async def until_ended(service: "Service", record: "RecordView") -> "RecordView":
    import trio

    while record.state == "running" or record.disposition == "queued":
        await trio.sleep(_END_POLL_S)
        record = await service.run(record.id)
    return record


def print_result(record: "RecordView", as_json: bool, *, err: bool = False) -> None:
    from schedsup.cli.tables import result

    if as_json:
        print_json(record)
    else:
        ticket = f" (ticket {record.ticket})" if record.ticket else ""
        say(f"{record.schedule}: {result(record).text}{ticket}", err=err)
