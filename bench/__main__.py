"""schedsup beside its peers, on Linux. Needs the `bench` extra and a C compiler.

Each row's figures are kept in bench/results, and the table and the plot are made from all
that is there.
"""

import argparse
import json
import statistics
import sys
import time

import adding
import agent_overhead
import api
import async_jobs
import backfill
import burst
import dashboard
import footprint
import forks
import in_app
import next_occurrence
import operations
import peers
import pipelines
import plot
import printing
import refusals
import reload
import replicas
import report
import startup
import steady
import stored
import urls
from harness import RESULTS, Invalid

MODULES = (
    *(burst, async_jobs, in_app, steady, next_occurrence, footprint, forks, reload, startup),
    *(api, dashboard, refusals, replicas, stored, adding, urls, backfill, pipelines),
    *(agent_overhead, printing),
    operations,
)
ROWS: dict[str, report.Row] = {name: row for module in MODULES for name, row in module.ROWS.items()}


def _measure(name: str, rounds: int) -> bool:
    path, start_s = RESULTS / f"{name}.json", time.monotonic()
    path.unlink(missing_ok=True)  # an old figure must not stand in for a failed run
    try:
        results = [ROWS[name].measure() for _ in range(rounds)]
    except Invalid as error:
        print(f"{name}: failed: {error}", file=sys.stderr)
        return False
    path.write_text(json.dumps({"hardware": report.hardware(), "rounds": results}, indent=1))
    print(f"{name}: took {time.monotonic() - start_s:.0f} s", file=sys.stderr)
    return True


def _summary(rounds: list[report.Figures]) -> report.Figures:
    """Medians, but a skipped run counts in whichever round it was."""
    return {
        key: (sum if key == "skipped" else statistics.median)(each[key] for each in rounds)
        for key in rounds[0]
    }


def _report() -> None:
    paths = {name: RESULTS / f"{name}.json" for name in ROWS}
    saved = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    figures = {name: _summary(result["rounds"]) for name, result in saved.items()}
    print(report.table(line for name in figures for line in ROWS[name].lines(figures[name])))
    print(f"\nHardware: {'; '.join(sorted({result['hardware'] for result in saved.values()}))}.")
    print(f"\n{peers.SETTINGS}")
    if missing := [name for name in ROWS if name not in saved]:
        print(f"\nNot measured: {', '.join(missing)}.")
    if bursts := {size: figures[name] for name, size in burst.PLOTTED.items() if name in figures}:
        (RESULTS / "lateness.svg").write_text(plot.svg(bursts))
        print(f"Plot: {RESULTS / 'lateness.svg'}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser("python bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=1, help="report the median of this many")
    parser.add_argument("--report", action="store_true", help="measure nothing, and only report")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}; there are {', '.join(ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    RESULTS.mkdir(exist_ok=True)
    names = [] if options.report else options.rows or ROWS
    valid = [_measure(name, options.rounds) for name in names]
    _report()
    return 0 if all(valid) else 1


if __name__ == "__main__":
    sys.exit(main())
