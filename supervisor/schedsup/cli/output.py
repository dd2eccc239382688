"""Printing text and JSON, and formatting times for people."""

import os
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def say_wrapped(text: str, *, err: bool = False, indent: int = 0) -> None:
    """Paragraphs, broken between words on a terminal. `indent` is for all but their first lines."""
    if (sys.stderr if err else sys.stdout).isatty():
        wrapper = textwrap.TextWrapper(
            shutil.get_terminal_size().columns,
            subsequent_indent=" " * indent,
            break_long_words=False,  # a path or a URL can still be copied
            break_on_hyphens=False,
        )
        text = "\n".join(map(wrapper.fill, text.split("\n")))
    say(text, err=err)


def print_facts(facts: Sequence[tuple[str, object]]) -> None:
    """Labels and their values, less those that are empty."""
    given = [(label, fact) for label, fact in facts if fact]
    width = max(8, *(len(label) for label, _ in given)) + 2
    for label, fact in given:
        lines = str(fact).replace("\n", "\n" + " " * width)
        say_wrapped(f"{label:{width}}{lines}", indent=width)


def has_colours() -> bool:
    is_declined = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not is_declined


def print_json(value: object) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(value), indent=2))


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
