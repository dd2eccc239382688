"""What `status` shows, and schedules as a table."""

from collections.abc import Sequence

from schedsup.cli.output import Cell, Column, Styled, print_table, say, say_wrapped
from schedsup.cli.records import print_records, result
from schedsup.cli.times import local_and_utc, now_ms, span, viewer_zone
from schedsup.views import ScheduleView, StatusView
from schedsup_actors.timing import parse_instant

_COLUMNS = (
    Column("SCHEDULE"),
    Column("NEXT"),
    Column("UTC"),
    Column("LAST", wraps_at=18),
    Column("WHEN", wraps_at=20, optional=True),
)


def print_overview(status: StatusView, schedules: Sequence[ScheduleView]) -> None:
    pid = f" (process {status.pid})" if status.pid else ""
    say(f"Supervisor  {status.supervisor}{pid}")
    if status.config:
        say(f"Config      {status.config}")
    say(f"State       {status.state_dir}")
    say(f"Schedules   {status.schedules:,}, of which {status.enabled:,} enabled")
    cut_off = " (cut off: the next start records how)" * _was_cut_off(status)
    say(f"Runs        {status.running:,} running{cut_off}, {status.queued:,} waiting")
    if status.next_wake_at:
        say(f"Next        {moment(status.next_wake_at, viewer_zone())}")
    for problem in status.problems:
        say_wrapped(f"Problem     {problem}")
    if status.open:
        say()
        print_records(status.open)
    if schedules:
        say()
        print_schedules(schedules)
    if (more := status.schedules - len(schedules)) > 0:
        say(f"and {more:,} more")


def _was_cut_off(status: StatusView) -> bool:
    return status.supervisor == "stopped" and status.running > 0


def moment(instant: str, zone: str) -> str:
    ms = parse_instant(instant)
    local, utc = local_and_utc(ms, zone)
    return f"{local}{f' ({utc} UTC)' if utc else ''}, in {span(max(0, ms - now_ms()))}"


def print_schedules(schedules: Sequence[ScheduleView]) -> None:
    print_table(_COLUMNS, [_row(schedule) for schedule in schedules])


def _row(schedule: ScheduleView) -> tuple[Cell, ...]:
    upcoming: tuple[Cell, Cell] = (Styled("-" if schedule.enabled else "disabled", "dim"), "")
    if schedule.next_at:
        upcoming = local_and_utc(parse_instant(schedule.next_at), schedule.timezone)
    last = result(schedule.last) if schedule.last else ""
    return schedule.name, *upcoming, last, schedule.description
