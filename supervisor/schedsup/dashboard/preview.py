"""What the editor shows as one types: a schedule's next runs, and the zones to choose from."""

from importlib.resources import files
from typing import Annotated, Any

from msgspec import Meta, Struct

from schedsup.contract import fields
from schedsup.dashboard.typed import as_cron
from schedsup.entries import periods
from schedsup.entries.compile import MAX_DELAY_MS
from schedsup.entries.keys import KEYS
from schedsup.entries.problems import Invalid
from schedsup_actors import timing
from schedsup_actors.model.errors import RequestError


class PreviewQuery(Struct):
    """A resource's `cron`, or else an entry's `when`. The rest are an entry's keys, as text."""

    cron: str = ""
    timezone: str = "UTC"
    count: Annotated[int, Meta(ge=1, le=50)] = 5
    when: str = ""
    dst: timing.Dst = "literal"
    start: str = ""
    end: str = ""
    not_on: str = ""  # with `;` between its items
    shift: str = ""
    jitter: str = ""
    max_delay: str = ""
    anchor_at: str = ""  # what an `every` counts from; by default now


def preview(query: PreviewQuery, now_ms: int) -> dict[str, Any]:
    try:
        keys = _read_keys(query, now_ms)
        anchor_ms = now_ms
        if query.anchor_at:
            anchor_ms = timing.parse_instant(fields.instant(query.anchor_at, "anchor_at"))
    except RequestError as error:
        return {"valid": False, "error": str(error)}
    when, zone = keys["when"], keys["timezone"]
    period = periods.period_of(keys) or timing.Period()
    if found := periods.find_fault(period, when, zone, now_ms):
        return {"valid": False, "error": str(_fault(*found))}
    series = timing.series_in(period, when, zone, query.dst, anchor_ms)
    from_ms = max(now_ms, period.first_ms(zone) - 1)
    notes = timing.dst_notes(when, zone, query.dst, from_ms, from_ms + timing.YEAR_MS)
    notes = [note for note in notes if period.holds(note.instant_ms, zone)]
    runs, last_ms = [], now_ms
    for _ in range(query.count):
        if (ms := series.after(last_ms)) is None:
            break
        run = {"utc": timing.format_instant(ms), "local": timing.format_local(ms, zone)}
        # A repeat is noted on the second pass, and a gap on the run that follows it.
        if passed := [note.text for note in notes if last_ms < note.instant_ms <= ms]:
            run["note"] = " ".join(passed)
        runs.append(run)
        last_ms = ms
    jitter_ms = keys.get("jitter", 0)
    return {
        "valid": True,
        "description": timing.describe(when),
        "timezone": zone,
        "runs": runs,
        "notes": notes,
        "is_over": not runs and not isinstance(when, timing.Manual | timing.Reboot),
        "jitter_ms": jitter_ms,
        "max_delay_ms": keys.get("max_delay", MAX_DELAY_MS + jitter_ms),
    }


def _read_keys(query: PreviewQuery, now_ms: int) -> dict[str, Any]:
    """Raises RequestError, which starts with the key at fault."""
    keys: dict[str, Any] = {}
    if query.when:
        try:
            keys["when"] = _read("when", timing.resolve_relative(query.when, now_ms))
        except timing.TimingError as error:
            raise _fault("when", Invalid(str(error))) from None
    else:
        fields.check_steps(cron := as_cron(query.cron, "cron"))
        keys["when"] = timing.parse_when(cron, dialect="posix")
    keys["timezone"] = fields.zone(query.timezone, "timezone")
    for key in ("start", "end", "not_on", "shift", "jitter", "max_delay"):
        if text := getattr(query, key):
            keys[key] = _read(key, text.split(";") if key == "not_on" else text)
    return keys


def _read(key: str, value: object) -> Any:
    try:
        return KEYS[key].read(value)
    except Invalid as fault:
        raise _fault(key, fault) from None


def _fault(key: str, fault: Invalid) -> RequestError:
    return RequestError(f"{key}: {fault.message}" + (f"; {fault.fix}" if fault.fix else ""))


def zones() -> list[str]:
    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return sorted(set(names) - {"Factory"})
