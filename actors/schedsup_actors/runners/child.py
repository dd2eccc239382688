"""One run of a command: its process and its pipes."""

import errno
import os
import selectors
import subprocess
import time
from functools import partial

from schedsup_actors.jobs import Command
from schedsup_actors.runners import command
from schedsup_actors.runners.capture import READ_BYTES, Capture, Throttle
from schedsup_actors.runners.link import ms_since, now_ms
from schedsup_actors.runners.run import run_variables, scope_json, token_variables
from schedsup_actors.runners.system import system
from schedsup_actors.runners.users import Account, account_of, refusal
from schedsup_actors.wire import ABORTED, Finished, Launch, Report, Setup, Started, Stream

# More than any pipe holds: past it, something that outlived the run is still writing.
_MAX_DRAINED_BYTES = 1024 * 1024


class Bench:
    """What the children of one launcher share."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.selector = system.Selector()
        self.reports: list[Report] = []
        self.throttle = Throttle()
        self.paused: dict[int, object] = {}  # pipes left unread for now, with their callbacks
        self.environment = dict(os.environ)  # before any run's variables are laid over it
        self.spawner = system.Spawner()
        self.devnull = os.open(os.devnull, os.O_RDONLY)


class Child:
    def __init__(self, launch: Launch, bench: Bench) -> None:
        self.launch = launch
        self.process: subprocess.Popen[bytes] | None = None
        self.aborted = False
        self.condemned = False  # the reaper has it, or has had it
        if isinstance(launch.job.runner, Command):  # an agent's is made as it starts
            self._command = launch.job.runner
        self._bench = bench
        self._throttle = bench.throttle
        self._account: Account | None = None
        self._capture: Capture | None = None
        self._pipes: dict[int, Stream | None] = {}  # None is the one to its stdin
        self._prompt = memoryview(launch.job.prompt.text.encode() if launch.job.prompt else b"")
        self._started_s = time.monotonic()
        self._failure: str | None = None

    def start(self) -> None:
        launch, bench = self.launch, self._bench
        theirs: list[int] = []
        failure = None
        at_ms = now_ms()
        try:
            stdin = self._pipe(None, theirs) if self._prompt else bench.devnull
            stdio = (stdin, self._pipe("stdout", theirs), self._pipe("stderr", theirs))
            if (user := launch.job.place.user) is not None and (account := account_of(user)):
                self._account = account
                account.give(theirs)
            self.process = self._spawn(stdio)
        except command.SpawnError as error:
            failure = error
        except Exception as error:  # whatever it is, the launcher's other runs must go on
            failure = command.SpawnError("spawn_failed", f"cannot start: {error}")
        for descriptor in theirs:
            os.close(descriptor)
        pid = self.process.pid if self.process else None
        bench.reports.append(Started(launch.id, at_ms, pid, at_ms))
        if failure is not None:
            self._failure = failure.code
            self._keep("stderr", f"schedsup: {failure}\n".encode(errors="replace"))

    def _spawn(self, stdio: tuple[int, int, int]) -> subprocess.Popen[bytes]:
        place, variables = self.launch.job.place, self._variables()
        try:
            return self._bench.spawner.start(
                self._command, place.cwd, variables, stdio, self._account
            )
        except OSError as error:
            if self._account is not None and error.errno == errno.EPERM:  # root, less a capability
                raise refusal(self._account.name, error.strerror) from None
            raise command.explain(error, self._command, place) from None

    def _pipe(self, stream: Stream | None, theirs: list[int]) -> int:
        reading, writing = system.output_pipe() if stream else system.input_pipe()
        ours, other = (reading, writing) if stream else (writing, reading)
        theirs.append(other)
        self._pipes[ours] = stream
        if stream:
            self._bench.selector.register(ours, selectors.EVENT_READ, partial(self._on_data, ours))
        else:
            self._bench.selector.register(ours, selectors.EVENT_WRITE, partial(self._feed, ours))
        return other

    def _feed(self, pipe: int) -> None:
        try:
            self._prompt = self._prompt[system.write(pipe, self._prompt) :]
        except BlockingIOError:
            return
        except OSError:  # it will never read the rest
            self._prompt = self._prompt[:0]
        if not self._prompt:
            self._on_fed(pipe)

    def _on_fed(self, pipe: int) -> None:
        self._close(pipe)

    def _on_data(self, pipe: int) -> None:
        bench = self._bench
        if self._read(pipe) and bench.throttle.pause_s:
            bench.paused[pipe] = bench.selector.unregister(pipe).data

    def _read(self, pipe: int) -> int:
        try:
            data = system.read(pipe, READ_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._keep(self._pipes[pipe] or "stdout", data)
        else:
            self._close(pipe)
        return len(data)

    def _keep(self, stream: Stream, data: bytes) -> None:
        self._capture = self._capture or Capture(self.launch, self._bench.setup)
        output = self._capture.feed(stream, data)
        self._bench.reports += output
        self._bench.throttle.charge(len(data), output)

    def _close(self, pipe: int) -> None:
        if self._bench.paused.pop(pipe, None) is None:
            self._bench.selector.unregister(pipe)
        del self._pipes[pipe]
        os.close(pipe)

    def group_is_empty(self) -> bool:
        assert self.process is not None
        if (empty := system.group_is_empty(self.process.pid)) is not None:
            return empty
        # With no groups, what holds its output open stands in; after a prompt, only a scan will do.
        return self.launch.job.prompt is None and not self._pipes

    def finish(self) -> None:
        self._drain()
        kept = lost = 0
        if self._capture is not None:
            self._bench.reports += self._capture.close()
            kept, lost = self._capture.file.kept_bytes, self._capture.file.lost_bytes
        self._bench.reports.append(self._report(kept, lost))

    def _drain(self) -> None:
        for pipe, stream in list(self._pipes.items()):
            drained = 0
            while stream and drained < _MAX_DRAINED_BYTES and (size := self._read(pipe)):
                drained += size
            if pipe in self._pipes:
                self._close(pipe)

    def _report(self, kept_bytes: int, lost_bytes: int) -> Finished:
        exit_code = self.process.returncode if self.process else None
        error = self._failure or (
            ABORTED if self.aborted else command.error_code(self._command, exit_code or 0)
        )
        return Finished(
            self.launch.id,
            "failed" if error else "completed",
            error,
            exit_code,
            ms_since(self._started_s),
            kept_bytes,
            lost_bytes,
        )

    def _variables(self) -> dict[str, str | None]:
        """None unsets one."""
        launch, job = self.launch, self.launch.job
        variables = dict((("PWD", job.place.cwd), *job.place.env, *run_variables(launch)))
        if self._account is not None:
            variables = self._account.variables | variables
        variables["SCHEDSUP_MODE"] = job.mode
        variables["SCHEDSUP_SCOPE"] = "{}" if job.scope is None else scope_json(job.scope)
        if job.model is not None:
            variables["SCHEDSUP_MODEL"] = job.model
        if job.thinking is not None:
            variables["SCHEDSUP_THINKING"] = job.thinking
        if launch.token is not None:
            variables.update(token_variables(launch, self._bench.setup))
        return {**variables}
