"""The events of an agent's transcript, in one shape for every CLI."""

from typing import Any, Literal

from msgspec import Struct

EventType = Literal["message", "thinking", "tool_call", "tool_result", "usage", "error"]


class TranscriptEvent(Struct, frozen=True, omit_defaults=True):
    """One thing that an agent said, did or spent. The prompt is never one."""

    type: EventType
    at: str = ""
    text: str | None = None
    call_id: str | None = None  # pairs a result with its call
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    outcome: Literal["ok", "failed", "denied"] | None = None  # of a result
    tokens: int | None = None  # these two are since the `usage` before
    cost_usd: float | None = None
    truncated: bool = False
