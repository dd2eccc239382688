"""A delay that looks random, and is the same after a restart."""

from hashlib import sha256

from schedsup_actors.timing.instants import format_instant


def jitter_ms(name: str, instant_ms: int, limit_ms: int) -> int:
    """The delay of one occurrence, from 0 to `limit_ms` inclusive."""
    if limit_ms <= 0:
        return 0
    digest = sha256(f"{name}\n{format_instant(instant_ms)}".encode()).digest()
    return int.from_bytes(digest[:4], "big") % (limit_ms + 1)
