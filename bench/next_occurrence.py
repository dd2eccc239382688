"""The cost of finding a cron expression's next occurrence, beside three other libraries.

Each library parses ahead of the timing, and gets its start times in its own type. Start times go
backwards, so schedsup's memory of its latest answer never applies.
"""

import random
import time
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from zoneinfo import ZoneInfo

from cronsim import CronSim

from harness import ZONES, Invalid
from report import Figures, Row, ahead
from schedsup_actors.timing import parse_instant, parse_when, series

# Weekdays are named, since APScheduler numbers them from Monday.
EXPRESSIONS = [
    "* * * * *",
    "*/5 * * * *",
    "17 * * * *",
    "0 0 * * *",
    "30 9 * * mon-fri",
    "*/15 9-17 * * mon-fri",
    "0 */6 * * *",
    "0 3 * * sun",
    "0 0 1 * *",
    "45 23 15 1,4,7,10 *",
]
STARTS = 100
ROUNDS = 3


def _schedsup(text, zone, starts_ms):
    return series(parse_when(text), zone, "once").after, starts_ms


def _apscheduler(text, zone, starts_ms):
    from apscheduler.triggers.cron import CronTrigger

    trigger = CronTrigger.from_crontab(text, ZoneInfo(zone))
    return lambda start: trigger.get_next_fire_time(None, start), _datetimes(starts_ms, zone)


def _cronsim(text, zone, starts_ms):
    starts = _datetimes(starts_ms, zone)
    return next, [CronSim(text, start) for start in starts]


def _croniter(text, zone, starts_ms):
    from croniter import croniter

    return partial(croniter(text).get_next, datetime), _datetimes(starts_ms, zone)


def _datetimes(starts_ms, zone):
    return [datetime.fromtimestamp(ms // 1000, ZoneInfo(zone)) for ms in starts_ms]


def _round_us(prepare, starts_ms):
    work = [prepare(text, zone, starts_ms) for text in EXPRESSIONS for zone in ZONES]
    began_ns = time.process_time_ns()
    for find, arguments in work:
        for argument in arguments:
            find(argument)
    return (time.process_time_ns() - began_ns) / 1000 / (len(work) * len(starts_ms))


def _answers_ms(prepare, starts_ms):
    """In UTC, where no library's rule for daylight saving comes into it."""
    work = [prepare(text, "UTC", starts_ms) for text in EXPRESSIONS]
    answers = [find(argument) for find, arguments in work for argument in arguments]
    return [a.timestamp() * 1000 if isinstance(a, datetime) else a for a in answers]


PEERS = {"APScheduler": _apscheduler, "cronsim": _cronsim, "croniter": _croniter}


def measure() -> Figures:
    """CPU microseconds a search for each library, at its best round."""
    year_ms = range(parse_instant("2027-01-01"), parse_instant("2028-01-01"))
    starts_ms = sorted(random.Random(0).sample(year_ms, STARTS), reverse=True)
    peers = {name: prepare for name, prepare in PEERS.items() if find_spec(name.lower())}
    off_the_minute = [ms for ms in starts_ms if ms % 60_000 >= 1000]  # APScheduler counts its start
    for name, prepare in peers.items():
        if _answers_ms(prepare, off_the_minute) != _answers_ms(_schedsup, off_the_minute):
            raise Invalid(f"{name} finds other occurrences")
    libraries = {"schedsup": _schedsup} | peers
    rounds = [
        {name: _round_us(prepare, starts_ms) for name, prepare in libraries.items()}
        for _ in range(ROUNDS)
    ]
    return {name: min(times[name] for times in rounds) for name in libraries}


WORK = "Next occurrence, on mixed expressions and zones"
ROWS = {"next": Row(measure, lambda figures: [ahead(WORK, figures, PEERS, "µs", 5)])}
