"""The blocks that a message consists of, as Claude Code, pi and MCP all give them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from schedsup_actors.model.transcript import TranscriptEvent


class Block(Struct):
    type: str = ""
    text: str = ""
    thinking: str = ""
    # Of a call. Claude Code has `input` where pi has `arguments`.
    id: str | None = None
    name: str | None = None
    input: Any = None
    arguments: Any = None
    # Of a result, in Claude Code.
    tool_use_id: str | None = None
    content: "list[Block] | str | None" = None
    is_error: bool | None = None


def text_of(content: list[Block] | str | None) -> str:
    """What is not text, such as an image, is only named."""
    if isinstance(content, list):
        return "\n".join(b.text if b.type == "text" else f"[{b.type}]" for b in content)
    return content or ""


def tool_call(call_id: str | None, tool: str | None, arguments: object) -> TranscriptEvent:
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    return TranscriptEvent("tool_call", call_id=call_id, tool=tool, arguments=arguments)


def tool_result(call_id: str | None, text: str, *, failed: bool, denied: bool) -> TranscriptEvent:
    if denied:
        return TranscriptEvent("tool_result", text=text, call_id=call_id, outcome="denied")
    return TranscriptEvent(
        "tool_result", text=text, call_id=call_id, outcome="failed" if failed else "ok"
    )


def events_of(content: list[Block] | str) -> Iterator[TranscriptEvent]:
    """Those in a message of the model's."""
    for block in [Block("text", content)] if isinstance(content, str) else content:
        if block.type == "text" and block.text:
            yield TranscriptEvent("message", text=block.text)
        elif block.type == "thinking" and block.thinking:
            yield TranscriptEvent("thinking", text=block.thinking)
        elif block.type in ("tool_use", "toolCall"):
            yield tool_call(block.id, block.name, block.input or block.arguments)
