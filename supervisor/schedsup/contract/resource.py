"""The schedule resource, as it is on disk and on the wire."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import Overlap
from schedsup_actors.model.jobs import EndState

PRIVATE = "[private]"  # stands for the prompt in lists

Action = Literal["create", "update", "delete", "enable", "disable"]


class ContractStruct(
    Struct,
    frozen=True,
    kw_only=True,
    rename="camel",
    omit_defaults=True,
    forbid_unknown_fields=True,
    gc=False,
):
    """Base of the contract's structs: camelCase keys, of which optional ones are never null."""


class Model(ContractStruct, frozen=True, kw_only=True):
    provider: str
    id: str


class Execution(ContractStruct, frozen=True, kw_only=True):
    model: Model | None = None
    thinking_level: str | None = None


class MissedWakePolicy(ContractStruct, frozen=True, kw_only=True):
    mode: Literal["skip", "run-once", "bounded-catch-up"]
    max_runs: int | None = None


class TerminalTicket(ContractStruct, frozen=True, kw_only=True):
    ticket_id: str
    state: EndState
    updated_at: str
    error_code: str | None = None


class LastTrigger(ContractStruct, frozen=True, kw_only=True):
    scheduled_for: str
    observed_at: str
    disposition: Literal["admitted", "skipped", "rejected"]
    terminal_ticket: TerminalTicket | None = None


class Resource(ContractStruct, frozen=True, kw_only=True):
    contract_version: Literal["1.0"]
    schedule_id: str
    session_ref: str
    revision: int
    enabled: bool
    cron: str
    timezone: str
    prompt: str
    execution: Execution | None = None
    overlap_policy: Overlap
    missed_wake_policy: MissedWakePolicy
    jitter_ms: int
    max_admission_delay_ms: int
    next_trigger_at: str | None = None
    last_trigger: LastTrigger | None = None
    created_at: str
    updated_at: str

    def masked(self) -> "Resource":
        return replace(self, prompt=PRIVATE)

    def __repr__(self) -> str:
        return f"Resource({self.schedule_id!r}, revision={self.revision})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("schedule_id", self.schedule_id), ("revision", self.revision)]


class ResourceStatus(ContractStruct, frozen=True, kw_only=True):
    timer_runtime: bool
    external_timers_supported: bool
    schedule_count: int
    enabled_count: int
    next_wake_at: str | None = None


class Edit(Struct, frozen=True):
    """A change that somebody asks for. Nothing in it has been validated."""

    action: Action
    schedule_id: str
    body: Any = None  # decoded JSON, for `create` and `update`
    revision: int | None = None  # the one that is expected; None matches none
    key: str | None = None  # makes it idempotent for 24 hours
    keeps_prompt: bool = False  # an update's body may then omit it
    # If given, the `createdAt` that is expected: revisions start again when an ID is used again.
    created_at: str | None = None

    def __repr__(self) -> str:
        return f"Edit({self.action!r}, {self.schedule_id!r})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("action", self.action), ("schedule_id", self.schedule_id)]


def edit_of(read: Resource, action: Action, body: Any = None, revision: int | None = None) -> Edit:
    """An edit that is refused unless the resource is still the one that was read."""
    expected = read.revision if revision is None else revision
    return Edit(action, read.schedule_id, body, expected, created_at=read.created_at)
