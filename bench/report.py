"""Rows, and the table that they make."""

import os
import platform
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

Figures = dict[str, float]  # an absent peer has none


class Line(NamedTuple):
    work: str
    ours: str
    peers: str = ""
    target: str = ""
    met: bool | None = None  # None: there is no target, or no peer to judge it by

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: "not judged" if self.target else ""}
        return f"| {' | '.join((*self[:4], verdict[self.met]))} |"


class Row(NamedTuple):
    measure: Callable[[], Figures]
    lines: Callable[[Figures], Iterable[Line]]


def show(value: float, unit: str) -> str:
    digits = 0 if value >= 20 else 1 if value >= 2 else 2
    return f"{value:,.{digits}f} {unit}".replace(" %", "%")


def listing(figures: Figures, names: Iterable[str], unit: str) -> str:
    return "; ".join(f"{n} {show(figures[n], unit) if n in figures else 'absent'}" for n in names)


def under(work: str, value: float, limit: float, unit: str, peers: str = "") -> Line:
    return Line(work, show(value, unit), peers, f"under {limit:g} {unit}", value < limit)


def ahead(work: str, figures: Figures, peers: Iterable[str], unit: str, times: float) -> Line:
    """Judged against the best of the peers that are present."""
    ours, target = figures["schedsup"], f"{times:g} times better"
    if not (present := [figures[name] for name in peers if name in figures]):
        return Line(work, show(ours, unit), listing(figures, peers, unit), target)
    ratio = min(present) / ours
    shown = f"{show(ours, unit)} ({ratio:.1f} times)"
    return Line(work, shown, listing(figures, peers, unit), target, ratio >= times)


def none_skipped(work: str, figures: Figures, key: str = "skipped") -> Line:
    return Line(f"{work}: skipped or doubled", f"{figures[key]:,.0f}", "", "none", not figures[key])


def table(lines: Iterable[Line]) -> str:
    head = ["| Work | schedsup | Peers | Target | Result |", "|---|---|---|---|---|"]
    return "\n".join([*head, *map(str, lines)])


def hardware() -> str:
    about = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in about if line.startswith("model name"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
