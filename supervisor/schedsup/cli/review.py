"""What `check` says of a valid config."""

import os
from collections import defaultdict
from functools import cache

from msgspec import Struct

from schedsup.cli.agent_notes import AgentNotes
from schedsup.cli.output import Cell, Column, Styled, print_table, say, say_wrapped
from schedsup.cli.preview import instant_json
from schedsup.cli.runner_notes import RunnerNotes
from schedsup.cli.times import local_and_utc, now_ms
from schedsup.config import Config
from schedsup.config.crontab.notes import Notes
from schedsup.config.host_lookup import user_obstacle
from schedsup_actors import timing
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Agent, Job, Mode, Scope
from schedsup_actors.model.runners import runner_kind
from schedsup_actors.policy.authority import CAVEATS

_YEAR_MS = 366 * 86_400_000
_NAMES_IN_A_NOTE = 5
_COLUMNS = (
    Column("SCHEDULE"),
    Column("WHEN", wraps_at=22),
    Column("NEXT"),
    Column("UTC"),
    Column("RUNS", optional=True),
)


class Review(Struct, gc=False):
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


def review(config: Config) -> list[Review]:
    after_ms = now_ms()
    outlook = cache(_outlook)
    is_folder = cache(os.path.isdir)  # Path's raises for a folder that is closed to this user
    agent_notes, obstacle = AgentNotes(config), cache(user_obstacle)
    session_names = {session.id: name for name, session in config.sessions.items()}
    crontab_notes, runner_notes = Notes(str(config.folder)), RunnerNotes()

    def one(schedule: Schedule) -> Review:
        description, upcoming, notes = outlook(
            schedule.when, schedule.timezone, schedule.dst, after_ms
        )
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
            notes += agent_notes.on(schedule)
        if job.prompt and not agent:
            notes += (_up_to_the_runner(job),)
        return Review(
            name=schedule.name,
            when=schedule.when.text,
            description=description,
            timezone=schedule.timezone,
            enabled=schedule.enabled,
            session=session_names.get(schedule.session or ""),
            runner=runner_kind(job.runner).name,
            agent=agent,
            mode=job.mode,
            scope=job.scope,
            has_prompt=job.prompt is not None,
            first_run=schedule.rules.first_run,
            next=upcoming if schedule.enabled else None,
            notes=notes if schedule.enabled else (),
        )

    return [one(schedule) for schedule in config.schedules.values()]


def _up_to_the_runner(job: Job) -> str:
    return (
        f"The mode is up to the runner: schedsup tells a {runner_kind(job.runner).name} runner "
        f"that it is {job.mode}, but cannot hold it to that."
    )


def _outlook(
    when: timing.When, zone: str, dst: timing.Dst, after_ms: int
) -> tuple[str, dict[str, str] | None, tuple[str, ...]]:
    notes = timing.dst_notes(when, zone, dst, after_ms, after_ms + _YEAR_MS)
    # An interval's grid starts when the schedule is first seen, which only the state knows.
    gridless = isinstance(when, timing.Interval)
    ms = None if gridless else timing.series(when, zone, dst, after_ms).after(after_ms)
    upcoming = None if ms is None else instant_json(ms, zone)
    return timing.describe(when), upcoming, tuple(note.text for note in notes)


def print_review(config: Config, reviews: list[Review]) -> None:
    if reviews:
        print_table(_COLUMNS, [_row(each, config.schedules[each.name]) for each in reviews])
        say()
    for note, names in _notes(reviews).items():
        more = len(names) - _NAMES_IN_A_NOTE
        who = ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")
        say_wrapped(f"Note on {who}: {note}")
        say()
    say(f"{config.path} is valid: {len(reviews):,} schedule{'s' * (len(reviews) != 1)}.")


def _row(review: Review, schedule: Schedule) -> tuple[Cell, ...]:
    runs = ("prompt to " if review.has_prompt else "") + (review.agent or review.runner)
    runs += f" ({review.mode})" if review.has_prompt else ""
    runs += f" in {review.session}" if review.session else ""
    words = review.description + (", and when first seen" if review.first_run == "now" else "")
    if review.next:
        ms = timing.parse_instant(review.next["utc"])
        return review.name, words, *local_and_utc(ms, review.timezone), runs
    return review.name, words, Styled(_why_no_next(schedule), "dim"), "", runs


def _why_no_next(schedule: Schedule) -> str:
    if not schedule.enabled:
        return "disabled"
    match schedule.when:
        case timing.Interval(period_ms):
            return f"within {timing.format_duration(period_ms)}"
        case timing.Reboot():
            return "at the next start"
        case timing.Manual():
            return "on request"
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


def _notes(reviews: list[Review]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for each in reviews:
        if each.scope:
            names[_scope_in_words(each.scope)].append(each.name)
        for note in each.notes:
            names[note].append(each.name)
    return names
