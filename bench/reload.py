"""One changed line among 10,000: how late the other schedules are while it is reloaded."""

import time
from collections.abc import Iterator

import harness
import lateness
from report import Figures, Line, Row, none_skipped, show

ENTRIES = 10_000
PROBES = 50
RELOADS = 4


def _entries(version: int) -> list[harness.Entry]:
    return lateness.probes("function", PROBES) + [
        {"name": f"idle-{n}", "when": f"{n % 60} 3 29 2 *", "command": f"echo {n or version}"}
        for n in range(ENTRIES - PROBES)
    ]


def measure() -> Figures:
    with harness.scratch() as folder:
        harness.write_config(folder, _entries(0))
        with harness.supervisor(folder):
            time.sleep(2)
            start_s = time.time()
            for version in range(1, RELOADS + 1):
                harness.write_config(folder, _entries(-version))
                harness.wait_until(
                    lambda count=version: len(harness.events(folder, "config.reloaded")) >= count,
                    "the config is reloaded",
                )
            _, end_s = lateness.span(0)
        probes = lateness.ticking(folder, PROBES, (start_s, end_s))
    return {"worst_ms": max(probes.late_ms), "skipped": probes.skipped}


def _lines(figures: Figures) -> Iterator[Line]:
    work = f"While {ENTRIES:,} entries are reloaded"
    yield Line(f"{work}: the latest run", show(figures["worst_ms"], "ms"))
    yield none_skipped(work, figures)


ROWS = {"reload": Row(measure, _lines)}
