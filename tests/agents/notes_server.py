"""An MCP server with tools that read and one that writes. Each call leaves a file in a folder."""

import sys
from pathlib import Path

from mcp.server import MCPServer

server, folder = MCPServer("notes"), Path(sys.argv[1])


def add(name, read_only):
    def tool() -> str:
        (folder / f"called-{name}").touch()
        return f"Result of {name}."

    server.tool(name, annotations={"readOnlyHint": read_only})(tool)


for name in ("look", "peek", "erase"):
    add(name, read_only=name != "erase")
server.run()
