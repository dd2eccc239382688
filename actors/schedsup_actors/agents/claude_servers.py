"""The MCP servers of one run of Claude Code, and which of their tools are approved."""

import re
from typing import Any

from msgspec import DecodeError, Struct, json

from schedsup_actors.agents import claude_shell
from schedsup_actors.agents.adapter import MCP_NAME, MCP_SERVER, Adapter


class _Project(Struct, rename="camel"):
    mcp_servers: dict[str, dict[str, Any]] = {}


class _Users(_Project):
    projects: dict[str, _Project] = {}


class _Annotations(Struct, frozen=True, rename="camel"):
    read_only: bool = False


class _Tool(Struct):
    name: str
    annotations: _Annotations = _Annotations()


class Status(Struct):
    """Of one server, as Claude Code reports it."""

    name: str
    status: str
    tools: tuple[_Tool, ...] = ()


def definitions(run: Adapter) -> dict[str, Any]:
    """Not from the project's `.mcp.json`, in which an agent may have put any command."""
    servers: dict[str, Any] = {}
    if run.mcp:
        path = run.folder_in("CLAUDE_CONFIG_DIR", "") / ".claude.json"
        try:
            users = json.decode(run.read_settings(path) or "{}", type=_Users)
        except DecodeError as error:
            raise ValueError(f"{path}: {error}") from None
        known = users.mcp_servers
        for folder in (*run.project.parents[::-1], run.project):
            known |= users.projects.get(folder.as_posix(), _Project()).mcp_servers
        run.require_servers(known, path)
        servers = {name: known[name] for name in run.mcp}
    if run.launch.token is not None:  # the server inherits it
        servers[MCP_NAME] = MCP_SERVER
    return {name: _as_started(server) for name, server in servers.items()}


def _as_started(server: dict[str, Any]) -> dict[str, Any]:
    if "command" in server:  # outside the sandbox, as it may need the user's credentials
        server = server | {"env": {**(server.get("env") or {}), claude_shell.OWN_SERVER: "1"}}
    return server | {"alwaysLoad": True}


def approved(run: Adapter, servers: list[Status]) -> list[str]:
    """The allow rules that the mode gives."""
    return [
        re.sub(r"[^\w-]", "_", f"mcp__{server.name}__{tool.name}", flags=re.ASCII)
        for server in servers
        for tool in server.tools
        if run.job.mode == "auto" or tool.annotations.read_only
    ]
