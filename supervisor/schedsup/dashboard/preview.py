"""What the editor shows as one types: a cron's next runs, and the zones to choose from."""

from importlib.resources import files
from typing import Annotated, Any

from msgspec import Meta, Struct

from schedsup.contract import fields
from schedsup_actors import timing
from schedsup_actors.model.errors import RequestError


class PreviewQuery(Struct):
    cron: str = ""
    timezone: str = "UTC"
    count: Annotated[int, Meta(ge=1, le=50)] = 5


def preview(query: PreviewQuery, now_ms: int) -> dict[str, Any]:
    try:
        when = timing.parse_when(fields.cron(query.cron, "cron"), dialect="posix")
        fields.check_steps(query.cron)
        zone = fields.zone(query.timezone, "timezone")
    except RequestError as error:
        return {"valid": False, "error": str(error)}
    notes = timing.dst_notes(when, zone, "literal", now_ms, now_ms + timing.YEAR_MS)
    series, runs, last_ms = timing.series(when, zone, "literal", now_ms), [], now_ms
    for _ in range(query.count):
        if (ms := series.after(last_ms)) is None:
            break
        run = {"utc": timing.format_instant(ms), "local": timing.format_local(ms, zone)}
        # A repeat is noted on the second pass, and a gap on the run that follows it.
        if passed := [note.text for note in notes if last_ms < note.instant_ms <= ms]:
            run["note"] = " ".join(passed)
        runs.append(run)
        last_ms = ms
    return {"valid": True, "description": timing.describe(when), "runs": runs, "notes": notes}


def zones() -> list[str]:
    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return sorted(set(names) - {"Factory"})
