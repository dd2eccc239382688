"""`Run`, and the `SCHEDSUP_*` variables: what a job is told about its run."""

from datetime import date, datetime
from typing import Any

from msgspec import Struct, json, to_builtins

from schedsup_actors.model.jobs import Mode, Pairs, Scope, Upstream
from schedsup_actors.model.wire import TICKET_VARIABLE, Launch, Setup

PAYLOAD_VARIABLE = "SCHEDSUP_PAYLOAD"
TOKEN_VARIABLES = ("SCHEDSUP_RUN_TOKEN", "SCHEDSUP_STATE_DIR")


class Run(Struct, frozen=True):
    """The argument of a Python job that has a parameter named `run`."""

    schedule: str
    session: str
    ticket: str
    scheduled_for: datetime
    prompt: str | None
    mode: Mode
    model: str | None
    thinking: str | None
    scope: dict[str, Any]  # only the caveats that are set; `until` is in seconds
    token: str | None  # for `schedule_self`, where the session allows it
    scheduled_date: date  # in its schedule's zone
    previous_for: datetime | None  # the schedule's instant before this one
    payload: Any = None  # decoded afresh for each attempt
    upstream: tuple[Upstream, ...] = ()  # for a step of a pipeline

    def __repr__(self) -> str:
        return f"Run(schedule={self.schedule!r}, ticket={self.ticket!r})"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("schedule", self.schedule), ("ticket", self.ticket)]


def describe_run(launch: Launch) -> Run:
    job = launch.job
    return Run(
        launch.schedule,
        launch.session,
        launch.ticket,
        datetime.fromisoformat(launch.scheduled_for),
        None if job.prompt is None else job.prompt.text,
        job.mode,
        job.model,
        job.thinking,
        {} if job.scope is None else json.decode(scope_json(job.scope)),
        None if launch.token is None else launch.token.text,
        date.fromisoformat(launch.scheduled_date),
        datetime.fromisoformat(launch.previous_for) if launch.previous_for else None,
        None if job.payload is None else json.decode(job.payload.text),
        upstream=launch.upstream or (),
    )


def scope_json(scope: Scope) -> str:
    caveats = to_builtins(scope)
    if (until_ms := caveats.pop("until_ms", None)) is not None:
        caveats["until"] = until_ms / 1000 if until_ms % 1000 else until_ms // 1000
    return json.encode(caveats).decode()


def token_variables(launch: Launch, setup: Setup) -> dict[str, str]:
    assert launch.token is not None
    values = (launch.token.text, launch.run_socket or setup.state_dir)
    return dict(zip(TOKEN_VARIABLES, values, strict=True))


def step_variables(launch: Launch) -> Pairs:
    if launch.upstream is None:
        return ()
    return (("SCHEDSUP_UPSTREAM", json.encode(launch.upstream).decode()),)


def run_variables(launch: Launch) -> Pairs:
    return (
        ("SCHEDSUP_SCHEDULE", launch.schedule),
        ("SCHEDSUP_SESSION", launch.session),
        (TICKET_VARIABLE, launch.ticket),
        ("SCHEDSUP_SCHEDULED_FOR", launch.scheduled_for),
        ("SCHEDSUP_SCHEDULED_DATE", launch.scheduled_date),
        ("SCHEDSUP_PREVIOUS_FOR", launch.previous_for),
    )
