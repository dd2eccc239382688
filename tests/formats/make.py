"""Has the product make a state for test_formats.py.

Usage: python tests/formats/make.py NUMBER URL, where the URL is of an empty PostgreSQL database.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIG = """\
[defaults]
timezone = "UTC"

[sessions.main]
command = "cat"

[[entries]]
name = "asks"
when = "at 2025-03-01 09:00"
schedule_self = true
prompt = "first words\\n"
command = "cat; if [ -e ask ]; then sh ask > /dev/null; fi"

[[entries]]
name = "thrifty"
when = "@hourly"
daily_runs = 1
command = "exit 3"

[[entries]]
name = "paused"
when = "@hourly"
pause_after_failures = 1
notify = "http://alerts.invalid/"
notify_on = ["success"]
command = "false"
"""
ASK = "echo later words | schedsup schedule self again --when 'at 2025-03-01 11:00' --prompt-file -"
RESOURCE = {"scheduleId": "stored", "sessionRef": "main", "cron": "0 11 * * *", "prompt": "words"}


def main(target, url):
    from schedsup import FileScheduleStore

    def schedsup(*arguments):
        return subprocess.check_output(["schedsup", *arguments], cwd=folder, env=environment)

    with tempfile.TemporaryDirectory() as name, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # a proxy that refuses, so that an alert is left undelivered
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        environment = {"PATH": os.environ["PATH"], "TZ": "UTC", "HTTP_PROXY": proxy}
        (folder := Path(name)).joinpath("schedules.toml").write_text(CONFIG)
        (folder / "ask").write_text(ASK)
        FileScheduleStore(folder / ".schedsup").create(RESOURCE)
        for hour in ("09", "10"):
            schedsup("tick", "--now", f"2025-03-01T{hour}:00:00Z")
        history = json.loads(schedsup("history", "--json"))
        passing = shutil.ignore_patterns("*.lock", "*.swept", ".gitignore", "token", "claim")
        shutil.copytree(folder / ".schedsup", target / "state", ignore=passing)
        environment["SCHEDSUP_DATABASE_URL"] = url
        schedsup("state", "copy")
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = (line for line in dump.splitlines(True) if line.strip() and line[0] not in "-\\")
    (target / "postgres.sql").write_text("".join(lines))
    (target / "schedules.toml").write_text(CONFIG)
    (target / "history.json").write_text(json.dumps(history, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent / sys.argv[1], sys.argv[2])
