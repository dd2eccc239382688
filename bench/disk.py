"""The test that fails writes to the state, at every one of them. Needs the `test` extra."""

import argparse
from contextlib import closing
from itertools import product

import harness


def main() -> None:
    harness.borrow_from_tests("store")
    from test_disk import FAULTS, SCENES, fail_writes

    from live import Live

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", action="append", choices=SCENES, help="by default, each")
    parser.add_argument("--stride", type=int, default=1, help="fail only every nth write")
    options = parser.parse_args()
    for scene, fault in product(options.scene or SCENES, FAULTS):
        with harness.scratch() as folder, closing(Live(folder)) as live:
            writes = fail_writes(live, scene, fault, stride=options.stride)
        print(f"{scene}, {fault}: {writes} writes, and nothing repeated or lost", flush=True)


if __name__ == "__main__":
    main()
