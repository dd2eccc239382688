"""Schedules, records and costs, as tables and text."""

from collections.abc import Sequence

from schedsup.cli.layout import UTC, Cell, Column, Styled, print_table, time_cells
from schedsup.cli.output import (
    local_and_utc,
    now_ms,
    print_facts,
    say_wrapped,
    span,
    viewer_zone,
)
from schedsup.service.costs import ScheduleCost
from schedsup.service.job_summary import JobSummary
from schedsup.service.outcomes import outcome_in_words
from schedsup.service.views import HistoryRow, ScheduleView
from schedsup_actors.model.records import RecordView
from schedsup_actors.timing import format_duration, parse_instant

AT_ONCE = "at the next tick or start"
_SCHEDULE_COLUMNS = (
    Column("SCHEDULE"),
    Column("NEXT"),
    UTC,
    Column("LAST", wraps_at=26),
    Column("WHEN", wraps_at=20, optional=1),
    Column("SESSION", optional=1),
)


def moment(instant: str, zone: str) -> str:
    ms = parse_instant(instant)
    local, utc = local_and_utc(ms, zone)
    return f"{local}{f' ({utc} UTC)' if utc else ''}, in {span(max(0, ms - now_ms()))}"


def print_schedules(schedules: Sequence[ScheduleView]) -> None:
    print_table(_SCHEDULE_COLUMNS, [_schedule_row(schedule) for schedule in schedules])


def _schedule_row(schedule: ScheduleView) -> tuple[Cell, ...]:
    upcoming: tuple[Cell, Cell] = (Styled(_no_time(schedule), "dim"), "")
    if schedule.first_run_due:
        upcoming = (AT_ONCE, "")
    elif schedule.next_at:
        upcoming = time_cells(parse_instant(schedule.next_at), schedule.timezone)
    last = result(schedule.last) if schedule.last else ""
    source = "" if schedule.source == "config" else f" [{schedule.source}]"
    shared = "" if schedule.session == schedule.name else schedule.session
    return schedule.name + source, *upcoming, last, schedule.description, shared


def _no_time(schedule: ScheduleView) -> str:
    if not schedule.enabled:
        return "disabled"
    if schedule.overdue:
        return "overdue"
    return "as a step" if schedule.after else "-"


def _upcoming(schedule: ScheduleView) -> str:
    later = schedule.next_at and moment(schedule.next_at, schedule.timezone)
    if not schedule.enabled:
        until = schedule.disabled_until and moment(schedule.disabled_until, schedule.timezone)
        return f"none: it is disabled until {until}" if until else "none: it is disabled"
    if schedule.after:
        return schedule.when
    if schedule.first_run_due:
        return AT_ONCE + (f", and then {later}" if later else "")
    if schedule.overdue:
        return f"overdue: it follows catch_up {AT_ONCE}"
    if not later and schedule.end_at and parse_instant(schedule.end_at) < now_ms():
        return "none: it has ended"
    if schedule.unseen and schedule.when.startswith("every") and not schedule.start_at:
        return f"one period after {AT_ONCE.removeprefix('at ')}"
    return later or (
        "none: its time has passed" if schedule.when[:3] == "at " else "none is planned"
    )


def say_next(schedule: ScheduleView) -> None:
    zone = "" if schedule.description.endswith(" UTC") else f" ({schedule.timezone})"
    say_wrapped(f"{schedule.name}: {schedule.description}{zone}")
    say_wrapped(f"Next run: {_upcoming(schedule)}")


def print_schedule(schedule: ScheduleView, revision: int | None) -> None:
    last, attention = schedule.last, schedule.attention
    is_plain = schedule.after or schedule.description.lower() == schedule.when.lower()
    job = _job_facts(schedule.job or JobSummary())
    runs = schedule.runner if not any(job.values()) else None
    max_delay = format_duration(schedule.max_delay_ms)
    facts = {
        "Name": schedule.name,
        "About": schedule.about,
        "Attention": attention and not (last and attention.record == last) and attention.words,
        "Runs": f"a prompt to its {schedule.runner}, {schedule.mode}"
        if schedule.has_prompt
        else runs,
        **job,
        "Payload": schedule.has_payload and "set",
        "When": schedule.description + ("" if is_plain else f" ({schedule.when})"),
        "Zone": f"{schedule.timezone}, dst {schedule.dst}",
        "Start": schedule.start_at and moment(schedule.start_at, schedule.timezone),
        "End": schedule.end_at and moment(schedule.end_at, schedule.timezone),
        "Next": _upcoming(schedule),
        "Reason": schedule.disabled_reason,
        "Last": last and _last_run(last, schedule.timezone),
        "Source": schedule.source + ("" if revision is None else f", at revision {revision}"),
        "Session": schedule.session != schedule.name and schedule.session,
        "Overlap": schedule.overlap,
        "Catch-up": f"{schedule.catch_up}, for runs over {max_delay} late",
        "Jitter": schedule.jitter_ms and _jitter(schedule),
        "Timeout": schedule.timeout_ms and format_duration(schedule.timeout_ms),
        "Retries": schedule.retries,
        "Stale after": schedule.expect_within_ms and format_duration(schedule.expect_within_ms),
        "Slow after": schedule.warn_after_ms and format_duration(schedule.warn_after_ms),
    }
    if schedule.after:  # it has no timing of its own, and its occurrences all wait their turn
        facts |= {"Overlap": None, "Catch-up": None}
    print_facts(list(facts.items()))


def _last_run(record: RecordView, zone: str) -> str:
    due = local_and_utc(parse_instant(record.scheduled_for), zone)[0]
    ticket = f" (ticket {record.ticket})" if record.ticket else ""
    return f"{outcome_in_words(record)}, due {due}{ticket}"


def _jitter(schedule: ScheduleView) -> str:
    if schedule.jitter_ms > schedule.max_delay_ms:
        return f"{format_duration(schedule.max_delay_ms)}, capped by max_delay"
    return format_duration(schedule.jitter_ms)


def _job_facts(job: JobSummary) -> dict[str, str | None]:
    return {
        "Command": job.command,
        "Function": job.python,
        "POST to": job.url,
        "Agent": job.agent,
        "Model": job.model,
        "Precheck": job.precheck,
        "Input": job.input,
        "Verify": job.verify,
        "Folder": job.cwd,
        "User": job.user,
        "Withheld": ", ".join(job.withheld),
    }


_NOTABLY_LATE_MS = 1000
_RECORD_COLUMNS = (
    Column("SCHEDULE"),
    Column("DUE"),
    UTC,
    Column("RESULT", wraps_at=26),
    Column("TOOK", optional=1),
    Column("COST", optional=1),
    Column("TICKET"),
    Column("LATE", optional=1),
)
_STYLES = {
    "completed": "green",
    "running": "cyan",
    "queued": "cyan",
    "skipped": "yellow",
    "rejected": "red",
    "failed": "red",
    "indeterminate": "magenta",
}


def print_records(
    records: Sequence[RecordView], zone: str | None = None, title: str = "SCHEDULE"
) -> None:
    zone = zone or viewer_zone()
    print_table(
        (Column(title), *_RECORD_COLUMNS[1:]), [_record_row(record, zone) for record in records]
    )


def print_history(rows: Sequence[HistoryRow]) -> None:
    zone = viewer_zone()
    print_table(_RECORD_COLUMNS, [_record_row(row.record, zone, row.oldest) for row in rows])


def _record_row(
    record: RecordView, zone: str, oldest: RecordView | None = None
) -> tuple[Cell, ...]:
    """`oldest` is the start of the streak that the record stands for."""
    outcome = result(record)
    if oldest is not None:
        since, _ = time_cells(parse_instant(oldest.scheduled_for), zone)
        start = f"{outcome.text}, since "
        outcome = Styled(start + since.text, outcome.style, f"{start}{since.brief}")
    late_ms = 0 if record.backfill else record.late_ms or 0
    return (
        record.schedule,
        *time_cells(parse_instant(record.scheduled_for), zone),
        outcome,
        "" if record.duration_ms is None else span(record.duration_ms),
        "" if record.cost_usd is None else f"${record.cost_usd:.2f}",
        Styled(record.ticket or "", "dim"),
        span(late_ms) if late_ms >= _NOTABLY_LATE_MS else "",
    )


def print_costs(costs: Sequence[ScheduleCost]) -> None:
    zone = viewer_zone()
    tokens = [cost.tokens for cost in costs if cost.tokens is not None]
    dollars = [cost.cost_usd for cost in costs if cost.cost_usd is not None]
    total = ScheduleCost(
        "(total)",
        min(cost.first_at for cost in costs),
        sum(cost.runs for cost in costs),
        sum(tokens) if tokens else None,
        sum(dollars) if dollars else None,
    )
    rows = [
        (
            cost.schedule,
            f"{cost.runs:,}",
            "-" if cost.tokens is None else f"{cost.tokens:,}",
            "-" if cost.cost_usd is None else f"${cost.cost_usd:,.2f}",
            time_cells(parse_instant(cost.first_at), zone)[0],
        )
        for cost in ((*costs, total) if len(costs) > 1 else costs)
    ]
    print_table([Column(title) for title in ("SCHEDULE", "RUNS", "TOKENS", "COST", "SINCE")], rows)


def result(record: RecordView) -> Styled:
    return Styled(outcome_in_words(record), _style(record))


def _style(record: RecordView) -> str:
    return _STYLES.get(record.state or record.disposition, "")
