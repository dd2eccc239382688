"""`schedsup schedule`: the commands for a schedule of any source."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from schedsup.cli import disables, entries, resources, self_schedules
from schedsup.cli.options import (
    FAILED,
    complete_names,
    json_option,
    narrowing_options,
    parse_json,
    project_options,
    service_options,
)
from schedsup.cli.output import print_json, say, say_wrapped
from schedsup.cli.runs import copy_output, print_result, until_ended, write_output
from schedsup.cli.suggestions import Group, did_you_mean
from schedsup_actors.model.errors import RequestError

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service
    from schedsup.service.views import RecordView, RunRequest

_ALL = 10**9
_name = click.argument("name", shell_complete=complete_names)


@click.group(
    cls=Group,
    commands=[
        disables.disable,
        disables.enable,
        entries.add,
        entries.remove,
        resources.create,
        resources.update,
        resources.delete,
        self_schedules.self_,
    ],
)
@project_options
def schedule() -> None:
    """List, run and edit schedules."""


@schedule.command("list")
@click.option("--session", metavar="ID|NAME", help="Only this session's.")
@click.option("--prefix", metavar="TEXT", help="Only names that start with this.")
@click.option("--after", metavar="NAME", help="Only names that sort after this.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, _ALL),
    default=100,
    show_default=True,
    metavar="N",
    help="The most stored entries to show.",
)
@json_option
@service_options
async def list_(
    service: "Service",
    session: str | None,
    prefix: str | None,
    after: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show each schedule's next run and last result, by name."""
    from schedsup.cli.tables import print_schedules

    session_id = None if session is None else await _session_id(service, session)
    others = await service.timetable(_ALL, after, prefix, session_id, stored=False)
    stored = await service.timetable(limit + 1, after, prefix, session_id, stored=True)
    by_name = {each.name: each for each in (*stored[:limit], *others)}
    found = [by_name[name] for name in sorted(by_name)]
    if as_json:
        print_json(found)
    elif found:
        print_schedules(found)
    elif not stored:
        say("There are no schedules.")
    if len(stored) > limit:
        go_on = f", or go on with --after {stored[limit - 1].name}" if limit else ""
        say_wrapped(f"There are more stored entries: raise --limit{go_on}", err=True)


async def _session_id(service: "Service", reference: str) -> str:
    sessions = await service.sessions()
    ids = {s.name: s.id for s in sessions} | {s.id: s.id for s in sessions}
    if reference not in ids:
        message = f"there is no session {reference!r}{did_you_mean(reference, ids)}"
        raise RequestError(message, code="session_not_found")
    return ids[reference]


@schedule.command()
@_name
@json_option
@service_options
async def show(service: "Service", name: str, as_json: bool) -> None:
    """Show one schedule, but not its prompt.

    With --json, a contract resource is printed in the contract's own form.
    """
    from schedsup.cli.tables import print_schedule

    found = await service.schedule(name)
    resource = await service.resource(name) if found.source == "resource" else None
    if as_json:
        print_json(resource.masked() if resource else found)
    else:
        print_schedule(found, resource.revision if resource else None)


@schedule.command()
@click.argument("name", required=False, shell_complete=complete_names)
@json_option
@service_options
async def status(service: "Service", name: str | None, as_json: bool) -> None:
    """Show how a schedule stands; without a NAME, how all of them do."""
    from schedsup.cli.overview import print_summary
    from schedsup.cli.tables import print_schedules

    if name is not None:
        found = await service.schedule(name)
        print_json(found) if as_json else print_schedules([found])
    elif as_json:
        print_json(await resources.overall_status(service))
    else:
        print_summary(await service.status())


@schedule.command()
@_name
@narrowing_options
@click.option(
    "--payload",
    metavar="JSON",
    callback=lambda _, __, text: None if text is None else parse_json(text),
    help="Data for this run alone.",
)
@click.option("--at", metavar="TIME", help="Run this past occurrence, or this day's.")
@click.option("--since", metavar="TIME", help="Run each past occurrence from this time or day.")
@click.option("--until", metavar="TIME", help="Through this time or day. By default, until now.")
@click.option("--failed", is_flag=True, help="Of those, only what has not completed.")
@click.option("--only", is_flag=True, help="Without the steps after it.")
@click.option("--dry-run", is_flag=True, help="List those occurrences, and run nothing.")
@json_option
@service_options
def run(target: "Target", name: str, as_json: bool, **given: Any) -> None:
    """Run a schedule now, and print its output.

    It exits with 1 unless the run completes.
    Its overlap policy applies. Its own occurrences are not moved.

    With --at or --since it is a backfill: past occurrences run one at a time, oldest first, and
    behind timed runs. A TIME without an offset is in the schedule's zone.
    """
    from schedsup.entries.requests import read_narrowing
    from schedsup.runtime.connect import call
    from schedsup.service.backfills import read_period
    from schedsup.service.views import RunRequest

    request = RunRequest(**given)
    read_narrowing(None, None, None, request.payload)  # one that is too large is not even sent
    work = _run_now if read_period(request) is None else _backfill
    try:
        has_completed = call(target, lambda service: work(service, name, request, as_json))
    except KeyboardInterrupt:
        if work is _run_now:
            say(
                f"If a supervisor has the run, it goes on until `schedsup cancel {name}`.", err=True
            )
        elif not request.dry_run:
            say_wrapped(
                f"The rest is kept for a supervisor, until `schedsup cancel {name}`.", err=True
            )
        raise
    if not has_completed:
        raise click.exceptions.Exit(FAILED)


async def _run_now(service: "Service", name: str, request: "RunRequest", as_json: bool) -> bool:
    record = await service.trigger(name, request)
    await _show_output(service, record, as_json)
    record = await until_ended(service, record)
    print_result(record, as_json, err=True)
    return record.state == "completed"


async def _backfill(service: "Service", name: str, request: "RunRequest", as_json: bool) -> bool:
    from schedsup.cli import backfill

    zone = (await service.schedule(name)).timezone
    first = await service.trigger(name, request)
    if not first.id:
        if as_json:
            print_json(first.occurrences)
        elif first.occurrences:
            backfill.print_dry_run(first, zone)
        else:
            say_wrapped(f"{name}: each of those has completed, or is about to run.", err=True)
        return await backfill.report_steps_left(service, first, request) or request.dry_run
    if len(first.occurrences) == 1:
        await _show_output(service, first, as_json)
    went_well = backfill.report(first, await backfill.follow(service, first), zone, as_json)
    return await backfill.report_steps_left(service, first, request) and went_well


async def _show_output(service: "Service", record: "RecordView", as_json: bool) -> None:
    if not as_json:
        with suppress(BrokenPipeError):
            await copy_output(service, record.id, True, write_output)


@schedule.command()
@_name
@json_option
@service_options
async def reset(service: "Service", name: str, as_json: bool) -> None:
    """Let a schedule run again after the clock was wrongly set ahead."""
    await service.control(name, "reset")
    await disables.print_switched(service, name, as_json)
