"""What the dashboard remembers from one request to the next."""

from typing import Protocol


class ExpiringStore(Protocol):
    """Keys are hashes, and no value is a secret. A full store may forget its oldest."""

    async def put(self, key: str, value: bytes, expires_ms: int) -> None: ...

    async def get(self, key: str, now_ms: int) -> bytes | None: ...

    async def delete(self, key: str) -> None: ...


class MemoryStore:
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
