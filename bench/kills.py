"""The tests that kill real processes at random, for many more rounds. Needs the `test` extra.

A tenth as many again strike in the middle of a staged burst. A state that breaks a promise is kept
in bench/results, and the others go on.
"""

import argparse
import shutil
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import harness

ROUNDS_ON_ONE_STATE = 50  # with many more, the first records would be swept before they are judged

Tally = Counter[str]


def _on_one_state(in_bursts: bool, rounds: int, seed: int) -> tuple[Tally, Tally] | None:
    """The kills and the outcomes, or None after a failure."""
    harness.borrow_from_tests("runtime")
    from test_chaos import wreak_havoc
    from test_killed_bursts import kill_bursts

    from live import Live

    kill = kill_bursts if in_bursts else wreak_havoc
    with harness.scratch() as folder:
        try:
            with closing(Live(folder)) as live:
                return kill(live, rounds, seed)
        except Exception:
            traceback.print_exc()
            kept = harness.RESULTS / f"{kill.__name__}-{seed}-{folder.name}"
            print(f"Seed {seed} failed. See {shutil.move(folder, kept)}", file=sys.stderr)
            return None


def _listed(tally: Tally) -> str:
    return ", ".join(f"{number:,} {what}" for what, number in tally.most_common())


def main(rounds: int, first_seed: int, states: int) -> int:
    failures = 0
    with ProcessPoolExecutor(states) as pool:
        parts = {
            (what, total): [
                pool.submit(_on_one_state, bool(what), min(ROUNDS_ON_ONE_STATE, total - done), seed)
                for seed, done in enumerate(range(0, total, ROUNDS_ON_ONE_STATE), first_seed)
            ]
            for what, total in (("", rounds), (" in bursts", rounds // 10))
            if total
        }
        for (what, total), futures in parts.items():
            results = [future.result() for future in futures]
            if failed := results.count(None):
                failures += failed
                print(f"{total:,} rounds{what}: {failed} of {len(results)} states failed")
                continue
            kills, outcomes = (sum(tallies, Counter()) for tallies in zip(*results, strict=True))
            print(f"{total:,} rounds{what}, and {kills.total():,} kills: {_listed(kills)}")
            print(f"  None twice, unaccounted for or overlapped: {_listed(outcomes)}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=1000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--states", type=int, default=1, help="how many to work on at once")
    sys.exit(main(**vars(parser.parse_args())))
