"""The docs' shell examples run as they are written, but for their hosts, ports and root paths."""

import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from live import SCHEDSUP
from pages import ROOT, blocks

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")

# These install, build or deploy. tests/packaging and tests/deploy cover what they stand for.
NOT_RUN = re.compile(r"(pip|python3?|make|\.ci/run|docker|kubectl|journalctl|sudo) ")
COMMANDS = {"schedsup", "curl", "cat", "echo", "export", "crontab"}
# A server stays up behind the lines that follow it, which start once it listens.
PRELUDE = """
set -euo pipefail
curl() { command curl --fail --silent --noproxy '*' "$@"; echo; }
schedsup() {
    case $1 in run|dashboard) ;; *) command schedsup "$@"; return; esac
    local log=$(mktemp -p .)
    command schedsup "$@" > $log 2>&1 &
    until grep -q -e '"ready"' -e /dash/ $log; do kill -0 $! || { cat $log; return 1; }; sleep 0.1; done
}
"""  # noqa: E501
SCHEDULES = ("extract", "report:sales")
FILES = {
    "crontab": "@daily true\n",
    "etc/crontab": "@daily root true\n",
    "registered/table": "@daily true\n",
    "ask.txt": "Has it passed?\n",
    "bearer": "a-bearer\n",
    "jobs.py": "def trim(days): ...\n",
}


def commands_in(language, text):
    lines = text.replace("\\\n", "").splitlines()
    if language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if not NOT_RUN.match(line)]


def shown_in(language, text):
    """What the page says is printed."""
    if language == "console":
        return [line for line in text.splitlines() if not line.startswith("$ ")]
    return re.findall(r"# (\{.*\}|healthy: .*)$", text, re.MULTILINE)


def confined(script, request):
    """With nothing outside the project's folder and loopback left for it to reach."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = re.sub(r"(?<= )/(?=etc|var|backups)| &$", "", script, flags=re.MULTILINE)
    script = re.sub(r":(8750|8080)\b", f":{port}", script)
    script = script.replace("https://sched.internal", f"http://127.0.0.1:{port}")
    assert {line.split()[0] for line in script.splitlines()} <= COMMANDS
    assert " /" not in script
    assert set(re.findall(r"https?://([^:/\s]+)", script)) <= {"127.0.0.1"}
    if found := re.search(r"postgresql://\S+", script):
        script = script.replace(found[0], shlex.quote(request.getfixturevalue("database_url")))
    return script


def furnish(live):
    """The files that the examples name, and a PATH on which `crontab` is a fake."""
    fake = [sys.executable, str(ROOT / "tests/host/fake_scheduler.py"), "crontab"]
    programs = {"bin/schedsup": SCHEDSUP, "bin/crontab": fake}
    scripts = {
        name: f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n' for name, argv in programs.items()
    }
    for name, text in (FILES | scripts).items():
        (live.folder / Path(name).parent).mkdir(exist_ok=True)
        live.write(name, text).chmod(0o700)
    path = f"{live.folder / 'bin'}:{live.environment['PATH']}"
    live.environment |= {"HOME": str(live.folder), "PATH": path}


@pytest.mark.parametrize(
    ("language", "text"),
    [
        block
        for block in blocks("sh", "console")
        if block.values[0] == "console" or not NOT_RUN.match(block.values[1])
    ],
)
def test_it_runs_and_prints_what_is_shown(live, request, language, text):
    furnish(live)
    script = confined("\n".join(commands_in(language, text)), request)
    argv = ["bash", str(live.write("example.sh", PRELUDE + script))]
    if "schedsup init" not in script:
        example = {"name": "example", "when": "manual", "command": argv, "schedule_self": True}
        named = [{"name": name, "when": "@daily", "command": "true"} for name in SCHEDULES]
        sessions = {name: {"command": "cat"} for name in ("review", "backend")}
        live.configure(example, *named, sessions=sessions)
        live.cli("tick")
    if "schedule self" in script:  # which works only from inside a run
        argv = [*SCHEDSUP, "schedule", "run", "example"]
    shell = live.spawn(*argv)
    assert shell.wait() == 0, shell.stdout + shell.stderr
    assert set(shown_in(language, text)) <= set(shell.stdout.splitlines())
