"""The log for a terminal: each event as one short line, in plain words."""

import re
import sys
from collections.abc import Iterable

import click
import msgspec

from schedsup.cli.output import has_colours, local_time, printable, span, viewer_zone
from schedsup.runtime.logs import RENDERERS, Render
from schedsup.service.outcomes import notes_in_words, outcome_in_words
from schedsup_actors.log import Fields, Level
from schedsup_actors.model.records import RecordView
from schedsup_actors.timing import parse_instant, to_datetime

_MAX_NAME_COLUMN = 24  # a longer name pushes only its own lines aside
_NOTABLY_LATE_MS = 1000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_COLOURS = {"warning": "yellow", "error": "red"}

_SENTENCES = {
    "standby": "Standing by: another supervisor owns {state_dir}",
    "stopped": "Stopped",
    "resource.imported": "imported, at revision {revision}",
    "resource.rejected": "A stored resource was not loaded: {error}",
    "notify.delivered": "alert sent ({topic})",
    "notify.retrying": "alert not sent ({topic}), and will be tried again: {error}",
    "notify.abandoned": "alert given up ({topic}) at attempt {attempts}: {error}",
    "declarer.refused": "A standby's declaration was refused: {error}",
    "config.rejected": "The config was not reloaded, and the old one stays: {error}",
    "database.lost": "The database is out of reach: {error}",
    "database.back": "The database is back",
    "lease.lost": "This replica has given up its schedules: {error}",
    "clock.behind": "{error}",
    "actor.failed": "Exiting, as the {actor} actor keeps failing: {error}",
    "api.failed": "A request failed: {error}",
    "workers.full": "{error}",
    "output.lost": "{bytes:,} bytes of output could not be kept (record {id})",
    "log.dropped": "{count:,} lines of this log were dropped, as nothing read them",
    "run.left": "still running, and left to the next owner",
    "run.slow": "slow: it has run for longer than warn_after",
    "schedule.stale": "stale: no run has completed within expect_within",
    "schedule.paused": "paused by pause_after_failures: see `schedsup schedule enable`",
}


def renderer(log_format: str | None, names: Iterable[str] = ()) -> Render:
    """What `--log-format` asks for, on stdout. `names` are those to leave a column for."""
    log_format = log_format or ("plain" if sys.stdout.isatty() else "json")
    colours = has_colours()
    if log_format == "plain":
        return PlainLog(viewer_zone(), names, colours=colours)
    return RENDERERS[log_format](colours)


class PlainLog:
    """Renders the time, the schedule's name, and what happened. A new day gets a heading."""

    def __init__(self, zone: str, names: Iterable[str] = (), *, colours: bool = False) -> None:
        self._zone = zone
        self._colours = colours
        self._width = max((len(n) for n in names if len(n) <= _MAX_NAME_COLUMN), default=0)
        self._day = ""
        self._second = self._time = ""

    def __call__(self, level: Level, event: str, fields: Fields) -> bytes:
        heading = self._advance_to(fields["timestamp"])
        start = self._time + self._name_column(fields.get("schedule"))
        if event == "run.output":
            line = _COLOUR_CODE.sub("", fields["line"]).rstrip("\r\n").replace("\n", " ")
            return f"{heading}{start}| {printable(line)}".encode()
        is_success = event == "run.finished" and level == "info"
        colour = "green" if is_success else _COLOURS.get(level)
        first, *rest = printable(event_in_words(event, fields, self._zone)).split("\n")
        lines = [start + self._styled(first, colour), *(self._time + line for line in rest)]
        return (heading + "\n".join(lines)).encode()

    def _advance_to(self, timestamp: str) -> str:
        """Returns the heading of a new day, if one has begun."""
        second = timestamp.partition(".")[0]
        if second == self._second:
            return ""
        now = to_datetime(parse_instant(timestamp), self._zone)
        self._second, self._time = second, self._styled(f"{now:%H:%M:%S}", dim=True) + "  "
        before, self._day = self._day, f"{now:%a %Y-%m-%d %Z}"
        return "" if before == self._day else self._styled(self._day, dim=True) + "\n"

    def _name_column(self, name: str | None) -> str:
        if name is None:
            return ""
        if len(name) <= _MAX_NAME_COLUMN:
            self._width = max(self._width, len(name))
        return self._styled(printable(name).ljust(self._width), "cyan") + "  "

    def _styled(self, text: str, colour: str | None = None, *, dim: bool | None = None) -> str:
        return click.style(text, colour, dim=dim) if self._colours and (colour or dim) else text


def event_in_words(event: str, fields: Fields, zone: str) -> str:
    """What happened, less the time and the schedule's name."""
    if event in _SENTENCES:
        return _SENTENCES[event].format_map({"error": "no reason is known"} | fields)
    if "disposition" in fields:
        now_ms = parse_instant(fields["timestamp"])
        return _record_in_words(event, msgspec.convert(fields, RecordView), now_ms, zone)
    match event:
        case "ready":
            return _ready(fields)
        case "stopping":
            return _stopping(fields["running"], fields["awaiting"])
        case "config.reloaded":
            return _reloaded(fields)
        case "clock.jumped":
            way = "ahead" if fields["by_ms"] > 0 else "back"
            return f"The clock jumped {way} by {span(abs(fields['by_ms']))}"
        case "actor.restarted":
            cause = fields.get("error") or f"exit code {fields.get('exit_code')}"
            return f"Restarted a part of schedsup ({fields['actor']}): {cause}"
    details = (f"{key}={value}" for key, value in fields.items() if key != "timestamp")
    return " ".join([event, *details])


def _record_in_words(event: str, record: RecordView, now_ms: int, zone: str) -> str:
    due_ms = parse_instant(record.scheduled_for)
    # A step's time is that of its pass, which its upstreams have taken a while over.
    is_old = record.backfill or (not record.pass_id and now_ms - due_ms >= _NOTABLY_LATE_MS)
    due = f" (due {local_time(due_ms, zone, now_ms)})" if is_old else ""
    why = f": {notes}" if (notes := notes_in_words(record)) else ""
    if event == "run.started":
        by_hand = record.source == "manual" and not (record.backfill or record.pass_id)
        return "started" + " on request" * by_hand + due
    if event == "run.retrying":
        wait_ms = parse_instant(record.retry_at) - now_ms if record.retry_at else 0
        when = f"in {span(round(wait_ms, -3))}" if wait_ms > 500 else "now"
        return f"attempt {record.attempts or 1} failed{why}; retrying {when}"
    if record.state is None or record.duration_ms is None:
        return outcome_in_words(record) + due
    took = f" {'in' if record.state == 'completed' else 'after'} {span(record.duration_ms)}"
    attempt = f" at attempt {record.attempts}" if (record.attempts or 1) > 1 else ""
    cost = "" if record.cost_usd is None else f", for ${record.cost_usd:.2f}"
    return f"{record.state}{took}{attempt}{cost}{why}"


def _ready(fields: Fields) -> str:
    count = fields.get("schedules")
    schedules = "" if count is None else f" with {count:,} schedule{'s' * (count != 1)}"
    lines = [f"Ready{schedules} (process {fields['pid']}). Ctrl-C stops it."]
    if "dashboard" in fields:
        lines.append(f"Dashboard: {fields['dashboard']}")
        lines.append(f"Its token is in {fields['dashboard_token_in']}")
    elif "listen" in fields:
        lines.append(f"Listening on {fields['listen']}")
    return "\n".join(lines)


def _stopping(running: int, awaited: list[str]) -> str:
    if not running:
        return "Stopping"
    names = list(dict.fromkeys(awaited))[:3]
    more = f" and {running - len(names):,} more" if running > len(names) else ""
    them = "it" if running == 1 else "them"
    return f"Stopping: waiting for {', '.join(names)}{more}. A second Ctrl-C cancels {them}."


def _reloaded(fields: Fields) -> str:
    counts = [f"{fields[key]:,} {key}" for key in ("added", "changed", "removed") if fields[key]]
    words = f"Config reloaded: {', '.join(counts) or 'no schedule changed'}"
    if unapplied := fields.get("needs_restart"):
        return f"{words}. A restart is needed for {', '.join(unapplied)}"
    return words
