"""Whether a process's memory has levelled off, or leaks."""

import statistics
from collections.abc import Sequence
from itertools import combinations

MAX_MB_A_MINUTE = 0.1
MIN_MINUTES = 10  # in a shorter run, the later half is still warming up

Series = Sequence[tuple[float, float]]  # minutes since the start, and MB


def slope(series: Series) -> float:
    """In MB a minute, over the later half.

    It is the median slope between two samples (Theil-Sen), which a brief peak does not move.
    """
    later = series[len(series) // 2 :]
    return statistics.median((b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(later, 2))


def leaks(series: Series) -> bool:
    return slope(series) > MAX_MB_A_MINUTE
