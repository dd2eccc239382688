"""What a job is told about its run."""

from datetime import datetime

from msgspec import Struct

from schedsup_actors.jobs import Mode, Pairs
from schedsup_actors.wire import TICKET_VARIABLE, Launch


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
    )


def run_variables(launch: Launch) -> Pairs:
    return (
        ("SCHEDSUP_SCHEDULE", launch.schedule),
        ("SCHEDSUP_SESSION", launch.session),
        (TICKET_VARIABLE, launch.ticket),
        ("SCHEDSUP_SCHEDULED_FOR", launch.scheduled_for),
    )
