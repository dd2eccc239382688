"""Answers drawn from the definitions and the committed journal, whether or not an engine runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from schedsup.cluster.shares import working
from schedsup.service.views import RecordView, ReplicaState, ReplicaView, ScheduleView
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import NoRunner, Runner
from schedsup_actors.model.records import Cursor, Member, Record, record_id, view
from schedsup_actors.policy import edits
from schedsup_actors.policy.planning import series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import Interval, describe, format_instant

MAX_LOOK_BACK = 1000  # records, for a schedule's latest run
MAX_PROBLEMS = 20
MAX_NAMED = 2000  # schedules in one query

_describe = lru_cache(maxsize=4096)(describe)


def next_ms(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> int | None:
    """The next instant to come, as it would be if the definition were applied now."""
    if cursor is None and isinstance(schedule.when, Interval):
        return None
    if cursor is None:
        cursor = edits.first_cursor(schedule, now_ms)
    else:
        cursor = edits.reconcile(cursor, schedule, now_ms)
    after_ms = max(cursor.floor_ms, now_ms)
    return series_of(schedule, cursor).after(after_ms) if cursor.active else None


def timetable(reader: Reader, schedules: Sequence[Schedule], now_ms: int) -> list[ScheduleView]:
    cursors, last = standing(reader, [n for s in schedules for n in (s.name, *s.creators)])
    schedules = [edits.as_in_force(schedule, cursors) for schedule in schedules]
    return [_schedule(s, cursors.get(s.name), last.get(s.name), now_ms) for s in schedules]


def standing(reader: Reader, names: list[str]) -> tuple[dict[str, Cursor], dict[str, Record]]:
    """These schedules' cursors, and their latest records."""
    cursors = reader.cursors(names)
    latest = reader.records([cursor.last_id for cursor in cursors.values()])
    return cursors, {record.schedule: record for record in latest}


def earliest_ms(reader: Reader, schedules: Sequence[Schedule], now_ms: int) -> int | None:
    few = [schedule.name for schedule in schedules] if len(schedules) <= MAX_NAMED else None
    cursors = reader.cursors(few)
    upcoming = (next_ms(schedule, cursors.get(schedule.name), now_ms) for schedule in schedules)
    return min(filter(None, upcoming), default=None)


def _schedule(
    schedule: Schedule, cursor: Cursor | None, last: Record | None, now_ms: int
) -> ScheduleView:
    upcoming_ms = next_ms(schedule, cursor, now_ms)
    return ScheduleView(
        name=schedule.name,
        source=schedule.origin,
        when=schedule.when.text,
        description=_describe(schedule.when),
        timezone=(
            cursor if cursor and not edits.drop_reason(cursor, schedule) else schedule
        ).timezone,
        enabled=schedule.enabled and not (cursor and cursor.paused),
        session=schedule.session or schedule.name,
        runner=runner_kind(schedule.job.runner),
        has_prompt=schedule.job.prompt is not None,
        mode=schedule.job.mode,
        dst=schedule.dst,
        overlap=schedule.rules.overlap,
        catch_up=schedule.rules.catch_up,
        jitter_ms=schedule.rules.jitter_ms,
        max_delay_ms=schedule.rules.max_delay_ms,
        retries=schedule.rules.retries,
        timeout_ms=schedule.job.timeout_ms,
        unseen=cursor is None,
        first_run_due=(cursor or edits.first_cursor(schedule, now_ms)).extra_ms is not None,
        paused=cursor is not None and cursor.paused,
        next_at=None if upcoming_ms is None else format_instant(upcoming_ms),
        last=view(last) if last else None,
    )


def runner_kind(runner: Runner) -> str:
    return "none" if isinstance(runner, NoRunner) else type(runner).__name__.lower()


def by_ticket(reader: Reader, reference: str) -> Record | None:
    """Or by ID, which an occurrence that waits has before it has a ticket."""
    number = record_id(reference)
    found = [] if number is None else reader.records([number])
    return next((r for r in found if reference in (r.ticket, str(r.id))), None)


def find_run(reader: Reader, reference: str, is_defined: Callable[[str], bool]) -> Record:
    cursor = reader.cursors([reference]).get(reference)
    if cursor is None and (record := by_ticket(reader, reference)):
        return record
    if record := next(_runs(reader, reference, cursor), None):
        return record
    if cursor is not None or is_defined(reference):
        raise RequestError(f"{reference!r} has no run on record", code="run_not_found")
    raise RequestError(f"there is no schedule or ticket {reference!r}", code="run_not_found")


def _runs(reader: Reader, name: str, cursor: Cursor | None) -> Iterator[Record]:
    """What a schedule's name may stand for, best first. The last is a precheck that skipped."""
    yield from (record for record in reader.open_records(name) if record.state)
    yield from (r for r in reader.records([cursor.run_id] if cursor else []) if r.state)
    history = reader.history(name, MAX_LOOK_BACK)
    yield from (record for record in history if record.state)
    yield from (record for record in history if record.ticket)


def problems(reader: Reader, now_ms: int) -> list[str]:
    return [
        edits.explain_floor(cursor)
        for cursor in reader.ahead(now_ms + edits.FLOOR_AHEAD_MS, MAX_PROBLEMS)
    ]


def find_open(reader: Reader, reference: str, is_defined: Callable[[str], bool]) -> Record:
    """What `cancel` means: a run, or a schedule's run, or else what that schedule has waiting."""
    if not (is_defined(reference) or reader.cursors([reference])):
        return find_run(reader, reference, is_defined)
    if records := reader.open_records(reference):
        return next((record for record in records if record.ticket), records[0])
    raise RequestError(f"nothing of {reference!r} runs or waits", code="run_ended")


def with_deliveries(reader: Reader, records: Sequence[Record]) -> list[RecordView]:
    found = reader.deliveries([record.id for record in records])
    return [replace(view(r), deliveries=tuple(found.get(r.id, ()))) for r in records]


def replicas(members: Sequence[Member]) -> list[ReplicaView]:
    at_work = working(members)

    def state(member: Member) -> ReplicaState:
        if not member.is_live:
            return "silent"
        if member.role == "draining":
            return "draining"
        return "working" if member.engine in at_work else "outdated"

    return [
        ReplicaView(m.engine, m.host, state(m), m.config, m.schedules, m.silent_ms) for m in members
    ]
