"""A resource as the engine's schedule, and the journal's knowledge as the resource's fields."""

from functools import lru_cache

from msgspec.structs import replace

from schedsup.contract.resource import Execution, LastTrigger, Resource, TerminalTicket
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.definitions import CatchUp, Rules, Schedule, Session
from schedsup_actors.model.jobs import Job, Place, Secret
from schedsup_actors.model.records import Record
from schedsup_actors.timing import check_zone, format_instant, parse_instant, parse_when

_GONE = Session("", "", Place("/"))
_shared_rules = lru_cache(maxsize=1024)(Rules)


def to_schedule(resource: Resource, sessions: SessionCatalog, since: int | None = None) -> Schedule:
    session = sessions.by_id.get(resource.session_ref, _GONE)
    rules = _shared_rules(
        overlap=resource.overlap_policy,
        catch_up=_catch_up(resource),
        jitter_ms=resource.jitter_ms,
        max_delay_ms=resource.max_admission_delay_ms,
        retries=session.retries,
    )
    return Schedule(
        resource.schedule_id,
        parse_when(resource.cron, dialect="posix"),
        check_zone(resource.timezone),
        "literal",
        rules,
        _job(resource, session),
        session=resource.session_ref,
        per_schedule=session.per_schedule,
        enabled=resource.enabled,
        origin="resource",
        since_ms=since,
        guards=session.guards,
        alerts=session.alerts,
    )


def _catch_up(resource: Resource) -> CatchUp:
    policy = resource.missed_wake_policy
    return policy.max_runs or ("once" if policy.mode == "run-once" else "skip")


def _job(resource: Resource, session: Session) -> Job:
    execution = resource.execution or Execution()
    model = execution.model
    job = session.job(Secret(resource.prompt))
    return replace(
        job,
        model=f"{model.provider}/{model.id}" if model else job.model,
        thinking=execution.thinking_level or job.thinking,
    )


def since_ms(resource: Resource, now_ms: int) -> int | None:
    """How far the daemon that a file was copied from had got."""
    marks = []
    if resource.next_trigger_at is not None:  # no further than now: zone rules may have changed
        marks.append(min(parse_instant(resource.next_trigger_at) - 1, now_ms))
    if resource.last_trigger is not None:
        marks.append(parse_instant(resource.last_trigger.scheduled_for))
    return max(marks, default=None)


def with_triggers(resource: Resource, next_ms: int | None, last: Record | None) -> Resource:
    # A record from before its creation is that of a deleted schedule of the same ID.
    own = last if last and last.observed_ms >= parse_instant(resource.created_at) else None
    return replace(
        resource,
        next_trigger_at=None if next_ms is None else format_instant(next_ms),
        last_trigger=_last_trigger(own) if own else resource.last_trigger,
    )


def _last_trigger(record: Record) -> LastTrigger:
    ticket = None
    if record.ticket and record.state and record.state != "running":
        ended_ms = record.scheduled_ms + (record.late_ms or 0) + (record.duration_ms or 0)
        ticket = TerminalTicket(
            ticket_id=record.ticket,
            state=record.state,
            updated_at=format_instant(max(ended_ms, record.observed_ms)),
            error_code=record.error_code,
        )
    return LastTrigger(
        scheduled_for=format_instant(record.scheduled_ms),
        observed_at=format_instant(record.observed_ms),
        disposition="skipped" if record.disposition == "queued" else record.disposition,
        terminal_ticket=ticket,
    )
