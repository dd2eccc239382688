"""The host's time zone, for entries that name none."""

import time
from collections.abc import Mapping

from schedsup.entries import values
from schedsup.entries.problems import Invalid

_FIX = 'set TZ, or the timezone, to a name such as "Europe/London"'


def host_zone(environ: Mapping[str, str]) -> str:
    given = environ.get("TZ", "/etc/localtime").removeprefix(":")
    if given in ("", "UTC0", "GMT0"):
        return "UTC"
    try:
        return values.zone(_system_zone() if given.startswith("/") else given)
    except Invalid as fault:
        raise Invalid(f"the host's time zone cannot be used: {fault.message}", _FIX) from None


def _system_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        name = get_localzone_name()
    except LookupError:
        raise Invalid("its settings disagree") from None
    if not name and (time.timezone or time.daylight):  # /etc/localtime is a copy, not a link
        raise Invalid("it is not UTC, and has no name")
    return name or "UTC"
