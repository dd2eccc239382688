"""The soak's check on memory, on made-up runs of 30 minutes."""

import random
import runpy
from pathlib import Path

import pytest

leaks = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "growth.py"))["leaks"]

RUNS = {
    "a leak": (True, lambda minute: 0.2 * minute),
    "a leak, an arena at a time": (True, lambda minute: minute // 5),
    "a leak that starts late": (True, lambda minute: 0.2 * max(0, minute - 15)),
    "a leak under a sawtooth": (True, lambda minute: 0.2 * minute + minute % 2),
    "a plateau": (False, lambda minute: 0),
    "a cache that fills": (False, lambda minute: min(8, 0.5 * minute)),
    "a late peak": (False, lambda minute: 20 * (minute > 28)),
    "one more arena": (False, lambda minute: minute > 22),
}


@pytest.mark.parametrize("run", RUNS)
def test_a_leak_of_a_fifth_of_a_megabyte_a_minute_fails_and_a_plateau_passes(run):
    (is_leak, added_mb), chance = RUNS[run], random.Random(0)
    series = [(n / 12, 60 + added_mb(n / 12) + chance.uniform(-0.3, 0.3)) for n in range(360)]
    assert leaks(series) == is_leak
