"""What `schedsup run` prints for people."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from live import once
from schedsup.cli.plain_log import PlainLog, event_in_words
from schedsup.runtime.logs import RENDERERS

NOW = "2027-03-01T22:59:59.000Z"
RECORD = {
    "timestamp": NOW,
    "id": "1",
    "schedule": "job",
    "session": "job",
    "scheduled_for": NOW,
    "observed_at": NOW,
    "source": "timer",
    "disposition": "admitted",
}
FAILURE = {"state": "failed", "error_code": "exit", "exit_code": 3, "duration_ms": 1500}
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1A\rforged"


@pytest.mark.parametrize(
    ("event", "fields", "words"),
    [
        ("run.started", {"source": "manual"}, "started on request"),
        ("run.started", {"scheduled_for": "2027-03-01T08:00:00.000Z"}, "started (due 09:00:00)"),
        ("run.finished", FAILURE, "failed after 1.5s: exit code 3"),
        (
            "run.retrying",
            FAILURE | {"attempts": 2, "retry_at": "2027-03-01T23:00:28.990Z"},
            "attempt 2 failed: exit code 3; retrying in 30s",
        ),
        (
            "trigger.skipped",
            {"disposition": "skipped", "reason": "missed", "count": 1200},
            "skipped 1,200 times: its time was missed",
        ),
    ],
)
def test_a_record_in_words(event, fields, words):
    assert event_in_words(event, RECORD | fields, "Europe/Paris") == words


def test_every_documented_event_has_words():
    docs = (Path(__file__).parents[2] / "docs/running.md").read_text()
    rows = re.findall(r"^\| (`[a-z.]+`.*)\|$", docs.partition("\n## Logs\n")[2], re.MULTILINE)
    assert len(rows) > 20
    for row in rows:
        events, _, described = row.split("|")
        fields = dict.fromkeys(re.findall("`([a-z_]+)`", described), 1) | {"timestamp": NOW}
        fields |= {"awaiting": ["job"], "needs_restart": ["listen"]}
        fields |= RECORD if "record" in described else {}
        for event in set(re.findall("`(.+?)`", events)) - {"run.output"}:
            assert "=" not in event_in_words(event, fields, "UTC"), event


def test_names_line_up_and_a_new_day_has_a_heading():
    render = PlainLog("Europe/Paris", ["job", "longer"])
    output = {"schedule": "job", "line": "\x1b[31mred\x1b[0m\r"}
    lines = [
        render("info", "run.started", RECORD),
        render("info", "run.output", output | {"timestamp": NOW}),
        render("info", "stopped", {"timestamp": "2027-03-01T23:00:00.000Z"}),
    ]
    assert b"\n".join(lines).decode().splitlines() == [
        "Mon 2027-03-01 CET",
        "23:59:59  job     started",
        "23:59:59  job     | red",
        "Tue 2027-03-02 CET",
        "00:00:00  Stopped",
    ]


@pytest.mark.parametrize("log_format", ["plain", "text"])
@pytest.mark.parametrize(("event", "key"), [("run.output", "line"), ("api.failed", "error")])
def test_users_text_cannot_drive_the_terminal(log_format, event, key):
    render = PlainLog("UTC") if log_format == "plain" else RENDERERS["text"](False)
    shown = render("info", event, {"timestamp": NOW, "schedule": "job", key: HOSTILE}).decode()
    assert "forged" in shown
    assert shown.replace("\n", "").isprintable()


def test_text_has_the_timestamp_level_event_and_fields():
    line = RENDERERS["text"](False)("error", "run.finished", RECORD | FAILURE).decode()
    assert re.match(rf"{NOW} \[error *\] run.finished +schedule=job .*exit_code=3", line)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_plain_lines(live, no_color):
    live.configure(once("job", command="echo hello"))
    ours, its = pty.openpty()
    env, shown = live.environment | {"TERM": "xterm", "NO_COLOR": no_color}, b""
    argv = [sys.executable, "-m", "schedsup", "run"]
    with subprocess.Popen(argv, cwd=live.folder, stdout=its, env=env) as process:
        os.close(its)
        try:
            while b"completed in" not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.send_signal(signal.SIGTERM)
    os.close(ours)
    assert (b"\x1b" in shown) == (not no_color)
    assert re.search(rb"\n\d\d:\d\d:\d\d  job  \| hello\r\n", re.sub(rb"\x1b.*?m", b"", shown))
