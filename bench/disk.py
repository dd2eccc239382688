"""The test that fails writes to the state, at every one of them. Needs the `test` extra.

Usage: python bench/disk.py
"""

from contextlib import closing
from itertools import product

import harness


def main() -> None:
    harness.borrow_from_tests("store")
    from test_disk import FAULTS, SCENES, fail_writes

    from live import Live

    for scene, fault in product(SCENES, FAULTS):
        with harness.scratch() as folder, closing(Live(folder)) as live:
            writes = fail_writes(live, scene, fault)
        print(f"{scene}, {fault}: {writes} writes, and nothing repeated or lost", flush=True)


if __name__ == "__main__":
    main()
