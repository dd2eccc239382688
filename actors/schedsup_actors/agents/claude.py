"""The adapter for Claude Code.

Before the prompt, it is asked what the conversation has cost so far, since its result gives only
a running total. It answers after its start-up hooks, so by then we know whether ours works.
It is asked again after each step, since a run that is cut off has no result.
"""

import re
import sys
from pathlib import Path

from msgspec import Raw, Struct, field, json
from msgspec.structs import astuple

from schedsup_actors.agents import claude_servers, claude_settings, claude_shell
from schedsup_actors.agents.adapter import MCP_FAILED, MCP_TOOLS, Adapter
from schedsup_actors.agents.claude_skills import Plugin
from schedsup_actors.agents.content import Block, events_of, text_of, tool_result
from schedsup_actors.agents.conversations import CLAUDE_UNLISTED
from schedsup_actors.agents.file_access import SERVERS_FILE
from schedsup_actors.agents.hook import READY
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import CONVERSATION_LOST
from schedsup_actors.policy.scope import allows_tool

HOOK_FAILED = "hook_failed"

# Unasked, Bash runs only the commands that Claude Code knows to be read-only, such as `git log`.
_READING_TOOLS = ("Read", "Grep", "Glob", "Bash")
_TOOLS = (*_READING_TOOLS, "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch", "Agent")
_PERMISSION_MODES = {"auto": "acceptEdits", "yolo": "bypassPermissions"}
_EFFORTS = {"off": "low", "minimal": "low"}  # some models always think
_SETTINGS = "settings"
_SERVERS = "servers"
_APPROVAL = "approval"
_WITHHELD_TOOL = b'"Error: No such tool available'


_HOOKS_DENIAL = re.compile(r"PreToolUse:\S+ hook")
_LOGGED_OUT = ("authentication_failed", "oauth_org_not_allowed")


class _ModelUsage(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0


class _Session(Struct):
    total_cost_usd: float
    model_usage: dict[str, _ModelUsage] = {}

    @property
    def tokens(self) -> int:
        return sum(sum(astuple(usage)) for usage in self.model_usage.values())


class _Message(Struct):
    content: list[Block] | str = ""


class _Limit(Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None


class _Source(Struct):
    source: str


class _Fault(Struct):
    path: str = ""
    message: str = ""


class _Answer(Struct):
    session: _Session | None = None
    sources: tuple[_Source, ...] = ()  # of its settings
    errors: tuple[_Fault, ...] = ()  # in its settings
    mcpServers: tuple[claude_servers.Status, ...] = ()


class _Response(Struct):
    request_id: str = ""
    response: _Answer | None = None


class _Kind(Struct):
    type: str


class _Event(_Kind):
    subtype: str = ""
    session_id: str | None = None
    stderr: str = ""
    response: _Response | None = None
    tool_use_result: Raw = Raw()
    is_error: bool = True
    result: str | None = None
    errors: tuple[str, ...] = ()
    startup_failure_reason: str | None = None
    total_cost_usd: float | None = None
    model_usage: dict[str, _ModelUsage] = field(default_factory=dict, name="modelUsage")
    permission_denials: tuple[Raw, ...] = ()
    message: _Message | str | None = None
    tool_use_id: str | None = None
    error: object = None  # the kind of a failed request
    error_status: int | None = None
    api_error_status: int | None = None
    retry_delay_ms: float = 0
    rate_limit_info: _Limit | None = None


_decode_kind = json.Decoder(_Kind).decode
_decode = json.Decoder(_Event).decode


class ClaudeAdapter(Adapter):
    _awaits_hook = False
    _hook_error = ""
    _begun = False
    _steps = _steps_asked_about = 0
    _awaits_usage = False
    _earlier: _Session | None = None
    _api_error: object = None
    _denied: frozenset[str | None] = frozenset()  # calls whose results are yet to come
    _refused = _withheld = 0

    def prepare(self) -> list[str]:
        job = self.job
        theirs = claude_settings.Settings(self)
        servers = claude_servers.definitions(self)
        # Before the sandbox is laid out, which hides only what exists.
        servers_file = self.scratch_file(SERVERS_FILE, json.encode({"mcpServers": servers}))
        plugin = Plugin(self) if self.skills and job.mode != "yolo" else None
        self.files.read_only += plugin.folders if plugin else ()
        shell = None
        if job.mode != "yolo":
            self.variables |= theirs.variables()
            shell = self._confine_commands()
        settings = theirs.build(shell, plugin.rules if plugin else [])
        self._permissions = settings.get("permissions", {})
        self._awaits_hook = claude_settings.own_scope(self) is not None
        self.keeps_stdin_open = True
        self._request(_SETTINGS, subtype="get_settings")
        argv = ["claude", "-p", "--verbose"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        argv.append(f"--settings={self.scratch_file('settings.json', json.encode(settings))}")
        argv.append(f"--permission-mode={_PERMISSION_MODES.get(job.mode, 'dontAsk')}")
        if job.mode != "yolo":
            argv += self._restrictions()
        if plugin is not None:
            argv.append(f"--plugin-dir={plugin.write()}")
            argv += (f"--add-dir={folder}" for folder in plugin.folders)
            self.prompt = self.prompt if self._limits_paths else plugin.addressed(self.prompt)
        elif self.skills is False:
            argv.append("--disable-slash-commands")
        if servers:
            argv.append(f"--mcp-config={servers_file}")
        if self.launch.token is not None:
            argv.append(f"--allowedTools={MCP_TOOLS}")
        if job.continues:
            self.variables |= CLAUDE_UNLISTED
        if self.resumed:
            argv.append(f"--resume={self.resumed}")
        elif not job.continues:
            argv.append("--no-session-persistence")
        return argv + self._model_flags()

    def _model_flags(self) -> list[str]:
        job, argv = self.job, []
        if self.launch.budget_usd is not None:
            argv.append(f"--max-budget-usd={max(self.launch.budget_usd, 1e-9):.9f}")
        if job.model:
            argv.append(f"--model={job.model.removeprefix('anthropic/')}")
        if job.thinking:
            argv.append(f"--effort={_EFFORTS.get(job.thinking, job.thinking)}")
        if job.thinking == "off":
            self.variables["MAX_THINKING_TOKENS"] = "0"
        return argv

    def _confine_commands(self) -> str | None:
        if sys.platform == "win32":
            return None
        users = (self.environment | self.variables).get(claude_shell.PREFIX_VARIABLE)
        script = self.scratch_file("shell", claude_shell.script(self, users))
        Path(script).chmod(0o700)
        self.variables[claude_shell.PREFIX_VARIABLE] = script
        return script

    def _restrictions(self) -> list[str]:
        tools: tuple[str, ...] = _READING_TOOLS if self.job.mode == "read-only" else _TOOLS
        tools += ("Skill",) if self.skills else ()
        offered = ",".join(tool for tool in tools if allows_tool(self.job.scope, tool))
        flags = ["--restricted", "--permission-prompts=none", f"--tools={offered}"]
        if self.mcp or not any(rule.startswith("mcp__") for rule in self.approve):
            flags.append("--strict-mcp-config")
        if not self._limits_paths:  # CLAUDE.md can import any file, unseen by the hook
            flags.append(f"--add-dir={self.cwd}")
            self.variables["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        # The hook holds the file tools to the path itself. It cannot hold a command that writes.
        if self.job.mode == "read-only" or not self._names_bash:
            outside = (path for path in self.files.opened if not path.is_relative_to(self.cwd))
            flags += (f"--add-dir={path if path.is_dir() else path.parent}" for path in outside)
        self.variables["GIT_OPTIONAL_LOCKS"] = "0"  # or `git status` rewrites the index
        return flags

    @property
    def _names_bash(self) -> bool:
        scope = self.job.scope
        return scope is not None and scope.tools is not None and allows_tool(scope, "Bash")

    @property
    def _limits_paths(self) -> bool:
        return self.job.scope is not None and self.job.scope.paths is not None

    def read(self, line: bytes) -> None:
        # It waits for as long as stdin is open: for another prompt, or for an answer to a request.
        if _decode_kind(line).type in ("result", "control_request"):
            self.keeps_stdin_open = False
        event = _decode(line)
        self._transcribe(event)
        match event.type, event.subtype:
            case "system", "hook_response" if self._awaits_hook:
                self._awaits_hook = event.stderr.strip() != READY
                self._hook_error = event.stderr
            case "control_response", _ if answer := event.response:
                take = {
                    _SETTINGS: self._take_settings,
                    _SERVERS: self._take_servers,
                    _APPROVAL: self._take_approval,
                }.get(answer.request_id, self._take_usage)
                take(answer.response)
            case "system", "init":
                self.conversation = event.session_id
            case "system", "permission_denied":
                self._refused += 1
                self._denied |= {event.tool_use_id}
            case "user", _ if bytes(event.tool_use_result).startswith(_WITHHELD_TOOL):
                self._withheld += 1
            case "result", _:
                self._end(event)
        if self.conversation is not None:
            self.denials = self._refused + self._withheld
        self._steps += event.type in ("assistant", "user")
        has_stepped = self._steps > self._steps_asked_about
        if has_stepped and self.keeps_stdin_open and not self._awaits_usage:
            self._ask_for_usage()

    def _transcribe(self, event: _Event) -> None:
        content = event.message.content if isinstance(event.message, _Message) else ""
        if event.type == "assistant":
            self._api_error = event.error
            if event.error is None:  # or else the result repeats it
                self.events += events_of(content)
        elif event.type == "user" and isinstance(content, list):  # its text may be the prompt
            is_withheld = bytes(event.tool_use_result).startswith(_WITHHELD_TOOL)
            for block in content:
                if block.type == "tool_result":
                    self._take_result(block, is_withheld)
        elif limit := event.rate_limit_info:
            self.limit_lifts_s = limit.resets_at if limit.status == "rejected" else None
        elif event.subtype == "api_retry":
            text = f"{event.error} ({event.error_status or 'no answer'}); Claude Code tries again"
            self.events.append(TranscriptEvent("error", text=text))

    def _take_result(self, block: Block, is_withheld: bool) -> None:
        call_id, text, failed = block.tool_use_id, text_of(block.content), bool(block.is_error)
        denied = failed and (is_withheld or call_id in self._denied or _HOOKS_DENIAL.match(text))
        self._denied -= {call_id}
        self.events.append(tool_result(call_id, text, failed=failed, denied=bool(denied)))

    def _ask_for_usage(self) -> None:
        self._awaits_usage, self._steps_asked_about = True, self._steps
        self._request(f"u{self._steps}", subtype="get_usage", skip_behaviors=True)  # only totals

    def _request(self, name: str, **request: object) -> None:
        self.unsent += _line(type="control_request", request_id=name, request=request)

    def _take_settings(self, answer: _Answer | None) -> None:
        """One value that is not valid makes it ignore the whole file, and so every restriction."""
        if self.job.mode == "yolo" or (answer and _Source("flagSettings") in answer.sources):
            if self.mcp:
                self._request(_SERVERS, subtype="mcp_status")
            else:
                self._ask_for_usage()
        else:
            text = "schedsup: Claude Code refused the run's settings. Check your settings.json"
            faults = (f"{each.path}: {each.message}" for each in (answer.errors if answer else ()))
            self.conclude("\n".join((text, *faults)), failed=True)
            self.keeps_stdin_open = False

    def _take_servers(self, answer: _Answer | None) -> None:
        """Only a server that is connected can say which of its tools are read-only."""
        servers = [each for each in (answer.mcpServers if answer else ()) if each.name in self.mcp]
        states = dict.fromkeys(self.mcp, "refused") | {each.name: each.status for each in servers}
        if "pending" in states.values():  # for as long as Claude Code's own MCP_TIMEOUT
            self._request(_SERVERS, subtype="mcp_status")
        elif down := [
            f"{name} ({state})" for name, state in states.items() if state != "connected"
        ]:
            self.text = f"schedsup: an MCP server did not connect: {', '.join(down)}"
            self.error, self.keeps_stdin_open = MCP_FAILED, False
        else:
            allow = [*self._permissions["allow"], *claude_servers.approved(self, servers)]
            settings = {"permissions": self._permissions | {"allow": allow}}
            self._request(_APPROVAL, subtype="apply_flag_settings", settings=settings)

    def _take_approval(self, _: _Answer | None) -> None:
        """If it was refused, the servers' tools are denied."""
        self._ask_for_usage()

    def _take_usage(self, usage: _Answer | None) -> None:
        self._awaits_usage = False
        total = usage.session if usage else None
        if self._begun:
            self._charge(total)
        else:
            self._begin(total)

    def _charge(self, total: _Session | None) -> None:
        if total is not None and (earlier := self._earlier) is not None:
            self.cost_usd = max(self.cost_usd or 0.0, total.total_cost_usd - earlier.total_cost_usd)
            self.tokens = max(self.tokens or 0, total.tokens - earlier.tokens)

    def _begin(self, earlier: _Session | None) -> None:
        self._begun = True
        if self._awaits_hook:
            cause = self._hook_error or "a setting or a variable has turned hooks off"
            self.text = f"schedsup: the hook that enforces the scope did not run: {cause}"
            self.error, self.keeps_stdin_open = HOOK_FAILED, False
            return
        self._earlier = earlier if self.resumed else earlier or _Session(0)
        message = {"role": "user", "content": self.prompt}
        # Composed text is taken as it is. Otherwise `@file` attaches a file, unseen by the hook.
        self.unsent += _line(type="user", message=message, client_composed=self._limits_paths)

    def _end(self, result: _Event) -> None:
        self.conclude(result.result or "\n".join(result.errors), failed=result.is_error)
        if result.startup_failure_reason == "resume_target_not_found":
            self.error, self.text = CONVERSATION_LOST, ""
        elif result.subtype == "error_max_budget_usd":
            self.stop_at_budget()
        elif result.is_error:
            self.name_refusal(
                rate_limited=result.api_error_status == 429 or self._api_error == "rate_limit",
                logged_out=result.api_error_status == 401 or self._api_error in _LOGGED_OUT,
            )
        self._refused = max(self._refused, len(result.permission_denials))
        if result.total_cost_usd is not None:
            self._charge(_Session(result.total_cost_usd, result.model_usage))


def _line(**fields: object) -> bytes:
    return json.encode(fields) + b"\n"
