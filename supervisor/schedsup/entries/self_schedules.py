"""Self-schedules: the limits on what a run may schedule, and the `EntrySpec` of one. Pure."""

import re
from collections.abc import Collection
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from schedsup.entries.compile import compile_in_session, without_runner
from schedsup.entries.requests import SelfScheduleRequest, read_catch_up, read_narrowing
from schedsup.entries.scopes import from_scope
from schedsup.entries.spec import EntrySpec
from schedsup_actors import timing
from schedsup_actors.model.definitions import CatchUp, Guards, Schedule, Session
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import Job, Narrowing, Place, Secret
from schedsup_actors.policy.authority import cuts, narrow, unenforceable
from schedsup_actors.timing import DAY_MS

MAX_PENDING = 10
MAX_PER_DAY = 20
MAX_DEPTH = 3
MIN_PERIOD_MS = 5 * 60_000
LIFE_MS = 7 * DAY_MS  # of one that recurs
MAX_PROMPT_BYTES = 64 * 1024
TIMEOUT_MS = 3_600_000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_JOB_AND_SESSION_FIELDS = {*Job.__struct_fields__} & {*Session.__struct_fields__}


class SelfSchedule(Struct, frozen=True):
    """As it is stored. Its runner and budget are its session's, whatever they are by then."""

    name: str
    session: str | None
    host: str  # the schedule, made by a person, whose run began the chain
    lane: str
    depth: int
    when: str
    timezone: str
    prompt: Secret
    granted: Narrowing
    catch_up: CatchUp
    until_ms: int | None
    creators: tuple[str, ...] = ()  # the self-schedules between the host and this one
    guards: Guards | None = None  # its creator's, which stand in once the host is gone


def full_name(caller: Schedule, name: str) -> str:
    """The last part has no colon, so that names of different sessions never meet."""
    name = name.removeprefix(prefix := _prefix(caller))
    if not _NAME.fullmatch(name):
        raise _refusal(
            "name: use up to 64 letters, digits and ._-, starting with a letter or digit"
        )
    return prefix + name


def _prefix(caller: Schedule) -> str:
    copy = f"{caller.host or caller.name}:" if caller.per_schedule else ""
    return f"self:{caller.session_name}:{copy}"


def grant(
    request: SelfScheduleRequest, caller: Schedule, now_ms: int
) -> tuple[SelfSchedule, list[str]]:
    """`caller` is the calling run's schedule, as admitted. Also returns what was narrowed."""
    if caller.depth >= MAX_DEPTH:
        raise _capped(f"self-schedules may be nested only {MAX_DEPTH} deep")
    asked = read_narrowing(request.mode, request.scope, request.allowlist)
    job = check_enforceable(narrow(caller.job, asked))
    when, until_ms = _timing(request.when, caller.timezone, now_ms)
    name = full_name(caller, request.name)
    stored = SelfSchedule(
        name=name,
        session=caller.session,
        host=caller.host or caller.name,
        lane=caller.lane,
        depth=caller.depth + 1,
        when=when.text,
        timezone=caller.timezone,
        prompt=_prompt(request.prompt),
        granted=Narrowing(job.mode, job.scope),
        catch_up="once" if request.catch_up is None else read_catch_up(request.catch_up),
        until_ms=until_ms,
        creators=tuple(n for n in (*caller.creators, caller.name)[1:] if n != name),
        guards=caller.guards,
    )
    return stored, cuts(asked, job)


def check_enforceable(job: Job) -> Job:
    if caveats := unenforceable(job):
        raise _refusal(f"scope: its runner cannot enforce {', '.join(caveats)}")
    return job


def check_caps(name: str, pending: Collection[str], created_today: int) -> None:
    if created_today >= MAX_PER_DAY:
        raise _capped(f"a session may create only {MAX_PER_DAY} self-schedules in 24 hours")
    if name not in pending and len(pending) >= MAX_PENDING:
        raise _capped(f"a session may have only {MAX_PENDING} self-schedules pending: cancel one")


def _prompt(text: str) -> Secret:
    if not text.strip() or len(text.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise _refusal(f"prompt: give some text, of up to {MAX_PROMPT_BYTES // 1024} KiB")
    return Secret(text.encode(errors="replace").decode())


def _timing(text: str, zone: str, now_ms: int) -> tuple[timing.When, int | None]:
    try:
        when = timing.parse_when(timing.resolve_relative(text, now_ms))
    except timing.TimingError:  # its message would quote what may be a misplaced prompt
        raise _refusal(
            "when: use `in 10m`, `at 2027-03-01 09:00`, `every 1h` or five cron fields"
        ) from None
    if len(timing.parts_of(when)) > 1:
        raise _refusal("when: give one time or expression, not a list")
    instants = timing.series(when, zone, "literal", now_ms)
    if isinstance(when, timing.At):
        if instants.after(now_ms) is None:
            raise _refusal("when: that time has passed")
        return when, None
    coming: list[int] = []
    while (ms := instants.after(coming[-1] if coming else now_ms)) and ms <= now_ms + LIFE_MS:
        coming.append(ms)
        if any(later - earlier < MIN_PERIOD_MS for earlier, later in pairwise(coming[-2:])):
            raise _refusal("when: one that recurs may run at most every 5 minutes")
    if not coming:
        raise _refusal("when: it would not run in the 7 days that it lasts; use `at` or `in`")
    return when, now_ms + LIFE_MS


def to_schedule(stored: SelfSchedule, host: Schedule | None, session: Session | None) -> Schedule:
    """It never has more than it was granted, nor more than its session has now."""
    held = _held_by_creator(stored, host, session)
    guards = held.guards or Guards()
    keys = {
        "name": stored.name,
        "when": timing.parse_when(stored.when),
        "timezone": stored.timezone,
        "prompt": stored.prompt,
        "mode": stored.granted.mode or held.mode,
        "scope": from_scope(stored.granted.scope),
        "catch_up": stored.catch_up,
        "first_run": "next",
        "timeout": held.timeout_ms or TIMEOUT_MS,
        "retries": 0,
        "verify": guards.verify and guards.verify.command,
        "max_usd": guards.max_usd,
        "pause_after_failures": guards.pause_after_failures,
    }
    spec = EntrySpec(
        (),
        None,
        keys,
        origin="self",
        lenient=True,
        until_ms=stored.until_ms,
        creators=(stored.host, *stored.creators),
        depth=stored.depth,
    )
    schedule = compile_in_session(spec, held)
    may_run = held.schedule_self and not unenforceable(schedule.job)
    return schedule if may_run else without_runner(schedule)


def _held_by_creator(
    stored: SelfSchedule, host: Schedule | None, session: Session | None
) -> Session:
    """Its host's job and guards in the form of a session; once the host is gone, its session."""
    # These two stand for the host's own runs.
    alerts = (
        replace(host.alerts, ping=None, expect_within_ms=None) if host and host.alerts else None
    )
    session_id = stored.session or ""  # empty for a private one
    if host is not None and host.session == stored.session:
        job = {field: getattr(host.job, field) for field in _JOB_AND_SESSION_FIELDS}
        held = Session(session_id, host.session_name, **job, guards=host.guards, alerts=alerts)
        if session is None:
            return held
        return replace(held, per_schedule=session.per_schedule, concurrency=session.concurrency)
    if session is not None:
        budget, own = session.guards or Guards(), stored.guards or Guards()
        guards = replace(own, daily_runs=budget.daily_runs, daily_usd=budget.daily_usd)
        return replace(session, guards=guards, alerts=alerts)
    return Session(session_id, session_id, Place("/"), alerts=alerts)


def _refusal(message: str) -> RequestError:
    return RequestError(message, code="invalid_schedule")


def _capped(message: str) -> RequestError:
    return RequestError(message, code="self_schedule_limit")
