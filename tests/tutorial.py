"""Follows docs/tutorial.md as a reader would, and compares what is printed with what it shows.

A block whose first line is `# FILE` or `# Add to FILE` is written there. A `console` block is typed
in. A `text` block is what the webhook has printed. The `sh` block, which installs, is left out.
"""

import re
import signal
import socket
import time
from contextlib import suppress

from live import until
from pages import ROOT, fenced

PAGE = ROOT / "docs" / "tutorial.md"
SERVERS = ("schedsup run", "python webhook.py")
# What differs from one run to the next: tickets, paths, times, durations, the PID and the host.
VARYING = re.compile(
    r"\b[0-9a-f]{8}-\d+|/\S+|(Mon|Tue|Wed|Thu|Fri|Sat|Sun) [\d-]+|[\d-]{10}(?=[ T]\d\d:)"
    r"|T?\d\d:\d\d[\d:.]*Z?|(\d[\d.]* ?(ms|s|m|h|d))+\b|(?<=process )\d+"
    r"|(?<= on )\S+(?= failed| works)"
)


def pattern(shown):
    """Matches what is shown, whatever its spacing. `…` stands for any text."""
    return re.compile(".*".join(re.escape(steady(part)) for part in shown.split("…")))


def steady(text):
    return " ".join(VARYING.sub("_", text).split())


class Reader:
    def __init__(self, live):
        self.live = live
        self.servers = {}

    def write(self, text):
        adds, name = re.match(r"# (Add to )?(\S+)\n", text).groups()
        before = (self.live.folder / name).read_text() + "\n" if adds else ""
        supervisor = self.servers.get("schedsup run")
        reloads = supervisor and supervisor.stdout.lower().count("reloaded")
        self.live.write(name, before + text)
        if supervisor and name == "schedules.toml":
            until(lambda: supervisor.stdout.lower().count("reloaded") > reloads)

    def type_in(self, command, shown):
        process = self.live.spawn("sh", "-c", f"exec {command} 2>&1")
        if command in SERVERS:
            self.servers[command] = process
            self.see(process, shown)
        else:
            process.wait()
            assert pattern(shown).fullmatch(steady(process.stdout)), (command, process.stdout)

    def see(self, server, shown):
        """In any order, since a first run may start before the supervisor says that it is ready."""

        def missing():
            printed = steady(server.stdout)
            return [line for line in shown.splitlines() if not pattern(line).search(printed)]

        with suppress(AssertionError):  # the next line says more
            until(lambda: not missing() or server.popen.poll() is not None)
        assert not missing(), server.stdout


def follow(live, programs):
    """`programs` is the folder with the `schedsup` and the `python` to use."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        page = PAGE.read_text().replace("8099", str(free.getsockname()[1]))
    if time.gmtime().tm_hour in (1, 2):  # or the nightly entry could fire by itself
        page = page.replace("0 2 * * *", "0 14 * * *")
    live.environment["PATH"] = f"{programs}:{live.environment['PATH']}"
    live.environment["SCHEDSUP_LOG_FORMAT"] = "plain"  # as on a terminal
    reader = Reader(live)
    for language, text in fenced(page):
        if language in ("toml", "python"):
            reader.write(text)
        elif language == "console":
            for typed in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                reader.type_in(*typed.split("\n", 1))
        elif language == "text":
            reader.see(reader.servers["python webhook.py"], text)
    supervisor = reader.servers["schedsup run"]
    supervisor.send(signal.SIGINT)
    assert supervisor.wait() == 0, supervisor.stdout
