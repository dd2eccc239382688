import json
import re
import socket
import subprocess
import sys
import time

import trio

from live import SCHEDSUP, once, until
from rig import entry, open_rig
from schedsup_actors import log as logging
from schedsup_actors.log import Log
from schedsup_actors.model.records import Record
from schedsup_actors.policy.due_queue import MIN_LEAD_MS

SUCCESS = "schedule_last_success_timestamp_seconds"


def successes(figures):
    return {key.split()[1]: value for key, value in figures.items() if key.startswith(SUCCESS)}


def test_the_documented_metrics_are_those_that_are_served(live, listening, documented):
    _, port = listening(once("job", command="true"))
    live.ended("job")
    served = {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in port.families("t")
        if not family.name.startswith("process_")
    }
    assert served == {
        name.strip("`"): (kind, set(re.findall(r"`(\w+)`", labels)))
        for name, kind, labels, _ in documented("monitoring.md", "Metrics")
    }
    assert sys.platform != "linux" or port.figures()["process_resident_memory_bytes"] > 1e6


def test_the_figures_follow_what_happened(live, listening):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        supervisor, port = listening(
            once("good", command="true"),
            once("bad", command="false", notify=[hook]),
            once("absent", command=["/no/such/program"]),
            once("slow", command="sleep 600", overlap="queue-one"),
        )
        supervisor.expect("run.finished", nth=3), supervisor.expect("run.started", schedule="slow")
        for _ in range(2):
            port.ask("/v1/timetable/slow/run", "POST", "t")
        expected = {
            "decisions_total admitted": 4,
            "decisions_total queued overlap": 2,
            "decisions_total skipped coalesced": 1,
            "runs_total completed": 1,
            "runs_total failed": 2,
            "lateness_seconds_count": 4,
            "lateness_seconds_bucket +Inf": 4,
            "running": 1,
            "queued": 1,
            "schedules": 4,
            "outbox_pending": 1,
        }
        figures = port.figures()
    assert {name: figures[name] for name in expected} == expected
    assert figures["journal_commit_seconds_sum"] > 0
    for launcher in supervisor.workers("launcher"):
        launcher.kill()
    until(lambda: port.figures()["actor_restarts_total launcher"])


def test_a_last_success_is_named_only_to_the_bearer_and_outlives_a_restart(live, listening):
    entries = (
        once("flaky", command="mkdir made"),
        once("never", command="false"),
        {"name": "new", "when": "manual", "command": "true"},
    )
    began_s = time.time()
    supervisor, port = listening(*entries)
    port.figures("t")
    live.ended("flaky"), live.ended("never")
    for nth in range(2, 8):
        port.ask("/v1/timetable/flaky/run", "POST", "t")
        live.ended("flaky", nth)
    before = successes(port.figures("t"))
    assert (before.keys(), before["never"]) == ({"flaky", "never"}, 0)
    assert began_s < before["flaky"] < time.time()
    assert "flaky" not in port.ask("/metrics").text + port.ask("/metrics", token="wrong").text
    supervisor.kill()
    _, port = listening(*entries, server={"public_metrics": True})
    assert successes(port.figures()) == before


def test_no_more_than_a_thousand_schedules_are_labelled(live, listening):
    _, port = listening(*(once(f"job{n}", command=["true"]) for n in range(1003)))
    until(lambda: port.figures()["runs_total completed"] == 1003)
    figures = port.figures("t")
    assert (len(successes(figures)), figures["schedules_unlabelled"]) == (1000, 3)


def test_the_client_library_is_loaded_by_the_first_scrape(live, port_at):
    live.configure()
    flags = ("run", "--listen", "127.0.0.1:0")
    supervisor = live.spawn(sys.executable, "-X", "importtime", *SCHEDSUP[1:], *flags)
    port = port_at(supervisor.expect("ready")["listen"])
    port.checks()
    assert "prometheus_client" not in supervisor.stderr
    port.figures()
    assert "prometheus_client" in supervisor.stderr


async def test_jitter_is_not_lateness(autojump_clock):
    async with open_rig() as rig:
        rig.disk.commit_s = (MIN_LEAD_MS + 20) / 1000
        await rig.start(entry("job", "* * * * *", jitter="30s"))
        tally = rig._log.counters
        tally.schedules = rig.catalog.schedules
        await rig.until(345)
        assert sum(record.late_ms for record in rig.records()) > 10_000
        assert (sum(tally.lateness.counts), tally.lateness.sum_ms) == (5, 5 * 20)


async def test_events_are_counted_though_the_log_drops_them(monkeypatch):
    monkeypatch.setattr(logging, "MAX_WAITING_LINES", 0)
    log = Log(lambda *_: None, lambda: 0.0)
    missed = Record(1, 0, 1, "job", "job", 0, 0, "timer", "skipped", reason="missed", count=10)
    for _ in range(3):
        log.extend([("trigger.skipped", missed, None)])
    await trio.lowlevel.checkpoint()
    assert (log.counters.decisions, log.counters.lines_dropped) == ({("skipped", "missed"): 30}, 2)


def test_lines_that_nobody_reads_are_counted_meanwhile(live, port_at):
    live.configure(once("flood", command="head -c 100000000 /dev/zero | tr '\\0' x"))
    supervisor = live.spawn(*SCHEDSUP, "run", "--listen", "127.0.0.1:0", stdout=subprocess.PIPE)
    with supervisor.popen.stdout as log:
        port = port_at(next(json.loads(line) for line in log if b'"ready"' in line)["listen"])
        until(lambda: port.figures()["runs_total completed"])
        until(lambda: port.figures()["log_dropped_total"])
