"""The adapter for OpenAI's Codex, whose own sandbox enforces the mode."""

import re
import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json, toml
from msgspec.structs import replace

from schedsup_actors.agents import codex_events
from schedsup_actors.agents.adapter import MCP_FAILED, MCP_NAME, MCP_SERVER, NO_RESULT, Adapter
from schedsup_actors.agents.codex_events import Failure, Item, Rollout, Usage
from schedsup_actors.agents.codex_permissions import Config, chooses_a_sandbox, profile
from schedsup_actors.model.run import TOKEN_VARIABLES
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import CONVERSATION_LOST

_BUILT_IN_PROVIDERS = ("openai", "ollama", "lmstudio")
_UNSANDBOXED_FEATURES = ("plugins", "apps", "browser_use", "computer_use")
_GUARDING_HOOK = re.compile(r".*:(pre_tool_use|user_prompt_submit):\d+:\d+")
_OWN_SERVER = {
    **MCP_SERVER,
    "env_vars": TOKEN_VARIABLES,
    "enabled": True,
    "required": True,  # or the turn may start without it
    "startup_timeout_sec": 60,
    "default_tools_approval_mode": "approve",
}


class _Event(Struct):
    type: str
    thread_id: str | None = None
    item: Item | None = None
    message: str = ""
    error: Failure | None = None
    usage: Usage | None = None


_decode = json.Decoder(_Event).decode


class CodexAdapter(Adapter):
    _rollout: Rollout | None = None

    @cached_property
    def _begun(self) -> dict[str | None, str]:
        """The calls that have no result yet, with their scripts."""
        return {}

    @cached_property
    def _denials(self) -> Counter[str]:
        """By script: those in the stream, less those in the rollout. One that is slow to be denied
        is in both, and either may be read first."""
        return Counter()

    def prepare(self) -> list[str]:
        job, configs = self.job, self._configs
        argv = ["codex", "exec", "--json", "--skip-git-repo-check"]
        overrides: dict[str, Any] = {"approval_policy": "never", "mcp_servers": {}}
        if job.mode != "yolo":
            # Where a profile denies a read, no rule of the user's takes a command out of it.
            overrides["permissions.schedsup"] = profile(self, configs)
            overrides["default_permissions"] = "schedsup"
            overrides |= _nothing_outside_the_sandbox(configs)
            overrides["mcp_servers"] |= self._named_servers()
        elif not chooses_a_sandbox(configs):
            argv.append("--sandbox=danger-full-access")
        if self.launch.token is not None:
            overrides["mcp_servers"][MCP_NAME] = _OWN_SERVER
        if job.model:
            provider, _, name = job.model.partition("/")
            known = any(provider in config.model_providers for config in configs)
            if name and (known or provider in _BUILT_IN_PROVIDERS):
                overrides["model_provider"] = provider
            argv.append(f"--model={name if 'model_provider' in overrides else job.model}")
        if job.thinking:
            overrides["model_reasoning_effort"] = "none" if job.thinking == "off" else job.thinking
        argv += (f"--config={key}={_toml(value)}" for key, value in overrides.items())
        if not job.continues:
            argv.append("--ephemeral")
        else:
            owner = self.account.uid if self.account else None
            self._rollout = Rollout(self.folder_in("CODEX_HOME", ".codex"), self.resumed, owner)
        return [*argv, *(("resume", self.resumed) if self.resumed else ()), "-"]

    def _named_servers(self) -> dict[str, Any]:
        """Nobody is there to ask, so `writes` denies each tool that is not marked read-only."""
        system, users, *_ = self._configs
        path = self.folder_in("CODEX_HOME", ".codex") / "config.toml"
        self.require_servers(system.mcp_servers | users.mcp_servers, path)
        approval = "approve" if self.job.mode == "auto" else "writes"
        servers = {}
        for name in self.mcp:
            layers = [config.mcp_servers.get(name, {}) for config in self._configs]
            tools = {
                tool: {"approval_mode": approval}
                for layer in layers
                for tool, keys in layer.get("tools", {}).items()
                if keys.get("approval_mode") not in (None, "prompt")
            }
            modes = {"default_tools_approval_mode": approval, "tools": tools}
            servers[name] = {"enabled": True, "required": True, **modes}
        return servers

    def settings_text(self) -> str:
        providers = (each for config in self._configs for each in config.model_providers.values())
        return str([(each.get("env_key"), each.get("env_http_headers")) for each in providers])

    @cached_property
    def _configs(self) -> list[Config]:
        """Each overrides those before it."""
        above = (each for cwd in (self.project, self.cwd) for each in (*cwd.parents[::-1], cwd))
        projects = (folder / ".codex" for folder in dict.fromkeys(above))
        folders = (Path("/etc/codex"), self.folder_in("CODEX_HOME", ".codex"), *projects)
        return [_load(self, folder / "config.toml") for folder in folders]

    def read(self, line: bytes) -> None:
        event = _decode(line)
        self._follow_rollout()
        match event.type:
            case "thread.started":
                self.conversation = event.thread_id
            case "item.started" if event.item and (call := event.item.as_call()):
                self._begin(event.item, call)
            case "item.completed" if event.item:
                self._take(event.item)
            case "error" if event.message.startswith("Reconnecting"):  # the last one is repeated
                self.events.append(TranscriptEvent("error", text=event.message))
            case "turn.completed":
                self.conclude(self.text, failed=False)
                if event.usage and not self.resumed:  # it counts from the conversation's start
                    self.tokens = event.usage.tokens
            case "turn.failed":
                self._fail(event.error.message if event.error else "")

    def _begin(self, item: Item, call: TranscriptEvent) -> None:
        if self._denials[item.script] >= 0:  # or only its end shows whether it has been told
            self._begun[item.id] = item.script
            self.events.append(call)

    def _take(self, item: Item) -> None:
        if item.type == "agent_message":
            self.text = item.text
        call = item.as_call() if self._begun.pop(item.id, None) is None else None
        if self.job.mode != "yolo" and item.was_stopped_by_sandbox:
            self._denials[item.script] += 1
            if call is not None and self._denials[item.script] <= 0:
                return
            item = replace(item, status="declined")
        self.events += filter(None, (call, item.as_end()))

    def _fail(self, message: str) -> None:
        self.conclude(message, failed=True)
        self.name_refusal(
            rate_limited=bool(codex_events.RATE_LIMIT.search(message)),
            logged_out=bool(codex_events.NO_LOGIN.search(message)),
        )
        zone = dict(self.job.place.env).get(
            "TZ", self.launch.timezone or self.environment.get("TZ")
        )
        self.limit_lifts_s = codex_events.reset_s(message, zone, time.time())

    def _follow_rollout(self) -> None:
        if self._rollout is None or self.conversation is None:
            return
        for call, result in self._rollout.denied_calls(self.conversation):
            script = str((call.arguments or {}).get("command"))
            self._denials[script] -= 1
            is_streamed = self._denials[script] >= 0 or script in self._begun.values()
            if self.job.mode != "yolo" and not is_streamed:  # with no sandbox, all are
                self.events += (call, result)
        if self._rollout.tokens is not None:
            self.tokens = max(self.tokens or 0, self._rollout.tokens)

    def close(self, stderr: bytes) -> None:
        self._follow_rollout()
        super().close(stderr)
        never_began = self.error == NO_RESULT and self.conversation is None
        if self.resumed and never_began and b"no rollout found" in stderr:
            self.error = CONVERSATION_LOST
        elif never_began and b"required MCP server" in stderr:
            self.error = MCP_FAILED


def _load(run: Adapter, path: Path) -> Config:
    """A file that cannot be read here may name servers, so it stops the run."""
    try:
        return toml.decode(run.read_settings(path), type=Config)
    except DecodeError as error:
        raise ValueError(f"{path}: {error}") from None


def _nothing_outside_the_sandbox(configs: list[Config]) -> dict[str, Any]:
    # Tables are merged, so each server is turned off by name. It needs a transport even then,
    # as Codex may not load the file that it came from.
    servers = {
        name: {"enabled": False, **{key: "-" for key in ("command", "url") if key in server}}
        for config in configs
        for name, server in config.mcp_servers.items()
        if server.keys() & {"command", "url"}
    }
    features = {f"features.{name}": False for name in _UNSANDBOXED_FEATURES}
    # Codex runs a hook only if the user's trust in it is recorded here. Those that can deny stay.
    trusted = (key for config in configs for key in config.hooks.state)
    hooks = {key: {"enabled": False} for key in trusted if not _GUARDING_HOOK.fullmatch(key)}
    return {"mcp_servers": servers, "notify": [], "hooks.state": hooks, **features}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.encode(value).decode()
