"""The tests that kill real processes at random, for many more cycles. Needs the `test` extra.

A tenth as many again strike in the middle of a staged burst.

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
    from test_killed_bursts import kill_bursts

    from live import Live

    for what, kill, total in (("", wreak_havoc, cycles), (" in bursts", kill_bursts, cycles // 10)):
        outcomes: Counter[str] = Counter()
        for seed, done in enumerate(range(0, total, CYCLES_ON_ONE_STATE), first_seed):
            with harness.scratch() as folder, closing(Live(folder)) as live:
                outcomes += kill(live, min(CYCLES_ON_ONE_STATE, total - done), seed)
        counts = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
        print(f"{total:,} cycles{what}, and none twice, unaccounted for or overlapped: {counts}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
