"""A project folder with real schedsup processes in it. The `live` fixture gives one to a test."""

import json
import os
import secrets
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress

import msgspec
import psutil
import trio

from fork_server import MARK, MARK_LENGTH, ForkServers
from schedsup.state.project import Project
from schedsup.web.address import read_owner
from schedsup.web.client import over_socket
from schedsup_actors.model.records import view
from schedsup_actors.store.sqlite import SqliteJournal

PATIENCE_S = 60  # only a failing test waits this long
SCHEDSUP = (sys.executable, "-m", "schedsup")


def until(condition, patience_s=PATIENCE_S):
    """Poll until `condition()` is true, and return its value."""
    deadline_s = time.monotonic() + patience_s
    spent_s = time.thread_time()
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still false after {patience_s} s"
        # A condition that costs more is asked less often, to leave the CPU to what it waits for.
        time.sleep(min(max(0.02, 100 * (time.thread_time() - spent_s)), 0.1))
        spent_s = time.thread_time()
    return value


def ask(state_dir, method, *arguments):
    """Call the service of the supervisor that owns this folder."""

    async def call():
        project = Project.at(None, state_dir)
        async with over_socket(project, read_owner(project).token) as service:
            return await getattr(service, method)(*arguments)

    return trio.run(call)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all(processes):
    """Returns how many were there to be killed."""
    killed = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                killed += 1
    return killed


def having(items, **fields):
    return [item for item in items if fields.items() <= item.items()]


def once(name, **keys):
    """An entry that runs as soon as it is first seen, and not again."""
    return {"name": name, "when": "every 300d", "first_run": "now", **keys}


def every_second(name, **keys):
    return {"name": name, "when": "every 1s", "first_run": "now", **keys}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _execute(argv, stdin=subprocess.DEVNULL, **options):
    return subprocess.Popen(argv, stdin=stdin, start_new_session=True, **options)


class Process:
    """A process whose stdout and stderr go to files, so that it never waits for the test."""

    def __init__(self, start, argv, files, **options):
        self._stdout, self._stderr = files.with_suffix(".out"), files.with_suffix(".err")
        self._events, self._offset = [], 0
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.popen = start(argv, **{"stdout": stdout, "stderr": stderr} | options)
        self.pid = self.popen.pid

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def events(self, event, **fields):
        """The lines of its JSON log so far that have this event and these fields."""
        with self._stdout.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file.read().splitlines(True) if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        self._events += map(json.loads, lines)
        return having(self._events, event=event, **fields)

    def expect(self, event, nth=1, **fields):
        """Wait for the nth such line, and return it."""

        def look():
            exited = self.popen.poll() is not None
            found = self.events(event, **fields)[nth - 1 :]
            assert found or not exited, f"it exited before {event} {fields}: {self.stderr}"
            return found

        return until(look)[0]

    def workers(self, kind=""):
        """Its live worker processes: launcher, python or caller."""
        found = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if f"schedsup_actors.worker.{kind}" in " ".join(child.cmdline()):
                    found.append(child)
                if kind in ("", "python") and "worker.template" in " ".join(child.cmdline()):
                    found += filter(lambda fork: is_alive(fork.pid), child.children())
        return found

    def send(self, number):
        self.popen.send_signal(number)

    def wait(self):
        return self.popen.wait(PATIENCE_S)

    def stop(self):
        self.send(signal.SIGTERM)
        assert self.wait() == 0, self.stderr

    def kill(self):
        self.popen.kill()
        self.wait()


class Live:
    fork_servers = ()  # pytest sets them; a benchmark starts every process as a user does

    def __init__(self, root):
        self.folder = root / "project"
        self.folder.mkdir()
        self.config = self.folder / "schedules.toml"
        self.state_dir = self.folder / ".schedsup"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("SCHEDSUP_") and not name.lower().endswith("_proxy")
        }
        # Every descendant inherits the mark, so `close` finds even the orphans, and nothing else.
        self.environment |= {"TZ": "UTC", MARK: secrets.token_hex(MARK_LENGTH // 2)}
        self._root = root
        self._started = []

    def write(self, name, text=""):
        path, draft = self.folder / name, self._root / "draft"
        draft.write_text(textwrap.dedent(text))
        return draft.replace(path)

    def lines(self, name):
        """The whole lines of a file that a job writes; none if it is not there yet."""
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def pid_in(self, name):
        """Wait for a job to write a process ID to this file."""
        return int(until(lambda: self.lines(name))[0])

    def configure(self, *entries, **tables):
        lines = [f"{name} = {_toml(table)}" for name, table in tables.items()]
        for entry in entries:
            lines += ["[[entries]]", *(f"{key} = {_toml(value)}" for key, value in entry.items())]
        self.write(self.config.name, "\n".join(lines) + "\n")

    def spawn(self, *argv, env=None, cwd=None, fork=None, **options):
        """Start any program in the project's folder. `options` are those of Popen.

        With none, a schedsup command is forked unless `fork` is false; `python -c`, if it is true.
        """
        files = self._root / f"process-{len(self._started)}"
        argv, env = list(map(str, argv)), self.environment | (env or {})
        if fork is None:
            fork = tuple(argv[: len(SCHEDSUP)]) == SCHEDSUP
        able = [each for each in self.fork_servers if fork and not options and each.can_fork(env)]
        start, argv = (able[0].fork, argv[1:]) if able else (_execute, argv)
        self._started.append(
            Process(start, argv, files, cwd=cwd or self.folder, env=env, **options)
        )
        return self._started[-1]

    def fork_with(self, **variables):
        """Fork also what has these, such as `LD_PRELOAD`, from a server that starts with them."""
        if self.fork_servers:
            self.fork_servers += (ForkServers(self.environment | variables),)

    def start(self, *flags, **options):
        """Start `schedsup run`, and wait until it is ready."""
        supervisor = self.spawn(*SCHEDSUP, "run", *flags, **options)
        supervisor.expect("ready")
        return supervisor

    def run(self, *entries, **tables):
        self.configure(*entries, **tables)
        return self.start()

    def cli(self, *arguments, code=0, **options):
        """Run a schedsup command to its end."""
        process = self.spawn(*SCHEDSUP, *arguments, **options)
        assert process.wait() == code, process.stdout + process.stderr
        return process

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def history(self, name=None, **fields):
        """Records as `history --json` gives them, but oldest first, and cheap enough to poll."""
        with closing(SqliteJournal.open_to_read(self.state_dir / "journal.db")) as journal:
            records = journal.history(name, 1_000_000, None)
        return having([msgspec.to_builtins(view(r)) for r in reversed(records)], **fields)

    def ended(self, name, nth=1):
        """Wait for a schedule's nth run to end, and return its record."""

        def look():
            runs = self.history(name, disposition="admitted")
            return [run for run in runs[nth - 1 : nth] if run["state"] != "running"]

        return until(look)[0]

    def processes(self):
        """All that is alive of what was started here, and of what that started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self.environment[MARK]:
                    found.append(process)
        return found

    def command_lines(self):
        """The words of each of those processes' command lines."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += process.cmdline()
        return found

    def close(self):
        for process in self._started:
            process.kill()
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        for own in self.fork_servers[len(Live.fork_servers) :]:
            own.close()
