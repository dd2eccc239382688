"""What Codex tells of a run: the items of its stream, its errors, and its rollout file."""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import DecodeError, Struct, json

from schedsup_actors.agents.content import Block, text_of, tool_call, tool_result
from schedsup_actors.model.transcript import TranscriptEvent

# Its stream has no code for an error, only words.
RATE_LIMIT = re.compile(r"(?i)hit your usage limit|status:? 429\b|rate limit (reached|exceeded)")
NO_LOGIN = re.compile(
    r"(?i)status:? 401\b|^Missing environment variable|access token could not be refreshed"
)
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# The words by which Codex takes a command that failed at once for one that its sandbox stopped.
_DENIAL_WORDS = (
    r"(?i:operation not permitted|permission denied|read-only file system|seccomp|sandbox|landlock"
    r"|failed to write file)"
)
_SANDBOX_DENIAL = re.compile(
    rf"(?s)Process exited with code [1-9].*?\nOutput:\n(?=.*{_DENIAL_WORDS})"
)
_REJECTION = re.compile(r"approval policy is |patch rejected|exec_command failed.*Rejected\(")
_MAX_READ_BYTES = 16 * 1024 * 1024  # of the rollout, at one look


class Usage(Struct):
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Failure(Struct):
    message: str = ""


class _McpResult(Struct):
    content: list[Block] = []


class Item(Struct):
    type: str = ""
    id: str | None = None
    status: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    changes: Any = None
    query: str = ""
    prompt: str | None = None  # for a subagent
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: _McpResult | None = None
    error: Failure | None = None

    @property
    def script(self) -> str:
        """Its command as the model gave it, without the shell around it."""
        with suppress(ValueError, IndexError):
            return shlex.split(self.command)[-1]
        return self.command

    @property
    def was_stopped_by_sandbox(self) -> bool:
        has_failed = self.type == "command_execution" and self.status == "failed"
        return has_failed and bool(re.search(_DENIAL_WORDS, self.aggregated_output[:65536]))

    def as_call(self) -> TranscriptEvent | None:
        match self.type:
            case "command_execution":
                return tool_call(self.id, "exec_command", {"command": self.command})
            case "file_change":
                return tool_call(self.id, "apply_patch", {"changes": self.changes})
            case "mcp_tool_call":
                return tool_call(self.id, f"mcp__{self.server}__{self.tool}", self.arguments)
            case "web_search":
                return tool_call(self.id, "web_search", {"query": self.query})
            case "collab_tool_call":
                return tool_call(self.id, self.tool, {"prompt": self.prompt})
        return None

    def as_end(self) -> TranscriptEvent | None:
        match self.type:
            case "agent_message":
                return TranscriptEvent("message", text=self.text)
            case "reasoning":
                return TranscriptEvent("thinking", text=self.text)
        if self.as_call() is None:
            return None
        text = text_of(self.result.content) if self.result else self.aggregated_output
        text = self.error.message if self.error else text
        failed, denied = self.status == "failed", self.status == "declined"
        return tool_result(self.id, text, failed=failed, denied=denied)


def reset_s(message: str, zone_name: str | None, now_s: float) -> float | None:
    """When a limit lifts. Codex names the minute in its own zone, and the day unless today."""
    if (found := _RESET.search(message)) is None:
        return None
    zone: tzinfo | None = None
    if zone_name is not None:
        zone = UTC
        with suppress(KeyError, ValueError, OSError):
            zone = ZoneInfo(zone_name.removeprefix(":"))
    month, day, year, hour, minute, half = found.groups()
    try:
        at = datetime.fromtimestamp(now_s, zone)
        if month:
            at = at.replace(int(year), _MONTHS.index(month) + 1, int(day))
        at = at.replace(hour=int(hour) % 12 + 12 * (half == "P"), minute=int(minute), second=0)
        return (at + timedelta(minutes=1)).timestamp()
    except (ValueError, OverflowError):
        return None


class _Payload(Struct):
    type: str = ""
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: list[Block] | str | None = None
    usage: Usage | None = None


class _Line(Struct):
    type: str
    payload: _Payload


_decode = json.Decoder(_Line).decode


class Rollout:
    """Follows the file in which Codex keeps a conversation, for what its stream leaves out.

    The stream has no item for a call that is denied at once, and counts tokens only once a turn
    has succeeded, and then for the whole conversation.
    """

    def __init__(self, codex_home: Path, resumed: str | None, owner: int | None) -> None:
        self.tokens: int | None = None
        self._sessions, self._owner = codex_home / "sessions", owner
        self._path = self._find(resumed) if resumed else None
        self._offset: int | None = None if resumed else 0  # None: this run's start is not known
        self._calls: dict[str | None, _Payload] = {}
        with suppress(OSError):
            if self._path is not None:
                self._offset = self._path.stat().st_size

    def _find(self, thread: str) -> Path | None:
        with suppress(OSError, ValueError):
            return next(self._sessions.glob(f"*/*/*/rollout-*-{thread}.jsonl"), None)
        return None

    def denied_calls(self, thread: str) -> Iterator[tuple[TranscriptEvent, TranscriptEvent]]:
        """Each new one, with its result. Reading on also brings `tokens` up to date."""
        for text in self._new_lines(thread):
            try:
                line = _decode(text)
            except (DecodeError, UnicodeError, RecursionError):
                continue
            payload = line.payload
            if line.type == "token_usage_record" and payload.usage:
                self.tokens = (self.tokens or 0) + payload.usage.tokens
            elif payload.type in ("function_call", "custom_tool_call"):
                self._calls[payload.call_id] = payload
            elif payload.output is not None and (call := self._calls.pop(payload.call_id, None)):
                why = _denial(call, payload.output)
                if why is not None:
                    result = tool_result(call.call_id, why, failed=True, denied=True)
                    yield tool_call(call.call_id, call.name, _arguments(call)), result

    def _new_lines(self, thread: str) -> list[bytes]:
        if self._offset is None or (path := self._path or self._find(thread)) is None:
            return []
        self._path, data = path, b""
        with suppress(OSError), open(path, "rb", opener=_without_waiting) as file:
            status = os.fstat(file.fileno())
            # Root reads for a `user`, who could have put a link to anything here.
            if stat.S_ISREG(status.st_mode) and self._owner in (None, status.st_uid):
                file.seek(self._offset)
                data = file.read(min(max(0, status.st_size - self._offset), _MAX_READ_BYTES))
        end = data.rfind(b"\n") + 1 or (len(data) if len(data) == _MAX_READ_BYTES else 0)
        self._offset += end
        return data[:end].splitlines()


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _denial(call: _Payload, output: list[Block] | str) -> str | None:
    text = output if isinstance(output, str) else "\n".join(block.text for block in output)
    if call.name == "exec_command" and (found := _SANDBOX_DENIAL.search(text[:65536])):
        return text[found.end() :]
    return text if _REJECTION.match(text) else None


def _arguments(call: _Payload) -> object:
    """A command goes by the name that it has in the stream."""
    with suppress(DecodeError, RecursionError):
        given = json.decode(call.arguments or "", type=dict[str, Any])
        return {"command" if key == "cmd" else key: value for key, value in given.items()}
    return call.arguments or call.input
