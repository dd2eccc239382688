"""How far ahead of its instant a burst is decided, so that the fsync is over when it is due."""

MIN_BURST = 32  # fewer are committed in about the time that a timer is off by
MAX_LEAD_MS = 20


def lead_ms(arms: int) -> int:
    return 0 if arms < MIN_BURST else min(4 + arms // 64, MAX_LEAD_MS)
