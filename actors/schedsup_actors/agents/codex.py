"""OpenAI's Codex, whose own sandbox enforces the mode."""

import os
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json, toml

from schedsup_actors.agents.adapter import MCP_ARGUMENTS, MCP_COMMAND, MCP_NAME, NO_RESULT, Adapter
from schedsup_actors.model.run import TOKEN_VARIABLES
from schedsup_actors.model.wire import CONVERSATION_LOST

_BUILT_IN_PROVIDERS = ("openai", "ollama", "lmstudio")
_UNSANDBOXED_FEATURES = ("hooks", "plugins", "apps", "browser_use", "computer_use")


class _Config(Struct):
    mcp_servers: dict[str, dict[str, Any]] = {}
    model_providers: dict[str, Any] = {}


class _Part(Struct):
    type: str = ""
    text: str = ""
    message: str = ""


class _Event(Struct):
    type: str
    thread_id: str | None = None
    item: _Part | None = None
    error: _Part | None = None


_decode = json.Decoder(_Event).decode


class Driver(Adapter):
    def prepare(self) -> list[str]:
        job, configs = self.job, self._configs()
        argv = ["codex", "exec", "--json", "--skip-git-repo-check"]
        overrides: dict[str, Any] = {"approval_policy": "never", "mcp_servers": {}}
        if job.mode == "auto":
            kept = self._kept_from_editing()
            overrides["permissions.schedsup"] = {"extends": ":workspace", "filesystem": kept}
            overrides["default_permissions"] = "schedsup"
        else:
            argv.append(f"--sandbox={'danger-full-access' if job.mode == 'yolo' else 'read-only'}")
        if job.mode != "yolo":
            argv.append("--ignore-rules")
            overrides |= _nothing_outside_the_sandbox(configs)
        if self.launch.token is not None:
            overrides["mcp_servers"][MCP_NAME] = _own_server()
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
        return [*argv, *(("resume", self.resumed) if self.resumed else ()), "-"]

    def _kept_from_editing(self) -> dict[str, str]:
        temporary = (Path("/tmp"), Path(self.environment.get("TMPDIR") or "/tmp"))
        writable = (self.cwd, *(path.resolve() for path in temporary))
        protected = {path for path in self.protected_near(*writable) if path.exists()}

        def can_be_replaced(path: Path) -> bool:
            above = path.parents
            return any(root in above for root in writable) and protected.isdisjoint(above)

        files = [Path(name) for name in self.protected.config_files]
        for path in {step for file in files for step in (file, *file.parents)}:
            if path.is_symlink() and can_be_replaced(path.parent.resolve() / path.name):
                raise ValueError(
                    f"Codex cannot protect the link {path}, which is part of the config."
                    " Name its target instead"
                )
        # Each entry is a mount point, which cannot be renamed to make way for a forged file.
        folders = {folder for path in protected for folder in path.parents}
        movable = filter(self._may_write_in, filter(can_be_replaced, sorted(folders)))
        pinned = {str(folder): "write" for folder in movable}
        return pinned | {str(path): "read" for path in sorted(protected)}

    def _may_write_in(self, folder: Path) -> bool:
        """Codex's sandbox does not start if a folder that it is told to write in is closed."""
        if self.account is None:
            return os.access(folder, os.W_OK)
        return self.account.errand('test -w "$1"', folder) is not None

    def _configs(self) -> list[_Config]:
        projects = (folder / ".codex" for folder in (self.cwd, *self.cwd.parents))
        folders = (Path("/etc/codex"), self.folder_in("CODEX_HOME", ".codex"), *projects)
        return [_load(self, folder / "config.toml") for folder in folders]

    def read(self, line: bytes) -> None:
        event = _decode(line)
        match event.type:
            case "thread.started":
                self.conversation = event.thread_id
            case "item.completed" if event.item and event.item.type == "agent_message":
                self.text = event.item.text
            case "turn.completed":
                self.conclude(self.text, failed=False)
            case "turn.failed":
                self.conclude(event.error.message if event.error else "", failed=True)

    def close(self, stderr: bytes) -> None:
        super().close(stderr)
        never_began = self.error == NO_RESULT and self.conversation is None
        if self.resumed and never_began and b"no rollout found" in stderr:
            self.error = CONVERSATION_LOST


def _load(run: Adapter, path: Path) -> _Config:
    """A file that cannot be read here may name servers, so it stops the run."""
    try:
        return toml.decode(run.read_settings(path), type=_Config)
    except DecodeError as error:
        raise ValueError(f"{path}: {error}") from None


def _nothing_outside_the_sandbox(configs: list[_Config]) -> dict[str, Any]:
    # Tables are merged, so each server is turned off by name. It needs a transport even then,
    # as Codex may not load the file that it came from.
    servers = {
        name: {"enabled": False, **{key: "-" for key in ("command", "url") if key in server}}
        for config in configs
        for name, server in config.mcp_servers.items()
        if server.keys() & {"command", "url"}
    }
    features = {f"features.{name}": False for name in _UNSANDBOXED_FEATURES}
    return {"mcp_servers": servers, "notify": [], **features}


def _own_server() -> dict[str, Any]:
    return {
        "command": MCP_COMMAND,
        "args": MCP_ARGUMENTS,
        "env_vars": TOKEN_VARIABLES,
        "enabled": True,
        "required": True,  # or the turn may start without it
        "startup_timeout_sec": 60,
        "default_tools_approval_mode": "approve",
    }


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.encode(value).decode()
