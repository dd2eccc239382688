"""What `status` prints: what is wrong, what runs, what is next, and then the supervisor's facts."""

from collections.abc import Sequence

from schedsup.cli.layout import UTC, Cell, Column, Styled, print_table, time_cells
from schedsup.cli.output import now_ms, print_facts, say, say_wrapped, span, viewer_zone
from schedsup.cli.tables import AT_ONCE, moment, print_records
from schedsup.service.views import Attention, ScheduleView, StatusView
from schedsup_actors.timing import parse_instant

_SHOWN = 10  # of what is next, and of what is disabled


def print_trouble(status: StatusView) -> None:
    """Ends with an empty line, as each part of the overview does."""
    if status.supervisor == "stopped":
        say_wrapped("No supervisor is running: nothing starts until `schedsup run`, or a tick.")
    _print_problems(status)
    if not status.attention:
        if status.supervisor != "stopped" and not status.problems:
            say("Nothing needs attention.")
        say()
        return
    if status.supervisor == "stopped" or status.problems:
        say()
    columns = (Column("NEEDS ATTENTION"), Column("WHY", 24), Column("DUE", optional=1))
    rows = [_attention_row(each) for each in status.needing_attention]
    print_table((*columns, Column("TICKET")), rows)
    _end_part(status.attention - len(rows))


def _print_problems(status: StatusView) -> None:
    for problem in status.problems:
        print_facts([("Problem", problem)])


def _attention_row(attention: Attention) -> tuple[Cell, ...]:
    record = attention.record
    due = time_cells(parse_instant(record.scheduled_for), viewer_zone())[0] if record else ""
    ticket = Styled((record and record.ticket) or "", "dim")
    return attention.schedule, Styled(attention.words, "red"), due, ticket


def print_activity(status: StatusView, schedules: Sequence[ScheduleView]) -> None:
    """`schedules` are the first by name, and may not be all."""
    if status.open:
        print_records(status.open, title="IN PROGRESS")
        _end_part(status.running + status.queued - len(status.open))
    coming = [s for s in schedules if s.next_at or s.first_run_due or s.overdue or s.unseen]
    coming = [each for each in coming if each.enabled and not each.after]
    coming.sort(key=lambda each: "" if each.first_run_due else each.next_at or "")
    if coming:
        columns = (Column("NEXT"), Column("DUE"), UTC, Column("IN"), Column("WHEN", 24, 1))
        print_table(columns, [_coming_row(each) for each in coming[:_SHOWN]])
        _end_part(len(coming) - _SHOWN)
    if disabled := [each for each in schedules if not each.enabled]:
        rows = [_disabled_row(each) for each in disabled[:_SHOWN]]
        print_table((Column("DISABLED"), Column("UNTIL"), Column("REASON", 24)), rows)
        _end_part(len(disabled) - _SHOWN)
    if status.schedules > len(schedules):
        say_wrapped(
            f"Only the first {len(schedules):,} schedules by name were searched for what is next"
            " or disabled: see `schedsup schedule list`.\n"
        )


def _coming_row(schedule: ScheduleView) -> tuple[Cell, ...]:
    if schedule.overdue:
        return schedule.name, "overdue", "", "", schedule.description
    if schedule.first_run_due or not schedule.next_at:
        due = AT_ONCE if schedule.first_run_due else "not planned yet"
        return schedule.name, due, "", "", schedule.description
    ms = parse_instant(schedule.next_at)
    wait = span(max(0, ms - now_ms()))
    return schedule.name, *time_cells(ms, schedule.timezone), wait, schedule.description


def _disabled_row(schedule: ScheduleView) -> tuple[Cell, ...]:
    until = schedule.disabled_until
    end = time_cells(parse_instant(until), viewer_zone())[0] if until else "it is enabled"
    return schedule.name, end, schedule.disabled_reason or ""


def _end_part(more: int) -> None:
    say(f"and {more:,} more\n" if more > 0 else "")


def print_summary(status: StatusView) -> None:
    """The overview without its tables."""
    _print_problems(status)
    print_counts(status)


def print_counts(status: StatusView) -> None:
    is_cut_off = status.supervisor == "stopped" and status.running > 0
    cut_off = " (cut off: the next start records how)" * is_cut_off
    facts = [
        ("Supervisor", status.supervisor + (f" (process {status.pid})" if status.pid else "")),
        ("Config", status.config),
        ("State", status.state_dir),
        ("Schedules", f"{status.schedules:,}, of which {status.enabled:,} enabled"),
        ("Runs", f"{status.running:,} running{cut_off}, {status.queued:,} waiting"),
        ("Next", status.next_wake_at and moment(status.next_wake_at, viewer_zone())),
    ]
    for replica in status.replicas:
        about = f"{replica.state}, {replica.schedules:,} schedules, config {replica.config}"
        facts.append(("Replica", f"{replica.id} on {replica.host}: {about}"))
    print_facts(facts)
