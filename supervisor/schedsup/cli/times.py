"""Instants and spans as people read them."""

import os
import time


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


def span(ms: int) -> str:
    """A duration, to the precision that matters at its size."""
    from schedsup_actors.timing import format_duration

    if ms < 1000:
        return f"{ms}ms"
    if ms < 60_000:
        return f"{ms // 100 / 10:g}s"
    step_ms = 1000 if ms < 3_600_000 else 60_000 if ms < 86_400_000 else 3_600_000
    return format_duration(ms - ms % step_ms)
