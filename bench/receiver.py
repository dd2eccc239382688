"""A loopback HTTP server for `url` runs: `receiver.py WAIT_S`.

It stamps each call under the number that ends its schedule's name, and answers after the wait.
A GET answers with the most calls that it has had at once.
"""

import asyncio
import re
import sys

from stamp import stamp

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_NUMBER = re.compile(rb'"schedule": ?"[^"]*?(\d+)"')

active = most = 0


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    global active, most
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            if length := _LENGTH.search(head):
                stamp(int(_NUMBER.findall(await reader.readexactly(int(length[1])))[0]))
                active += 1
                most = max(most, active)
                await asyncio.sleep(float(sys.argv[1]))
                active -= 1
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\n%8d" % most)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def _main() -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], '"ready"', flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
