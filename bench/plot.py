"""p99 lateness against the size of a burst, as SVG, with both axes logarithmic."""

from collections.abc import Iterator
from math import ceil, floor, log10

from report import Figures

WIDTH, HEIGHT = 760, 400
LEFT, RIGHT, TOP, BOTTOM = 80, 540, 40, 340
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


def svg(bursts: dict[int, Figures]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        'font-family="sans-serif" font-size="13">\n'
        "<title>p99 lateness against the size of a burst</title>\n"
        '<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(_shapes(bursts))
        + "\n</svg>\n"
    )


def _decades(values: list[float]) -> range:
    low = floor(log10(min(values)))
    return range(low, max(ceil(log10(max(values))), low + 1) + 1)


def _place(value: float, decades: range, start: int, end: int) -> int:
    return round(start + (log10(value) - decades[0]) / (len(decades) - 1) * (end - start))


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def _shapes(bursts: dict[int, Figures]) -> Iterator[str]:
    across = _decades(list(bursts))
    up = _decades([ms for figures in bursts.values() for ms in figures.values()])
    yield _text(LEFT, TOP - 18, "p99 lateness (lower is better)", "start")
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 44, "Python functions due at once")
    for power in across:
        yield _text(_place(10**power, across, LEFT, RIGHT), BOTTOM + 20, f"{10**power:,}")
    for power in up:
        y = _place(10**power, up, BOTTOM, TOP)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>'
        yield _text(LEFT - 8, y + 4, f"{10**power:,} ms", "end")
    names = dict.fromkeys(name for figures in bursts.values() for name in figures)
    for index, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
        points = [
            (_place(size, across, LEFT, RIGHT), _place(figures[name], up, BOTTOM, TOP))
            for size, figures in sorted(bursts.items())
            if name in figures
        ]
        path = " ".join(f"{x},{y}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in points)
        yield _text(RIGHT + 30, TOP + 4 + 22 * index, f"&#9679; {name}", "start", colour)
