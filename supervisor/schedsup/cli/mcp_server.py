"""`schedule_self` over MCP, on stdio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import msgspec
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from schedsup.cli.run_token import as_this_run
from schedsup.entries.requests import SelfScheduleRequest
from schedsup.service.core import Service
from schedsup_actors.model.errors import SchedsupError

# Silent, since the SDK would log the arguments of a call that fails: a prompt among them.
server = MCPServer("schedsup", log_level="CRITICAL")


@asynccontextmanager
async def _service() -> AsyncIterator[tuple[Service, str]]:
    try:
        async with as_this_run() as access:
            yield access
    except SchedsupError as error:
        raise ToolError(str(error)) from None


@server.tool()
async def schedule_self(
    name: str,
    when: str,
    prompt: str,
    mode: str | None = None,
    scope: dict[str, Any] | None = None,
    allowlist: list[str] | str | None = None,
    catch_up: str | int | None = None,
) -> dict[str, Any]:
    """Schedule a later run of yourself, in this session, with the given prompt.

    `name` is a short label; to use one again replaces that schedule. `when` is `in 10m`,
    `at 2027-03-01 09:00`, `every 1h`, or five cron fields. One that recurs runs at most every
    5 minutes, and lasts 7 days. The later run has your own authority, or less if you give `mode`
    (read-only, ask, auto, yolo), `scope` (tools, paths, hosts, calls, until) or `allowlist`.
    `catch_up` is once, skip, all or a number. A session may have 10 pending and create 20 a day,
    and a chain of them is at most 3 deep, so to keep checking on something use `every`, and cancel
    it when you are done.
    """
    async with _service() as (service, token):
        request = SelfScheduleRequest(name, when, prompt, mode, scope, allowlist, catch_up)
        return msgspec.structs.asdict(await service.schedule_self(token, request))


@server.tool()
async def list_self_schedules() -> dict[str, Any]:
    """List the later runs that this session has scheduled for itself."""
    async with _service() as (service, token):
        return {"schedules": msgspec.to_builtins(await service.self_schedules(token))}


@server.tool()
async def cancel_self_schedule(name: str) -> dict[str, Any]:
    """Cancel one of this session's self-schedules, by its name."""
    async with _service() as (service, token):
        await service.cancel_self(token, name)
    return {"cancelled": True}


def serve() -> None:
    anyio.run(server.run_stdio_async, backend="trio")
