"""A cache for pages that poll: a result is kept for longer the slower it was to make."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")

TIME_SHARE = 0.05  # that making one result again and again may take


class SlowResults:
    """Any thread may use it. What takes under `quick_s` by `clock` is made afresh each time."""

    def __init__(
        self, quick_s: float, max_kept_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._quick_s = quick_s
        self._max_kept_s = max_kept_s
        self._clock = clock
        self._results: dict[Hashable, tuple[float, Any]] = {}  # each with the time that it expires

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        results, now_s = self._results, time.monotonic()
        for old, (until_s, _) in list(results.items()):
            if until_s < now_s:
                results.pop(old, None)
        if kept := results.get(key):
            return cast(T, kept[1])
        began_s = self._clock()
        result = make()
        if (took_s := self._clock() - began_s) >= self._quick_s:
            results[key] = time.monotonic() + min(took_s / TIME_SHARE, self._max_kept_s), result
        return result

    def clear(self) -> None:
        """What is being made meanwhile is not kept either."""
        self._results = {}
