"""The test that kills real processes at random, for many more cycles. Needs the `test` extra.

Usage: python bench/kills.py [CYCLES] [FIRST_SEED]
"""

import sys
from collections import Counter
from contextlib import closing

import harness

CYCLES_ON_ONE_STATE = 100  # with more, the first records would be swept before they are judged


def main(cycles: int = 1000, first_seed: int = 0) -> None:
    harness.borrow_from_tests("runtime")
    from test_chaos import wreak_havoc

    from live import Live

    outcomes: Counter[str] = Counter()
    for seed, done in enumerate(range(0, cycles, CYCLES_ON_ONE_STATE), first_seed):
        with harness.scratch() as folder, closing(Live(folder)) as live:
            outcomes += wreak_havoc(live, min(CYCLES_ON_ONE_STATE, cycles - done), seed)
    counts = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
    print(f"{cycles:,} cycles, and none twice, unaccounted for or overlapped: {counts}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
