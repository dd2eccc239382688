"""The worker that calls Python functions, one at a time.

It is handed runs in batches, and one token for each but the first. It takes a token before it
starts a run, and the supervisor can take them too: that is how the rest of a batch is withdrawn
from behind a slow run, with no help from this process.

One that has a `user` is handed a run at a time, and leaves its output for the supervisor to keep.
"""

import importlib
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from msgspec.structs import replace

from schedsup_actors.jobs import Place, Python
from schedsup_actors.runners import functions
from schedsup_actors.runners.capture import READ_BYTES, Capture, Throttle
from schedsup_actors.runners.command import SpawnError, missing_cwd
from schedsup_actors.runners.link import Link, inherited_socket, ms_since, now_ms
from schedsup_actors.runners.orphans import adopt_orphans, has_descendants
from schedsup_actors.runners.run import run_variables, token_variables
from schedsup_actors.runners.system import system
from schedsup_actors.runners.users import UNREADABLE_PYTHON, Account, account_of
from schedsup_actors.runners.variables import set_variable
from schedsup_actors.wire import Finished, Launch, Printed, Ready, Report, Started, Stream

# Room for what an extension module prints while it holds the interpreter lock.
PIPE_BYTES = 256 * 1024
# What this worker imports on use. Another user may be unable to read it.
_OWN_IMPORTS = (
    *("asyncio", "ctypes", "inspect", "pickle", "traceback", "unicodedata"),
    "schedsup_actors.processes",
)


class Streams:
    """This process's stdout and stderr, turned into pipes whose content belongs to the run."""

    def __init__(self, link: Link) -> None:
        self.lock = threading.Lock()  # also orders the two threads' writes to the link
        self.launch: Launch | None = None
        self._link = link
        self._capture: Capture | None = None
        self._throttle = Throttle()
        self._relays = _has_user(link)
        (out, self._stdout), (err, self._stderr) = _pipe(), _pipe()
        self._pipes: dict[int, Stream] = {out: "stdout", err: "stderr"}
        self._readable = [out, err]
        self._reopen()

    def give_to(self, account: Account) -> None:
        account.give(self._readable)

    def _reopen(self) -> None:
        sys.stdout = sys.stderr = None  # first: a job's stream may close its descriptor as it goes
        os.dup2(self._stdout, 1)
        os.dup2(self._stderr, 2)
        self._out = sys.stdout = _text_stream(1)
        self._err = sys.stderr = _text_stream(2)

    def pump(self) -> None:
        while True:
            ready = system.readable(self._readable, None)
            with self.lock:
                for pipe in ready:
                    self._read(pipe)
            time.sleep(self._throttle.pause_s)

    def _read(self, pipe: int) -> int:
        try:
            data = system.read(pipe, READ_BYTES)
        except BlockingIOError:
            return 0
        if self.launch is None:  # between runs, nobody's output is kept
            return len(data)
        if self._relays:
            self._link.send([Printed(self.launch.id, self._pipes[pipe], data)])
        else:
            self._capture = self._capture or Capture(self.launch, self._link.setup)
            if output := self._capture.feed(self._pipes[pipe], data):
                self._link.send(output)
            self._throttle.charge(len(data), output)
        return len(data)

    def close_run(self, finished: Finished | None) -> Finished | None:
        """Take in the rest of what has been printed."""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (OSError, ValueError, AttributeError):  # the job has closed them
            self._reopen()
        if sys.stdout is not self._out or sys.stderr is not self._err:
            self._reopen()  # or later runs would print into this job's file
        with self.lock:
            for pipe in system.readable(self._readable, 0):
                for _ in range(PIPE_BYTES // READ_BYTES):
                    if not self._read(pipe):
                        break
            capture, self._capture, self.launch = self._capture, None, None
            if capture is None or finished is None:
                return finished
            self._link.send(capture.close())
        file = capture.file
        return replace(finished, kept_bytes=file.kept_bytes, lost_bytes=file.lost_bytes)


def _has_user(link: Link) -> bool:
    return link.setup.place is not None and link.setup.place.user is not None


def _text_stream(descriptor: int) -> TextIO:
    stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    # A job may wrap the buffer in a stream of its own, and whichever is dropped first closes it.
    stream.buffer.close = stream.buffer.flush  # type: ignore[method-assign]
    return stream


def _pipe() -> tuple[int, int]:
    """The pipe's own writing end stays open, so a job that closes its stdout does not end it."""
    reading, writing = system.output_pipe()
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return reading, writing


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._pid = os.getpid()
        self._started_ms = now_ms()
        self._lifeline = inherited_socket(2)
        self._lifeline.setblocking(True)
        if not _has_user(link):
            self._tokens = inherited_socket(3)
            self._tokens.setblocking(False)
        del sys.argv[1:]  # a job that parses its command line must find it empty
        self._ready = False
        self._orphaned = False
        self._streams = Streams(link)
        self._settled = False
        self._hint: str | None = None  # why a job may have failed
        if (place := link.setup.place) is not None:
            with suppress(SpawnError):  # each run says so
                self._enter(place)
        self._variables: dict[str, str] = {}
        # A fork that kept the link open would hide this process's death.
        system.after_fork(link.socket.close)

    def _enter(self, place: Place) -> None:
        if not self._settled:
            if place.user is not None and (account := account_of(place.user)):
                self._become(account)
            os.environ.update(place.env)
            self._settled = True
        try:
            os.chdir(place.cwd)
        except OSError as error:
            raise missing_cwd(place, error) from None

    def _become(self, account: Account) -> None:
        for module in _OWN_IMPORTS:
            importlib.import_module(module)
        os.chdir("/")  # the supervisor's folder may be one that the user could not get to
        self._streams.give_to(account)
        account.become()
        os.environ.update(account.variables)
        if not os.access(threading.__file__, os.R_OK):
            self._hint = UNREADABLE_PYTHON.format(user=account.name, python=sys.base_prefix)

    def serve(self) -> None:
        threading.Thread(target=self._streams.pump, name="output", daemon=True).start()
        threading.Thread(target=self._watch_supervisor, name="lifeline", daemon=True).start()
        for runner in self._link.setup.preload if self._settled else ():
            with suppress(BaseException):  # its run will show the error
                functions.load(runner)
        self._streams.close_run(None)
        self._ready = True
        self._link.send([Ready()])
        while (orders := self._link.receive()) is not None:
            self._run_batch(deque(order for order in orders if isinstance(order, Launch)))

    def _run_batch(self, batch: deque[Launch]) -> None:
        reports: list[Report] = []
        while batch:
            launch = batch.popleft()
            reports.append(Started(launch.id, now_ms(), self._pid, self._started_ms))
            with self._streams.lock:
                if self._orphaned or not self._link.send(reports):
                    return
                self._streams.launch = launch
            finished = self._run(launch)
            reports = [finished]
            # Before the report: once that is out, the tokens may be those of the next batch.
            if finished.spent or (batch and not self._take_token()):
                break
        if reports:
            self._link.send(reports)

    def _take_token(self) -> bool:
        try:
            return bool(self._tokens.recv(1))
        except OSError:
            return False

    def _run(self, launch: Launch) -> Finished:
        job, started_s = launch.job, time.monotonic()
        assert isinstance(job.runner, Python)
        threads = 0
        if job.prompt is not None:
            threads = threading.active_count()
            adopt_orphans(True)
        for name, value in run_variables(launch):
            if self._variables.get(name) != value:
                self._variables[name] = value
                set_variable(name, value)
        try:
            self._enter(job.place)
        except SpawnError as failure:
            print(f"schedsup: {failure}", file=sys.stderr)
            outcome: functions.Outcome = ("failed", failure.code, None)
        else:
            if launch.token is None:
                outcome = functions.call(launch, job.runner)
            else:
                with _lent(token_variables(launch, self._link.setup)):
                    outcome = functions.call(launch, job.runner)
            if self._hint and outcome[1] in ("import_failed", "exception"):
                print(f"schedsup: {self._hint}", file=sys.stderr)
        if os.getpid() != self._pid:  # the job forked, and its child has returned
            os._exit(outcome[2] or int(outcome[0] == "failed"))
        # What a prompt's run leaves behind could print it into the log of the next run.
        spent = job.prompt is not None and _has_leftovers(launch, threads)
        finished = Finished(launch.id, *outcome, ms_since(started_s), 0, 0, spent)
        return self._streams.close_run(finished) or finished

    def _watch_supervisor(self) -> None:
        with suppress(OSError):
            self._lifeline.recv(1)
        grace_s = self._link.setup.kill_after_ms / 1000
        with self._streams.lock:  # so that no run starts after this look
            self._orphaned, launch = True, self._streams.launch
        if launch is not None:
            from schedsup_actors.processes import Victim, end_all

            # The job must not go on to its next step just because its child has been ended.
            system.signal_main_thread(_FREEZE)
            end_all([Victim(launch.ticket, self._pid)], grace_s)
        elif self._ready:
            time.sleep(grace_s)  # an idle worker exits by itself, after its exit handlers
        os._exit(1)


_FREEZE = system.SPARE_SIGNAL


@contextmanager
def _lent(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _has_leftovers(launch: Launch, threads_before: int) -> bool:
    left = threading.active_count() > threads_before or has_descendants(launch.ticket)
    adopt_orphans(False)  # those of other runs would stay here as zombies
    return left


if __name__ == "__main__":
    signal.signal(_FREEZE, lambda *_: threading.Event().wait())
    own_link = Link()
    # The supervisor's terminal or log is not for another user.
    own_stderr = os.open(os.devnull, os.O_WRONLY) if _has_user(own_link) else os.dup(2)
    try:
        Worker(own_link).serve()
    except Exception:
        os.dup2(own_stderr, 2)  # our bug, not a job's: its traceback is for the operator
        raise
