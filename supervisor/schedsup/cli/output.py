"""Printing text, JSON and tables, and formatting times for people."""

import os
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from typing import NamedTuple

import click

_GAP = 2
_MAX_FITTED_ROWS = 1000  # rich is slow over more, and nobody reads them on a screen
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Column(NamedTuple):
    title: str
    wraps_at: int | None = None  # prose, which a narrow terminal may wrap to this width
    optional: bool = False  # a narrow terminal leaves it out, from the right


class Styled(NamedTuple):
    text: str
    style: str


Cell = str | Styled


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def say_wrapped(text: str) -> None:
    """A paragraph, broken between words on a terminal."""
    if sys.stdout.isatty():
        text = textwrap.fill(text, shutil.get_terminal_size().columns, break_on_hyphens=False)
    say(text)


def print_json(value: object) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(value), indent=2))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
    """Fitted to a terminal; anywhere else one whole row a line. Empty columns are left out."""
    cells = [[_styled(cell) for cell in row] for row in rows]
    widths = {
        index: max(width, len(column.title))
        for index, column in enumerate(columns)
        if (width := max((len(row[index].text) for row in cells), default=0))
    }
    if sys.stdout.isatty() and len(rows) <= _MAX_FITTED_ROWS:
        _print_fitted(columns, cells, widths)
        return
    header = [Styled(column.title, "") for column in columns]
    lines = (
        "".join(row[i].text.ljust(w + _GAP) for i, w in widths.items()) for row in (header, *cells)
    )
    click.echo("\n".join(line.rstrip() for line in lines))


def _styled(cell: Cell) -> Styled:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Styled(printable(text).replace("\n", " "), style)


def _print_fitted(
    columns: Sequence[Column], rows: list[list[Styled]], widths: dict[int, int]
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    widths = _fit(columns, widths, shutil.get_terminal_size().columns)
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="bold")
    for index, width in widths.items():
        table.add_column(Text(columns[index].title), max_width=width, overflow="fold")
    for row in rows:
        table.add_row(*(Text(*row[index]) for index in widths))
    Console().print(table)


def _fit(columns: Sequence[Column], widths: dict[int, int], room: int) -> dict[int, int]:
    """Leave out optional columns until the rest can fit, then give prose what room there is."""
    fitted = {i: min(width, columns[i].wraps_at or width) for i, width in widths.items()}

    def spare() -> int:
        return room + _GAP - sum(width + _GAP for width in fitted.values())

    for index in reversed(widths):
        if columns[index].optional and spare() < 0:
            del fitted[index]
    for index in fitted:
        fitted[index] = min(widths[index], fitted[index] + max(spare(), 0))
    return fitted


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def viewer_zone() -> str:
    """The host's zone. Showing history is not worth failing for want of one."""
    from schedsup.entries.inputs import host_zone
    from schedsup.entries.problems import Invalid

    try:
        return host_zone(os.environ)
    except Invalid:
        return "UTC"


def local_and_utc(ms: int, zone: str) -> tuple[str, str]:
    """`2027-03-01 00:30:00 CET` and `23:30:00 -1d`. The second is empty if the first is UTC."""
    from schedsup_actors.timing import to_datetime

    local, utc = to_datetime(ms, zone), to_datetime(ms)
    shown = f"{local:%Y-%m-%d %H:%M:%S %Z}"
    if local.tzname() == "UTC":
        return shown, ""
    days = (utc.date() - local.date()).days
    return shown, f"{utc:%H:%M:%S}" + (f" {days:+}d" if days else "")


def local_time(ms: int, zone: str, now_ms: int) -> str:
    """`09:30:00` on the same day as now, and otherwise `2027-03-01 09:30:00`."""
    from schedsup_actors.timing import to_datetime

    then = to_datetime(ms, zone)
    is_today = then.date() == to_datetime(now_ms, zone).date()
    return f"{then:%H:%M:%S}" if is_today else f"{then:%Y-%m-%d %H:%M:%S}"


def span(ms: int) -> str:
    """A duration, to the precision that matters at its size."""
    from schedsup_actors.timing import format_duration

    if ms < 1000:
        return f"{ms}ms"
    if ms < 60_000:
        return f"{ms // 100 / 10:g}s"
    step_ms = 1000 if ms < 3_600_000 else 60_000 if ms < 86_400_000 else 3_600_000
    return format_duration(ms - ms % step_ms)
