"""The adapter for pi. It never asks for approval, so a mode is a list of tools."""

import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Raw, Struct, json

from schedsup_actors.agents.adapter import (
    MCP_FAILED,
    MCP_NAME,
    MCP_SERVER,
    MCP_TOOLS,
    NO_RESULT,
    Adapter,
)
from schedsup_actors.agents.content import Block, events_of, text_of, tool_result
from schedsup_actors.agents.conversations import pi_conversations
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import CONVERSATION_LOST
from schedsup_actors.policy.scope import allows_tool
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.files import make_private_folder, private_opener

NO_PRICE = "no_price"

_READING_TOOLS = ("read", "grep", "find", "ls")
_EDITING_TOOLS = ("edit", "write")
_CONTEXT = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_UNPRICED = (
    "schedsup: {model} has no price, so dollars cannot bound it."
    " Give it a cost in pi's models.json, or use daily_runs and no max_usd"
)
_DENIAL = re.compile(r"Denied by schedsup: |Tool \S+ not found$")
# For a provider whose answer the extension does not see, or that is never asked.
_RATE_LIMIT = re.compile(r"(?i)^429\b|usage limit|rate.?limit|too many requests")
_NO_LOGIN = re.compile(r"(?m)^(401\b|No API key |Authentication failed for )")
_MINUTES_LEFT = re.compile(r"Try again in ~(\d{1,9}) min")
_NO_SERVER = "schedsup: an MCP server did not connect: "
_EXTENSION = Path(__file__).with_name("pi_extension.js")


class _Servers(Struct, rename="camel"):
    mcp_servers: dict[str, Raw] = {}


class _Header(Struct):
    cwd: str


class _Settings(Struct, rename="camel"):
    default_tools: list[str] | None = None


class _Cost(Struct, frozen=True):
    total: float = 0


class _Usage(Struct, frozen=True, rename="camel"):
    cost: _Cost = _Cost()
    total_tokens: int = 0


class _Message(Struct, rename="camel"):
    role: str
    content: list[Block] | str = ""
    usage: _Usage = _Usage()
    stop_reason: str = ""
    error_message: str = ""
    tool_call_id: str | None = None
    is_error: bool = False


class _Refusal(Struct):
    """A provider's answer, as the extension reports it."""

    status: int = 0
    wait_s: float | None = None


class _Entry(Struct, rename="camel"):
    custom_type: str = ""
    data: _Refusal | None = None


class _Compaction(Struct):
    usage: _Usage = _Usage()


class _Event(Struct, rename="camel"):
    type: str
    message: _Message | None = None
    result: _Compaction | None = None
    entry: _Entry | None = None
    error_message: str = ""


_decode = json.Decoder(_Event).decode


class PiAdapter(Adapter):
    _file: Path | None = None
    _refusal: _Refusal | None = None  # of the latest request

    def prepare(self) -> list[str]:
        job = self.job
        argv = ["pi", "-p", "--mode", "json", *self._session(), *self._tools()]
        argv += ["--extension", str(_EXTENSION)]
        orders: dict[str, object] = {}
        if job.mode != "yolo":
            argv += ["--no-extensions", "--no-approve"]
            orders["files"] = self._files()
            if self._context_links_to_a_secret():
                argv.append("--no-context-files")
        if (usd := self.launch.budget_usd) is not None:
            orders["budget"] = {"usd": usd, "unpriced": self.launch.needs_price and _UNPRICED}
        if self.launch.token is not None:  # the server inherits it
            orders["servers"] = {MCP_NAME: {**MCP_SERVER, "exposure": "direct"}}
            if job.mode != "yolo" and not self.mcp:
                argv += ["--extension", "builtin:mcp"]
        if self.mcp:
            orders["mcp"] = self._named_servers()
        argv += self._skills()
        self.variables["SCHEDSUP_PI"] = json.encode(orders).decode()
        if job.model:
            argv += ["--model", job.model]
        if job.thinking:
            argv += ["--thinking", job.thinking]
        return argv

    def _named_servers(self) -> dict[str, object]:
        """The extension reads their definitions, which may hold tokens, for itself."""
        path = self._own_folder / "mcp.json"
        known = json.decode(self._read(path) or "{}", type=_Servers).mcp_servers
        self.require_servers(known, path)
        return {
            "path": str(path),
            "names": [name for name in self.mcp if self._tools_of(name)],
            "readOnly": self.job.mode != "auto",
            "failure": _NO_SERVER,
        }

    def _tools_of(self, server: str) -> list[str]:
        prefix, scope = f"mcp__{server}__".replace("-", "_"), self.job.scope
        if scope is None or scope.tools is None:
            return [f"{prefix}*"]
        names = (tool.replace("-", "_") for tool in scope.tools)
        return [name for name in names if name.startswith(prefix) and name.isidentifier()]

    def _skills(self) -> list[str]:
        """pi loads the user's by itself, and the project's only if it trusts all of `.pi`."""
        if self.skills is False:
            return ["--no-skills", "--no-prompt-templates"]
        flags = {"--skill": "skills", "--prompt-template": "prompts"} if self.skills else {}
        paths = {flag: self.project / ".pi" / name for flag, name in flags.items()}
        return [word for flag, path in paths.items() if path.is_dir() for word in (flag, str(path))]

    def _files(self) -> dict[str, object]:
        own = (os.path.realpath(path) for path in (self.cwd / ".git", self._own_folder))
        return {
            "root": str(self.cwd),
            "protected": [*map(str, self.files.protected_near(self.cwd)), *own],
            "hidden": list(map(str, self._hidden)),
        }

    @property
    def _hidden(self) -> list[Path]:
        # /proc holds each process's environment, and /dev its descriptors.
        return [*self.files.hidden, Path("/proc"), Path("/dev/fd")]

    def _context_links_to_a_secret(self) -> bool:
        """pi reads these files by itself, unseen by the extension."""
        files = (folder / name for folder in (self.cwd, *self.cwd.parents) for name in _CONTEXT)
        targets = (Path(os.path.realpath(file)) for file in filter(os.path.islink, files))
        return any(target.is_relative_to(path) for target in targets for path in self._hidden)

    def settings_text(self) -> str:
        return " ".join(
            self._read(self._own_folder / name) for name in ("models.json", "auth.json")
        )

    def _read(self, path: Path) -> str:
        with suppress(OSError, UnicodeError):
            return self.read_settings(path)
        return ""

    def _turned_off(self) -> set[str]:
        """The tools that the user's `defaultTools` takes away."""
        off: set[str] = set()
        for folder in (self._own_folder, self.project / ".pi"):
            with suppress(DecodeError):
                text = self._read(folder / "settings.json")
                names = json.decode(text, type=_Settings).default_tools
                plain = {name for name in names or () if name[:1] not in "+-"}
                if plain or names == []:
                    # Without a setting, pi searches through its shell.
                    reading = ("read",) if "bash" in plain else _READING_TOOLS
                    off |= {*_EDITING_TOOLS, *reading} - plain
                off |= {name[1:] for name in names or () if name.startswith("-")}
        return off

    def _tools(self) -> list[str]:
        scope, mode = self.job.scope, self.job.mode
        if mode != "yolo":
            offered = (*_READING_TOOLS, *_EDITING_TOOLS) if mode == "auto" else _READING_TOOLS
            tools = [tool for tool in offered if allows_tool(scope, tool)]
            tools += (tool for server in self.mcp for tool in self._tools_of(server))
        elif scope is not None and scope.tools is not None:
            # pi would take the rest for patterns.
            tools = [tool.lower() for tool in scope.tools if tool.replace("-", "_").isidentifier()]
        else:
            return []
        off = self._turned_off()
        tools = [tool for tool in tools if tool not in off]
        # Unless the list names an MCP tool, pi keeps them all.
        return ["--tools", ",".join([MCP_TOOLS, *tools])]

    @property
    def _own_folder(self) -> Path:
        return self.folder_in("PI_CODING_AGENT_DIR", ".pi/agent")

    def _has_moved(self, conversation: Path) -> bool:
        """Into a worktree or out of one. pi would go on in the folder where it began."""
        if self.account is None:
            with conversation.open("rb") as file:
                header = file.readline()
        else:
            header = self.account.run_script('head -n 1 "$1"', conversation) or b""
        with suppress(DecodeError):
            began = Path(json.decode(header, type=_Header).cwd)
            return began != self.cwd and (self.project != self.cwd or not began.is_dir())
        return False

    def _session(self) -> list[str]:
        if not self.job.continues:
            return ["--no-session"]
        folder = pi_conversations(self.state_dir, self._own_folder if self.account else None)
        path = folder / f"{self.resumed or uuid.uuid4()}.jsonl"
        if self.resumed and not _has_content(path):  # pi would start anew, and not say so
            raise SpawnError(CONVERSATION_LOST, "the conversation's file is gone")
        if self.resumed and self._has_moved(path):
            raise SpawnError(CONVERSATION_LOST, "the conversation was held in another folder")
        if self.account is None:
            make_private_folder(folder)
            os.close(private_opener(str(path), os.O_CREAT | os.O_WRONLY))
        elif self.account.run_script('umask 077; mkdir -p "$1" && : >> "$2"', folder, path) is None:
            raise PermissionError(f"user {self.account.name} cannot write in {folder}")
        self._file = path
        return ["--session", str(path)]

    def read(self, line: bytes) -> None:
        event = _decode(line)
        if event.type == "compaction_end" and event.result:
            self._charge(event.result.usage)
        elif event.entry and event.entry.custom_type == "schedsup-refusal":
            self._refusal = event.entry.data
        elif event.type == "auto_retry_start":
            self.events.append(TranscriptEvent("error", text=event.error_message))
        elif event.type == "message_end" and (message := event.message):
            if message.role == "assistant":
                self._take(message)
            elif message.role == "toolResult":
                text, failed = text_of(message.content), message.is_error
                denied = failed and bool(_DENIAL.match(text))
                call_id = message.tool_call_id
                self.events.append(tool_result(call_id, text, failed=failed, denied=denied))

    def _take(self, message: _Message) -> None:
        self.events += events_of(message.content)
        self._charge(message.usage)
        refusal, self._refusal = self._refusal or _Refusal(), None
        if message.stop_reason == "toolUse":
            self.text, self.error = "", NO_RESULT
        elif message.stop_reason == "stop" and isinstance(message.content, list):
            texts = (block.text for block in message.content if block.type == "text")
            self.conclude("\n".join(texts), failed=False)
        else:  # a retry may follow
            reason = message.error_message or f"the model stopped early: {message.stop_reason}"
            self._fail(reason, refusal)

    def _fail(self, reason: str, refusal: _Refusal) -> None:
        self.conclude(reason, failed=True)
        self.name_refusal(
            rate_limited=refusal.status == 429 or bool(_RATE_LIMIT.search(reason)),
            logged_out=refusal.status == 401 or bool(_NO_LOGIN.match(reason)),
        )
        minutes = _MINUTES_LEFT.search(reason)
        wait_s = 60 * (int(minutes[1]) + 1) if minutes else refusal.wait_s  # it rounds them
        self.limit_lifts_s = None if wait_s is None else time.time() + wait_s

    def _charge(self, usage: _Usage) -> None:
        self.cost_usd = (self.cost_usd or 0) + usage.cost.total
        self.tokens = (self.tokens or 0) + usage.total_tokens

    def close(self, stderr: bytes) -> None:
        super().close(stderr)
        budget_usd = self.launch.budget_usd
        if self.cost_usd is None and _UNPRICED.partition("}")[2].encode() in stderr:
            self.error = NO_PRICE
        elif self.error == NO_RESULT and _NO_SERVER.encode() in stderr:
            self.error = MCP_FAILED
        elif self.cost_usd is None and _NO_LOGIN.search(stderr.decode(errors="replace")):
            self.name_refusal(rate_limited=False, logged_out=True)
        elif self.error and budget_usd is not None and (self.cost_usd or 0) >= budget_usd:
            self.stop_at_budget()
        if self._file is not None and _has_content(self._file):
            self.conversation = self._file.stem
        elif self._file is not None:
            with suppress(OSError):
                if self.account is None:
                    self._file.unlink()
                else:
                    self.account.run_script('rm -f "$1"', self._file)


def _has_content(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False
