"""Simulations, until this many occurrences have been decided.

Usage: python bench/simulate.py [OCCURRENCES] [FIRST_SEED]
"""

import sys
from collections import Counter

import harness


def main(occurrences: int = 1_000_000, first_seed: int = 0) -> None:
    harness.borrow_from_tests()
    from simulation import simulate

    tally: Counter[str] = Counter()
    while tally["occurrences"] < occurrences:
        seed = first_seed + tally["seeds"]
        tally += simulate(seed, pipeline=seed % 3 == 2) + Counter(seeds=1)
    print("No promise was broken:", ", ".join(f"{n:,} {what}" for what, n in tally.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
