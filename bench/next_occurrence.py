"""The cost of finding a cron expression's next occurrence, beside APScheduler 3 and cronsim.

Each library parses ahead of the timing, and gets its start times in its own type. Start times go
backwards, so schedsup's memory of its latest answer never applies.
"""

import random
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim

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
ZONES = ["UTC", "Europe/London", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]
STARTS = 100
ROUNDS = 5


def _schedsup(text, zone, starts_ms):
    return series(parse_when(text), zone, "once").after, starts_ms


def _apscheduler(text, zone, starts_ms):
    trigger = CronTrigger.from_crontab(text, ZoneInfo(zone))
    return lambda start: trigger.get_next_fire_time(None, start), _datetimes(starts_ms, zone)


def _cronsim(text, zone, starts_ms):
    starts = _datetimes(starts_ms, zone)
    return next, [CronSim(text, start) for start in starts]


def _datetimes(starts_ms, zone):
    return [datetime.fromtimestamp(ms // 1000, ZoneInfo(zone)) for ms in starts_ms]


def _round_us(prepare, starts_ms):
    work = [prepare(text, zone, starts_ms) for text in EXPRESSIONS for zone in ZONES]
    began_ns = time.process_time_ns()
    for find, arguments in work:
        for argument in arguments:
            find(argument)
    return (time.process_time_ns() - began_ns) / 1000 / (len(work) * len(starts_ms))


def measure() -> dict:
    """CPU microseconds a search for each library, at its best round, and schedsup's lead."""
    year_ms = range(parse_instant("2027-01-01"), parse_instant("2028-01-01"))
    starts_ms = sorted(random.Random(0).sample(year_ms, STARTS), reverse=True)
    libraries = {"schedsup": _schedsup, "apscheduler": _apscheduler, "cronsim": _cronsim}
    rounds = [
        {name: _round_us(prepare, starts_ms) for name, prepare in libraries.items()}
        for _ in range(ROUNDS)
    ]
    best_us = {name: min(times[name] for times in rounds) for name in libraries}
    best_peer_us = min(best_us["apscheduler"], best_us["cronsim"])
    return {"us_per_search": best_us, "times_faster": best_peer_us / best_us["schedsup"]}


if __name__ == "__main__":
    result = measure()
    for library, cost_us in result["us_per_search"].items():
        print(f"{library:12} {cost_us:7.2f} µs")
    print(f"schedsup is {result['times_faster']:.1f} times as fast as the best peer")
