"""Time until `ready`, memory and idle CPU, with 100,000 schedules and with 10."""

import statistics
import time
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

import harness
import history
import peers
from harness import Entry, Invalid
from report import Figures, Line, Row, ahead, listing, show, under

MANY = 100_000
INTERRUPTED = 20
RELOADS = 2
MAX_MB = 300
IDLE_S = 8
DAYS = ("* * *", "* * mon-fri", "* * sun", "1,15 * *", "* 1-11 *", "28 */3 *", "*/2 * *")
PEER = "APScheduler in memory"


def varied(count: int) -> list[Entry]:
    """Commands and functions, each with arguments of its own. None is due within the hour."""
    hours = {zone: datetime.now(ZoneInfo(zone)).hour for zone in harness.ZONES}
    entries = []
    for n in range(count):
        zone = harness.ZONES[n // 3 % len(harness.ZONES)]
        when = f"{n % 60} {(hours[zone] + 3 + n % 19) % 24} {DAYS[n % len(DAYS)]}"
        job = harness.job("function" if n % 2 else "shell", n)
        entries.append(job | {"when": when, "timezone": zone})
    return entries


def many() -> Figures:
    entries = varied(MANY)
    with harness.scratch() as folder:
        harness.write_config(folder, entries)
        with harness.supervisor(folder) as first:
            time.sleep(1)
            figures = {"schedsup": first.ready_s, "cpu": first.cpu_percent(IDLE_S)}
            figures["mb"] = first.pss_mb()
            for count in range(1, RELOADS + 1):
                entries[0]["description"] = f"version {count}"
                harness.write_config(folder, entries)
                harness.wait_until(
                    lambda count=count: len(harness.events(folder, "config.reloaded")) >= count,
                    "the config is reloaded",
                )
            figures["reloaded_mb"] = first.pss_mb()
            del entries[0]["description"]
        if [ready["schedules"] for ready in harness.events(folder, "ready")] != [MANY]:
            raise Invalid("not every entry was loaded")
        history.write(folder, [entry["name"] for entry in entries])
        sleeper = {"when": "every 1d", "command": ["sleep", "60"]}
        sleepers = [{"name": f"sleeper-{n}", **sleeper} for n in range(INTERRUPTED)]
        harness.write_config(folder, entries + sleepers)
        with harness.supervisor(folder) as doomed:
            harness.wait_until(
                lambda: len(harness.events(folder, "run.started")) == INTERRUPTED, "runs start"
            )
            doomed.process.kill()
        with harness.supervisor(folder) as recovered:
            figures |= {"crash_s": recovered.ready_s, "crash_mb": recovered.pss_mb()}
        if (folder / "log").read_bytes().count(b'"state":"indeterminate"') != INTERRUPTED:
            raise Invalid("the interrupted runs were not recovered")
        if (peer := peers.in_memory(10)).installed:
            with peer.run(folder, entries) as theirs:
                figures |= {PEER: theirs.ready_s, "peer_mb": theirs.pss_mb()}
    return figures


def _many_lines(figures: Figures) -> Iterator[Line]:
    work = f"{MANY:,} varied entries"
    yield ahead(f"{work}: `ready`", figures, [PEER], "s", 2)
    crashed = figures | {"schedsup": figures["crash_s"]}
    yield ahead(f"{work}: `ready` after a crash, with a million records", crashed, [PEER], "s", 2)
    theirs = f"{PEER} {show(figures['peer_mb'], 'MB') if PEER in figures else 'absent'}"
    yield under(f"{work}: PSS", max(figures["mb"], figures["crash_mb"]), MAX_MB, "MB", theirs)
    yield under(f"{work}: PSS after {RELOADS} reloads", figures["reloaded_mb"], MAX_MB, "MB")
    yield under(f"{work}: idle CPU", figures["cpu"], 0.5, "%")


def _yacron_mb(entries: list[Entry]) -> Figures:
    if (program := peers.yacron()) is None:
        return {}
    jobs = (
        f'  - name: {e["name"]}\n    command: "true"\n    schedule: "{e["when"]}"\n'
        for e in entries
    )
    with harness.scratch() as folder:
        (folder / "jobs.yaml").write_text("jobs:\n" + "".join(jobs))
        argv = (
            str(program),
            "-c",
            "jobs.yaml",
            "-l",
            "DEBUG",
        )  # only then does it say when it is up
        with harness.process(folder, *argv, ready=b"Will sleep") as theirs:
            return {"yacron_s": theirs.ready_s, "yacron_mb": theirs.pss_mb()}


def few() -> Figures:
    """Both kinds of job, so both kinds of worker."""
    entries, starts = varied(10), []
    for _ in range(3):
        with harness.scratch() as folder:
            harness.write_config(folder, entries)
            with harness.supervisor(folder) as ours:
                time.sleep(0.5)
                starts.append((ours.ready_s, ours.pss_mb()))
    ready_s, mb = map(statistics.median, zip(*starts, strict=True))
    return {"ready_s": ready_s, "mb": mb} | _yacron_mb(entries)


def _few_lines(figures: Figures) -> Iterator[Line]:
    def yacron(key: str, unit: str) -> str:
        return listing({"yacron": figures[key]} if key in figures else {}, ["yacron"], unit)

    yield under("10 schedules: `ready`", figures["ready_s"], 0.7, "s", yacron("yacron_s", "s"))
    yield under(
        "10 schedules: PSS of all processes", figures["mb"], 70, "MB", yacron("yacron_mb", "MB")
    )


ROWS = {"many": Row(many, _many_lines), "few": Row(few, _few_lines)}
