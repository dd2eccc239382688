"""The answer to a health check. It is public, so it names no schedule and no path."""

from typing import Literal

from msgspec import Struct

State = Literal["starting", "standby", "running", "stopping", "absent"]


class Health(Struct, frozen=True, omit_defaults=True):
    state: State
    healthy: bool
    ready: bool
    problem: str | None = None
    warning: str | None = None  # of what a restart would not mend


def judge(state: State, problem: str | None = None) -> Health:
    healthy = problem is None
    return Health(state, healthy, healthy and state in ("running", "standby"), problem)


NO_SUPERVISOR = judge("absent", "no supervisor is running")
