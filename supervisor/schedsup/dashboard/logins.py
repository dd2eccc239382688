"""Logins and failed-login counts."""

import hmac
import math
from ipaddress import IPv6Address, ip_address, ip_network

from schedsup.service.backend import ExpiringStore
from schedsup.web.tokens import new_token
from schedsup_actors.clock import WallClock

LIFE_S = 12 * 3600
MAX_FAILURES = 10  # of one client, in one window
WINDOW_S = 60
MAX_CLIENTS = 1024


class MemoryStore:
    """An `ExpiringStore` in this process alone."""

    def __init__(self, capacity: int = 1024) -> None:
        self._capacity = capacity
        self._items: dict[str, tuple[bytes, int]] = {}  # oldest first

    async def put(self, key: str, value: bytes, expires_ms: int) -> None:
        self._items.pop(key, None)
        self._items[key] = value, expires_ms
        if len(self._items) > self._capacity:
            del self._items[next(iter(self._items))]

    async def get(self, key: str, now_ms: int) -> bytes | None:
        value, expires_ms = self._items.get(key, (None, 0))
        return value if now_ms < expires_ms else None

    async def delete(self, key: str) -> None:
        self._items.pop(key, None)


class Logins:
    def __init__(self, store: ExpiringStore, credential: str, wall: WallClock) -> None:
        self._store = store
        self._credential = credential
        self._wall = wall

    async def begin(self) -> str:
        """Returns the cookie."""
        cookie = new_token()
        await self._store.put(self._key(cookie), b"", int(self._wall()) + LIFE_S * 1000)
        return cookie

    async def is_live(self, cookie: str) -> bool:
        return await self._store.get(self._key(cookie), int(self._wall())) is not None

    async def end(self, cookie: str) -> None:
        await self._store.delete(self._key(cookie))

    def _key(self, cookie: str) -> str:
        """With the credential in it, so that a new one ends the logins that a store has kept."""
        return _sign(cookie, f"login {self._credential}")


def csrf_token(cookie: str) -> str:
    return _sign(cookie, "csrf")


def _sign(cookie: str, purpose: str) -> str:
    return hmac.digest(cookie.encode(), purpose.encode(), "sha256").hex()


class Throttle:
    """Counts failures in windows. Once it knows `MAX_CLIENTS`, all others count as one."""

    def __init__(self) -> None:
        self._failures: dict[str, int] = {}
        self._until_s = -math.inf

    def wait_s(self, address: str, now_s: float) -> int:
        """How long until this client may try again; 0 if it may now."""
        spent = now_s < self._until_s and self._failures.get(self._key(address), 0) >= MAX_FAILURES
        return math.ceil(self._until_s - now_s) if spent else 0

    def note_failure(self, address: str, now_s: float) -> None:
        if now_s >= self._until_s:
            self._failures, self._until_s = {}, now_s + WINDOW_S
        key = self._key(address)
        self._failures[key] = self._failures.get(key, 0) + 1

    def _key(self, address: str) -> str:
        if isinstance(ip := ip_address(address), IPv6Address):  # one host has a whole /64
            address = str(ip_network((int(ip), 64), strict=False)) if int(ip) >> 64 else address
        return address if address in self._failures or len(self._failures) < MAX_CLIENTS else ""
