"""Tables: fitted to a terminal, and anywhere else one whole row a line."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import click

from schedsup.cli.output import has_colours, local_and_utc, now_ms, printable

_GAP = 2
_USUAL_NAME = 20  # where room is short, a longer one has a line to itself
_NARROWEST_PROSE = 12
_YEAR_IS_PLAIN_MS = 180 * 86_400_000


class Column(NamedTuple):
    title: str
    wraps_at: int | None = None  # prose, which a narrow terminal may wrap to this width
    optional: int = 0  # a narrow terminal leaves it out: the highest first, then from the right


class Styled(NamedTuple):
    text: str
    style: str = ""  # a colour, "dim" or "bold"
    brief: str | None = None  # stands for the text on a terminal that is too narrow for it


Cell = str | Styled
Widths = dict[int, int]  # of the columns that are shown, by index

UTC = Column("UTC", optional=2)


def time_cells(ms: int, zone: str) -> tuple[Styled, str]:
    """A local time, and the same for the column `UTC`."""
    from schedsup_actors.timing import to_datetime

    local, utc = local_and_utc(ms, zone)
    then, now = to_datetime(ms, zone), now_ms()
    if then.date() == to_datetime(now, zone).date():
        return Styled(local, brief=f"{then:%H:%M:%S %Z}"), utc
    day = "%b %d" if abs(ms - now) < _YEAR_IS_PLAIN_MS else "%Y-%m-%d"
    return Styled(local, brief=f"{then:{day} %H:%M{':%S' * bool(then.second)} %Z}"), utc


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    click.echo("\n".join(lay_out(columns, rows, room, colours=has_colours())))


def lay_out(
    columns: Sequence[Column],
    rows: Sequence[Sequence[Cell]],
    room: int | None,
    *,
    colours: bool = False,
) -> Iterator[str]:
    """Empty columns are left out. Nothing is cut short, and only prose is ever broken."""
    cells = [[_cleaned(cell) for cell in row] for row in rows]
    widths = _widths(columns, cells)
    if room is not None and _spare(widths, room) < 0:
        cells = [[Styled(cell.brief or cell.text, cell.style) for cell in row] for row in cells]
        names = (columns[0].title, *(row[0].text for row in cells))
        usual = max((len(name) for name in names if len(name) <= _USUAL_NAME), default=0)
        widths = _fit(columns, _widths(columns, cells), usual, room)
    for row in ([Styled(column.title, "bold") for column in columns], *cells):
        yield from _lines(row, widths, colours)


def _cleaned(cell: Cell) -> Styled:
    text, style, brief = Styled(cell) if isinstance(cell, str) else cell
    return Styled(_one_line(text), style, brief and _one_line(brief))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def _widths(columns: Sequence[Column], rows: list[list[Styled]]) -> Widths:
    return {
        index: max(width, len(column.title))
        for index, column in enumerate(columns)
        if (width := max((len(row[index].text) for row in rows), default=0))
    }


def _spare(widths: Widths, room: int) -> int:
    return room + _GAP - sum(width + _GAP for width in widths.values())


def _fit(columns: Sequence[Column], wanted: Widths, usual_name: int, room: int) -> Widths:
    """Leave out optional columns until the rest can fit, then share out what room there is."""
    least = {i: min(width, columns[i].wraps_at or width) for i, width in wanted.items()}
    fitted = _without_optional(columns, least, room)
    if _spare(fitted, room) < 0:
        fitted = _without_optional(columns, least | {0: usual_name}, room)
    for index in (index for index in fitted if columns[index].wraps_at):
        offered = max(fitted[index] + _spare(fitted, room), _NARROWEST_PROSE)
        fitted[index] = min(wanted[index], offered)
    return fitted


def _without_optional(columns: Sequence[Column], widths: Widths, room: int) -> Widths:
    kept = dict(widths)
    for index in sorted(widths, key=lambda i: (columns[i].optional, i), reverse=True):
        if columns[index].optional and _spare(kept, room) < 0:
            del kept[index]
    return kept


def _lines(row: list[Styled], widths: Widths, colours: bool) -> Iterator[str]:
    def paint(text: str, style: str) -> str:
        if not (colours and style and text):
            return text
        if style in ("bold", "dim"):
            return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
        return click.style(text, fg=style)

    if len(row[0].text) > widths.get(0, 0) > 0:
        yield paint(row[0].text, row[0].style)
        row = [Styled(""), *row[1:]]
    parts = (_wrapped(row[index].text, width) for index, width in widths.items())
    for texts in zip_longest(*parts, fillvalue=""):
        yield "".join(
            paint(text, row[index].style) + " " * (width + _GAP - len(text))
            for text, (index, width) in zip(texts, widths.items(), strict=True)
        ).rstrip()


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)
