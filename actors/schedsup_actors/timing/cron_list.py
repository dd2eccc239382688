"""The instants of the cron expressions in a list."""

from collections.abc import Sequence

from schedsup_actors.timing.instants import MAX_MS, MIN_MS
from schedsup_actors.timing.minutes import Minutes
from schedsup_actors.timing.sets import Series, Union
from schedsup_actors.timing.zones import spans

_MINUTE_MS = 60_000
_DAY_MINUTES = 24 * 60


class CronList:
    """A `Union` that counts a day at a time, where that would go from one instant to the next."""

    __slots__ = ("_minutes", "_union", "_zone")

    def __init__(self, parts: Sequence[Series], minutes: Minutes, zone: str) -> None:
        self._union, self._minutes, self._zone = Union(parts), minutes, zone

    def after(self, ms: int) -> int | None:
        return self._union.after(ms)

    def before(self, ms: int) -> int | None:
        return self._union.before(ms)

    def count(self, after_ms: int, until_ms: int) -> int:
        after_ms, until_ms, total = max(after_ms, MIN_MS - 1), min(until_ms, MAX_MS), 0
        for span in spans(self._zone, (after_ms + 1) // 1000, until_ms // 1000 + 1):
            last_ms, offset_ms = min(span.end_s * 1000 - 1, until_ms), span.offset_s * 1000
            # Up to here, a gap or a repeat puts each expression under its own DST rule.
            changed_ms = min(max(span.start_s, span.unseen_local_s - span.offset_s) * 1000, last_ms)
            if after_ms < changed_ms:
                total += self._union.count(after_ms, changed_ms)
                after_ms = changed_ms
            total += self._count_local(after_ms + offset_ms, last_ms + offset_ms)
            after_ms = last_ms
        return total

    def _count_local(self, after_ms: int, until_ms: int) -> int:
        at, end, total = after_ms // _MINUTE_MS + 1, until_ms // _MINUTE_MS + 1, 0
        while at < end:
            day, minute = divmod(at, _DAY_MINUTES)
            length = min(end - at, _DAY_MINUTES - minute)
            total += (self._minutes.on(day) >> minute & (1 << length) - 1).bit_count()
            at += length
        return total
