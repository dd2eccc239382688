"""A resource as an `EntrySpec`, and its cursor and latest record as the resource's fields."""

from msgspec.structs import replace

from schedsup.contract.resource import Execution, LastTrigger, Resource, TerminalTicket
from schedsup.entries.compile import compile_in_session
from schedsup.entries.sessions import SessionCatalog
from schedsup.entries.spec import EntrySpec
from schedsup_actors.model.definitions import Schedule, Session
from schedsup_actors.model.jobs import Place, Secret
from schedsup_actors.model.records import Record
from schedsup_actors.policy.authority import MODES
from schedsup_actors.timing import check_zone, format_instant, parse_instant, parse_when


def to_schedule(resource: Resource, sessions: SessionCatalog, since: int | None = None) -> Schedule:
    reference = resource.session_ref
    session = sessions.by_id.get(reference) or Session(reference, reference, Place("/"))
    return compile_in_session(_to_spec(resource, since), session)


def _to_spec(resource: Resource, since: int | None) -> EntrySpec:
    missed, execution = resource.missed_wake_policy, resource.execution or Execution()
    keys = {
        "name": resource.schedule_id,
        "when": parse_when(resource.cron, dialect="posix"),
        "timezone": check_zone(resource.timezone),
        "enabled": resource.enabled,
        "prompt": Secret(resource.prompt),
        "mode": MODES[-1],  # all that its session allows
        "overlap": resource.overlap_policy,
        "catch_up": missed.max_runs or ("once" if missed.mode == "run-once" else "skip"),
        "first_run": "next",
        "jitter": resource.jitter_ms,
        "max_delay": resource.max_admission_delay_ms,
    }
    if model := execution.model:
        keys["model"] = f"{model.provider}/{model.id}"
    if execution.thinking_level:
        keys["thinking"] = execution.thinking_level
    return EntrySpec((), None, keys, origin="resource", lenient=True, since_ms=since)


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
