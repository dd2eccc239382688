"""`Series`, a sorted set of instants, and the ways to make one from others."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class Series(Protocol):
    """A sorted set of instants, within the years 1 to 9999."""

    def after(self, ms: int) -> int | None:
        """The first instant strictly later than `ms`."""

    def before(self, ms: int) -> int | None:
        """The last instant that is `ms` or earlier."""

    def count(self, after_ms: int, until_ms: int) -> int:
        """How many instants are later than `after_ms` and no later than `until_ms`."""


@dataclass(frozen=True, slots=True)
class Listed:
    """Instants given one by one."""

    instants: Sequence[int]  # sorted, with no repeats

    def after(self, ms: int) -> int | None:
        rank = bisect_right(self.instants, ms)
        return self.instants[rank] if rank < len(self.instants) else None

    def before(self, ms: int) -> int | None:
        rank = bisect_right(self.instants, ms)
        return self.instants[rank - 1] if rank else None

    def count(self, after_ms: int, until_ms: int) -> int:
        return max(0, bisect_right(self.instants, until_ms) - bisect_right(self.instants, after_ms))


@dataclass(frozen=True, slots=True)
class Between:
    """The part of a series from one instant to another, both included."""

    instants: Series
    first_ms: int
    last_ms: int

    def after(self, ms: int) -> int | None:
        if ms >= self.last_ms:
            return None
        found_ms = self.instants.after(max(ms, self.first_ms - 1))
        return None if found_ms is None or found_ms > self.last_ms else found_ms

    def before(self, ms: int) -> int | None:
        if ms < self.first_ms:
            return None
        found_ms = self.instants.before(min(ms, self.last_ms))
        return None if found_ms is None or found_ms < self.first_ms else found_ms

    def count(self, after_ms: int, until_ms: int) -> int:
        after_ms, until_ms = max(after_ms, self.first_ms - 1), min(until_ms, self.last_ms)
        return self.instants.count(after_ms, until_ms) if after_ms < until_ms else 0


@dataclass(frozen=True, slots=True)
class Union:
    """The instants of several series. One that they share counts once."""

    parts: Sequence[Series]

    def after(self, ms: int) -> int | None:
        return next(iter(self._upcoming(ms)), (None,))[0]

    def before(self, ms: int) -> int | None:
        found = (part.before(ms) for part in self.parts)
        return max((found_ms for found_ms in found if found_ms is not None), default=None)

    def count(self, after_ms: int, until_ms: int) -> int:
        total = 0
        while (upcoming := self._upcoming(after_ms)) and upcoming[0][0] <= until_ms:
            # The earliest part is counted in one step, for as long as it is alone.
            first_ms, index = upcoming[0]
            alone_until_ms = min(upcoming[1][0] - 1, until_ms) if upcoming[1:] else until_ms
            total += 1 + self.parts[index].count(first_ms, alone_until_ms)
            after_ms = max(first_ms, alone_until_ms)
        return total

    def _upcoming(self, ms: int) -> list[tuple[int, int]]:
        """Each part's next instant, with the part's index, earliest first."""
        found = enumerate(part.after(ms) for part in self.parts)
        return sorted((next_ms, index) for index, next_ms in found if next_ms is not None)
