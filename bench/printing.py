"""A burst of functions that each print a line, beside one whose functions print nothing."""

import math
from collections.abc import Iterator
from functools import partial

import burst
import harness
from lateness import with_lead
from report import Figures, Line, Row, show

COUNT = 5_000
TIMES = 1.5


def _p99_ms(function: str, lead_s: float) -> float:
    keys = {"python": f"stamp:{function}", "when": f"every {math.ceil(lead_s)}s"}
    keys["first_run"] = "next"
    return burst.our_p99_ms([harness.job("function", number) | keys for number in range(COUNT)])


def measure() -> Figures:
    functions = {"quiet": "stamp", "printing": "stamp_and_print"}
    return {name: with_lead(partial(_p99_ms, each), 3) for name, each in functions.items()}


def _lines(figures: Figures) -> Iterator[Line]:
    ratio = figures["printing"] / figures["quiet"]
    yield Line(
        f"{COUNT:,} functions due at once that each print a line, p99",
        f"{show(figures['printing'], 'ms')} ({ratio:.2f} times a quiet burst)",
        f"schedsup, if they print nothing, {show(figures['quiet'], 'ms')}",
        f"within {TIMES} times a quiet burst",
        ratio <= TIMES,
    )


ROWS = {"print": Row(measure, _lines)}
