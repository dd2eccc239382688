"""Many recurring schedules that are due at once.

Uniform bursts are intervals, which need no minute boundary. The others are cron, where a peer has
more to work out for each job.
"""

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import harness
import lateness
import peers
from harness import Entry, Kind
from lateness import TooSoon, with_lead
from peers import Peer
from report import Figures, Line, Row, ahead, listing, show

IN_MEMORY = {"APScheduler in memory": (peers.in_memory(1), peers.in_memory(10))}
ON_SQLITE = {"APScheduler on SQLite": (peers.ON_SQLITE,)}
# By size: the peers, each with the settings to try, and the lead that is aimed at.
FUNCTIONS = {
    1_000: (IN_MEMORY | ON_SQLITE | {"DBOS on SQLite": (peers.DBOS,)}, 2),
    10_000: (IN_MEMORY | ON_SQLITE, 4),
    100_000: ({"APScheduler in memory": (peers.in_memory(1),)}, 8),
}
COMMANDS = 1_000
SPAWNERS = {"floor": (peers.FLOOR,), "APScheduler": (peers.in_memory(2), peers.in_memory(10))}
FLOOR_TIMES = 1.1
MIXED = 10_000
MIXED_JITTER_MS = 2000
EXPRESSIONS = (
    "{t.minute} * * * *",
    "{t.minute} {t.hour} * * *",
    "{t.minute} {t.hour} * * {t:%a}",
    "{t.minute} {t.hour} {t.day} * *",
    "{t.minute},{other} 0-23 * {t.month} *",
    "{tens}-59/10 * * * *",
    "{t.minute} * * * mon-sat,sun",
)
SETTLE_S = 0.5  # between `ready` and the burst, at least


def our_p99_ms(entries: list[Entry], head: str = "") -> float:
    with harness.scratch() as folder:
        harness.write_config(folder, entries, head)
        with harness.supervisor(folder):
            ready_s = time.time()
            harness.wait_for_stamps(folder, len(entries))
        instants = {ms for each in lateness.instants_ms(folder).values() for ms in each}
        if len(instants) > 1 or min(instants) / 1000 < ready_s + SETTLE_S:
            raise TooSoon(f"{len(instants)} instants, the first at {min(instants)}")
        [instant_ms] = instants
        due_s = {
            n: [lateness.jittered_s(n, instant_ms, MIXED_JITTER_MS * ("jitter" in entry))]
            for n, entry in enumerate(entries)
        }
        return lateness.p99_ms(folder, due_s)


def _theirs(peer: Peer, job: Callable[[int, int], Entry], count: int, lead_s: float) -> float:
    first_s = math.ceil(time.time() + lead_s)
    jobs = [job(number, first_s) for number in range(count)]
    with harness.scratch() as folder:
        with peer.run(folder, jobs):
            if time.time() > first_s - SETTLE_S:
                raise TooSoon(peer.argv)
            harness.wait_for_stamps(folder, count)
        return lateness.p99_ms(folder, {n: [job["due_s"]] for n, job in enumerate(jobs)})


def _best(
    contenders: dict[str, tuple[Peer, ...]], job: Callable[[int, int], Entry], count: int
) -> Figures:
    def p99_ms(peer: Peer) -> float:
        lead_s = peer.starts_in_s + count / peer.loads_per_s
        return with_lead(partial(_theirs, peer, job, count), lead_s)

    return {name: min(map(p99_ms, each)) for name, each in contenders.items() if each[0].installed}


def uniform(kind: Kind, count: int, contenders: dict[str, tuple[Peer, ...]]) -> Figures:
    def ours(lead_s: float) -> float:
        keys = {"when": f"every {math.ceil(lead_s)}s", "first_run": "next"}
        return our_p99_ms([harness.job(kind, number) | keys for number in range(count)])

    def theirs(number: int, due_s: int) -> Entry:
        return harness.job(kind, number) | {"every_s": 3600, "due_s": due_s}

    return {"schedsup": with_lead(ours, 3 + count // 10_000)} | _best(contenders, theirs, count)


def _cron(number: int, due_s: int, mixed: bool) -> Entry:
    zone = harness.ZONES[number % len(harness.ZONES)] if mixed else "UTC"
    t = datetime.fromtimestamp(due_s, ZoneInfo(zone))
    expression = EXPRESSIONS[number % len(EXPRESSIONS) if mixed else 0]
    when = expression.format(t=t, other=(t.minute + 30) % 60, tens=t.minute % 10).lower()
    return harness.job("function", number) | {"when": when, "timezone": zone}


def cron(
    contenders: dict[str, tuple[Peer, ...]], head: Callable[[], str] = str, *, mixed: bool
) -> Figures:
    """If mixed, a tenth has jitter, and a tenth shares sessions in pairs, so that some wait."""

    def ours(lead_s: float) -> float:
        due_s = math.ceil((time.time() + lead_s) / 60) * 60
        time.sleep(max(0, due_s - time.time() - lead_s))
        entries = [_cron(number, due_s, mixed) for number in range(MIXED)]
        if not mixed:
            return our_p99_ms(entries, head())
        for entry in entries[9::10]:
            entry["jitter"] = f"{MIXED_JITTER_MS}ms"
        for place, entry in enumerate(entries[::10]):
            entry["session"] = f"pair-{place // 2}"
        return our_p99_ms(entries, "".join(f"[sessions.pair-{n}]\n" for n in range(MIXED // 20)))

    def theirs(number: int, due_s: int) -> Entry:
        due_s += number % 3 if mixed and number % 10 == 9 else 0
        return _cron(number, due_s, mixed) | {"due_s": due_s}

    if time.time() % 60 < 40:  # the peers have their turn while the minute runs out
        others = _best(contenders, theirs, MIXED)
        return {"schedsup": with_lead(ours, 4)} | others
    return {"schedsup": with_lead(ours, 4)} | _best(contenders, theirs, MIXED)


def _functions(count: int) -> Row:
    contenders, times = FUNCTIONS[count]
    work = f"{count:,} functions due at once on an interval, p99"
    return Row(
        partial(uniform, "function", count, contenders),
        lambda figures: [ahead(work, figures, contenders, "ms", times)],
    )


def _command_lines(how: str, figures: Figures) -> Iterator[Line]:
    ratio = figures["schedsup"] / figures["floor"]
    yield Line(
        f"{COMMANDS:,} commands due at once, {how}, p99",
        f"{show(figures['schedsup'], 'ms')} ({ratio:.2f} times the floor)",
        listing(figures, SPAWNERS, "ms").replace("floor", "bare `posix_spawn`"),
        f"within {FLOOR_TIMES} times the floor",
        ratio <= FLOOR_TIMES,
    )


def _cron_row(what: str, *, mixed: bool) -> Row:
    work = f"{MIXED:,} functions {what}, p99"
    return Row(
        partial(cron, IN_MEMORY, mixed=mixed),
        lambda figures: [ahead(work, figures, IN_MEMORY, "ms", 10)],
    )


PLOTTED = {f"functions-{count // 1000}k": count for count in FUNCTIONS}
ROWS = {name: _functions(count) for name, count in PLOTTED.items()} | {
    "cron": _cron_row("due at once on one cron expression", mixed=False),
    "mixed": _cron_row("with mixed zones, expressions, jitter and sessions", mixed=True),
    "argv": Row(partial(uniform, "argv", COMMANDS, SPAWNERS), partial(_command_lines, "as argv")),
    "shell": Row(
        partial(uniform, "shell", COMMANDS, SPAWNERS), partial(_command_lines, "through a shell")
    ),
}
