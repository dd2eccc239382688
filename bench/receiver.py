"""A loopback HTTP server for `url` runs: `receiver.py WAIT_S`.

It stamps each call under the number that ends its schedule's name, and answers after the wait.
A GET answers with the most calls that it has had at once. It is a bare protocol on uvloop, so
that a call costs it far less than it costs any client.
"""

import asyncio
import re
import sys

import uvloop

from stamp import stamp

WAIT_S = float(sys.argv[1])

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_NUMBER = re.compile(rb'"schedule": ?"[^"]*?(\d+)"')


class _Connection(asyncio.Protocol):
    active = most = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._request = transport, b""

    def data_received(self, data: bytes) -> None:
        self._request += data
        head, ended, body = self._request.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not ended or (length and len(body) < int(length[1])):
            return
        self._request = b""
        if body:
            stamp(int(_NUMBER.findall(body)[0]))
        _Connection.active += 1
        _Connection.most = max(self.most, self.active)
        if WAIT_S:
            asyncio.get_running_loop().call_later(WAIT_S, self._answer)
        else:
            self._answer()

    def _answer(self) -> None:
        _Connection.active -= 1
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\n%8d" % self.most)


async def _main() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(_Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], '"ready"', flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_main())
