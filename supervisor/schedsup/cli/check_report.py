"""The report of `schedsup check` on a valid config."""

import os
import sys
from collections import defaultdict
from functools import cache

from msgspec import Struct

from schedsup.cli.check_notes import AgentNotes, RunnerNotes
from schedsup.cli.layout import UTC, Cell, Column, Styled, print_table, time_cells
from schedsup.cli.output import now_ms, say, say_wrapped
from schedsup.cli.pipeline_tree import trees
from schedsup.cli.preview import instant_json
from schedsup.config import Config
from schedsup.config.crontab.notes import Notes
from schedsup.config.host_lookup import user_obstacle
from schedsup_actors import timing
from schedsup_actors.model.definitions import AfterOn, Schedule
from schedsup_actors.model.jobs import Agent, Job, Mode, Scope
from schedsup_actors.model.runners import runner_kind
from schedsup_actors.policy.authority import CAVEATS

_NAMES_IN_A_NOTE = 5
_COLUMNS = (
    Column("SCHEDULE"),
    Column("WHEN", wraps_at=22),
    Column("NEXT"),
    UTC,
    Column("RUNS", optional=1),
)


class ScheduleReport(Struct, gc=False):
    """One schedule in the report, as `--json` prints it."""

    name: str
    when: str
    description: str
    timezone: str
    enabled: bool
    session: str | None
    runner: str
    agent: str | None
    mode: Mode
    scope: Scope | None
    has_prompt: bool
    first_run: str
    next: dict[str, str] | None
    notes: tuple[str, ...]
    after: tuple[str, ...]
    after_on: AfterOn | None


def schedule_reports(config: Config) -> list[ScheduleReport]:
    after_ms = now_ms()
    describe_when = cache(_describe_when)
    is_folder = cache(os.path.isdir)  # Path's raises for a folder that is closed to this user
    agent_notes, obstacle = AgentNotes(config), cache(user_obstacle)
    session_names = {session.id: name for name, session in config.sessions.items()}
    crontab_notes, runner_notes = Notes(str(config.folder)), RunnerNotes()

    def one(schedule: Schedule) -> ScheduleReport:
        description, upcoming, notes = describe_when(
            schedule.when, schedule.timezone, schedule.dst, schedule.period, after_ms
        )
        period = schedule.period
        is_in_period = period is None or period.holds(after_ms, schedule.timezone)
        job = schedule.job
        agent = job.runner.cli if isinstance(job.runner, Agent) else None
        if line := config.crontab_lines.get(schedule.name):
            notes += crontab_notes.on(line, schedule)
        if not is_folder(cwd := job.place.cwd):
            notes += (f"The folder {cwd} is missing or out of reach, so a run would fail.",)
        if job.place.user and (why := obstacle(job.place.user)):
            notes += (f"A run would fail: {why}.",)
        notes += tuple(runner_notes.on(schedule))
        if agent:
            notes += tuple(agent_notes.on(schedule))
        if job.prompt and not agent:
            notes += (_up_to_the_runner(job),)
        return ScheduleReport(
            name=schedule.name,
            when=schedule.when_text,
            description=schedule.after.in_words if schedule.after else description,
            timezone=schedule.timezone,
            enabled=schedule.enabled,
            session=session_names.get(schedule.session or ""),
            runner=runner_kind(job.runner).name,
            agent=agent,
            mode=job.mode,
            scope=job.scope,
            has_prompt=job.prompt is not None,
            first_run=schedule.rules.first_run if is_in_period else "next",
            next=upcoming if schedule.enabled else None,
            notes=notes if schedule.enabled else (),
            after=schedule.upstreams,
            after_on=schedule.after.on if schedule.after else None,
        )

    return [one(schedule) for schedule in config.schedules.values()]


def _up_to_the_runner(job: Job) -> str:
    return (
        f"The mode is up to the runner: schedsup tells a {runner_kind(job.runner).name} runner "
        f"that it is {job.mode}, but cannot hold it to that."
    )


def _describe_when(
    when: timing.When, zone: str, dst: timing.Dst, period: timing.Period | None, after_ms: int
) -> tuple[str, dict[str, str] | None, tuple[str, ...]]:
    bounds = period or timing.Period()
    from_ms = max(after_ms, bounds.first_ms(zone) - 1)
    until_ms = min(from_ms + timing.YEAR_MS, bounds.last_ms(zone))
    notes = timing.dst_notes(when, zone, dst, from_ms, until_ms) if from_ms < until_ms else []
    notes = [note for note in notes if bounds.holds(note.instant_ms, zone)]
    # Without a start, an interval counts from when it is first seen, which only the state knows.
    gridless = isinstance(when, timing.Interval) and bounds.start is None
    ms = None if gridless else timing.series_in(period, when, zone, dst, after_ms).after(after_ms)
    upcoming = None if ms is None else instant_json(ms, zone)
    return timing.describe(when, bounds.calendar), upcoming, tuple(note.text for note in notes)


def print_report(config: Config, reports: list[ScheduleReport]) -> None:
    if reports:
        print_table(_COLUMNS, [_row(each, config.schedules[each.name]) for each in reports])
        say()
    for lines in trees(config.schedules, is_ascii="utf" not in (sys.stdout.encoding or "").lower()):
        for line in (*lines, ""):
            say(line)
    for note, names in _notes(reports).items():
        more = len(names) - _NAMES_IN_A_NOTE
        who = ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")
        say_wrapped(f"Note on {who}: {note}")
        say()
    say_wrapped(f"{config.path} is valid: {len(reports):,} schedule{'s' * (len(reports) != 1)}.")


def _row(report: ScheduleReport, schedule: Schedule) -> tuple[Cell, ...]:
    runs = ("prompt to " if report.has_prompt else "") + (report.agent or report.runner)
    runs += f" ({report.mode})" if report.has_prompt else ""
    runs += f" in {report.session}" if report.session else ""
    words = report.description + (", and when first seen" if report.first_run == "now" else "")
    if report.next:
        ms = timing.parse_instant(report.next["utc"])
        return report.name, words, *time_cells(ms, report.timezone), runs
    return report.name, words, Styled(_why_no_next(schedule), "dim"), "", runs


def _why_no_next(schedule: Schedule) -> str:
    if not schedule.enabled:
        return "disabled"
    if (period := schedule.period) and period.end:
        has_no_more = period.start or isinstance(schedule.when, timing.Cron)
        if period.last_ms(schedule.timezone) < now_ms():
            return "it has ended"
        if has_no_more and isinstance(schedule.when, timing.Cron | timing.Interval):
            return "none before its end"
    match schedule.when:
        case timing.Interval(period_ms):
            return f"within {timing.format_duration(period_ms)}"
        case timing.Reboot():
            return "at the next start"
        case timing.Manual():
            return "as a step" if schedule.after else "on request"
    return "never: its time is past"


def _scope_in_words(scope: Scope) -> str:
    limits = {key: getattr(scope, key) for key in CAVEATS}
    limits["until"] = scope.until_ms and timing.format_duration(scope.until_ms)
    shown = (
        f"{key} {', '.join(limit) or 'none' if isinstance(limit, tuple) else limit}"
        for key, limit in limits.items()
        if limit is not None
    )
    return f"It is limited to: {'; '.join(shown)}."


def _notes(reports: list[ScheduleReport]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for each in reports:
        if each.scope:
            names[_scope_in_words(each.scope)].append(each.name)
        for note in each.notes:
            names[note].append(each.name)
    return names
