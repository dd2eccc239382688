"""One run of a command: its process and its pipes."""

import errno
import math
import os
import selectors
import time
from functools import partial
from typing import TYPE_CHECKING

from schedsup_actors.model.jobs import Command
from schedsup_actors.model.run import (
    PAYLOAD_VARIABLE,
    run_variables,
    scope_json,
    step_variables,
    token_variables,
)
from schedsup_actors.model.wire import (
    ABORTED,
    DETACHES_VARIABLE,
    Finished,
    Launch,
    Report,
    Setup,
    Started,
    Stream,
)
from schedsup_actors.system import exits
from schedsup_actors.system.users import Account, account_of, refusal
from schedsup_actors.worker.capture import READ_BYTES, Capture, ReadOrder, Throttle
from schedsup_actors.worker.link import ms_since, now_ms
from schedsup_actors.worker.platform import system
from schedsup_actors.worker.tracebacks import TracebackFinder

if TYPE_CHECKING:
    from schedsup_actors.worker.worktree import RunWorktree

# More than any pipe holds: past it, something that outlived the run is still writing.
_MAX_DRAINED_BYTES = 1024 * 1024


class LauncherState:
    """What the runs of one launcher share: its selector, its environment and its unsent reports."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.selector = system.Selector()
        self.reports: list[Report] = []
        self.unpaced: set[CommandRun] = set()  # have printed since `pace`, or wait for it
        self.throttled: set[CommandRun] = set()
        self.environment = dict(os.environ)
        self.devnull = os.open(os.devnull, os.O_RDONLY)

    def discard(self, pipe: int) -> None:
        """Take over a pipe, and keep it open to write to for as long as anything does."""
        try:
            system.start_discarding(pipe, self.environment)
        except OSError:  # at the limit on processes, this one is the next best reader
            self.selector.register(pipe, selectors.EVENT_READ, partial(self._discard_some, pipe))
        else:
            os.close(pipe)

    def _discard_some(self, pipe: int) -> None:
        if not system.read(pipe, READ_BYTES):
            self.selector.unregister(pipe)
            os.close(pipe)


class CommandRun:
    """One run of a command, from the opening of its pipes to its `Finished` report."""

    def __init__(self, launch: Launch, shared: LauncherState) -> None:
        self.launch = launch
        self.process: system.Process | None = None
        self.aborted = False
        self.is_being_ended = False  # the reaper has it, or has had it
        self.detaches = False
        self.worktree: RunWorktree | None = None  # it must be closed before `finish`
        self._tracebacks: TracebackFinder | None = None
        if isinstance(launch.job.runner, Command):  # an agent's is made as it starts
            self._command = launch.job.runner
            self.detaches = self._command.detaches
            self._tracebacks = TracebackFinder()
        self._shared = shared
        self._throttle = Throttle(shared.throttled)
        self._order = ReadOrder(shared.selector)
        self._account: Account | None = None
        self._capture: Capture | None = None
        self._pipes: dict[int, Stream | None] = {}  # None is the one to its stdin
        self._theirs: list[int] = []  # the other ends, until it has started
        self._prompt = memoryview(launch.job.prompt.text.encode() if launch.job.prompt else b"")
        self._at_ms, self._started_s = 0, 0.0
        self._failure: exits.SpawnError | None = None
        self._invocation: system.Invocation | None = None
        # A user, a worktree and an agent's settings are looked up only at the start.
        is_plain = launch.job.place.user is None and launch.worktree_lane is None
        if is_plain and isinstance(launch.job.runner, Command):
            self._invocation = self._invoke()

    @property
    def stdout(self) -> int:
        return self._stdio[1]

    def begin(self) -> bool:
        """Its time counts from here. Returns whether `start` is to follow."""
        self._at_ms, self._started_s = now_ms(), time.monotonic()
        return self._open()

    def _open(self) -> bool:
        try:
            stdin = self._pipe(None) if self._prompt else self._shared.devnull
            self._stdio = (stdin, self._pipe("stdout"), self._pipe("stderr"))
        except OSError as error:
            self._failure = exits.SpawnError("spawn_failed", f"cannot start: {error}")
        return self._failure is None

    def start(self) -> None:
        """It may block while another thread runs the loop, so it changes nothing that is shared."""
        try:
            if (user := self.launch.job.place.user) is not None and (account := account_of(user)):
                self._account = account
                account.give(self._theirs)
            if self.launch.worktree_lane is not None:
                self._enter_worktree()
            self.process = self._spawn(self._stdio)
        except exits.SpawnError as error:
            self._failure = error
        except Exception as error:  # whatever it is, the launcher's other runs must go on
            self._failure = exits.SpawnError("spawn_failed", f"cannot start: {error}")

    def _enter_worktree(self) -> None:
        from schedsup_actors.worker.worktree import RunWorktree

        worktree = RunWorktree(
            self.launch, self._shared.setup, self._shared.environment, self._account
        )
        self.launch, self.worktree = worktree.open(), worktree

    def announce(self) -> None:
        pid = self.process.pid if self.process else None
        branch = self.worktree.branch if self.worktree else None
        self._shared.reports.append(Started(self.launch.id, self._at_ms, pid, self._at_ms, branch))

    def on_started(self) -> None:
        for descriptor in self._theirs:
            os.close(descriptor)
        for pipe, stream in self._pipes.items():
            if stream is None:
                feed = partial(self._feed, pipe)
                self._shared.selector.register(pipe, selectors.EVENT_WRITE, feed)
        self.announce()
        if self._failure is not None:
            self._keep("stderr", f"schedsup: {self._failure}\n".encode(errors="replace"))

    def _invoke(self) -> system.Invocation:
        cwd = self.launch.job.place.cwd
        return system.Invocation(self._command, cwd, self._variables(), self._account)

    def _spawn(self, stdio: tuple[int, int, int]) -> system.Process:
        try:
            return (self._invocation or self._invoke()).start(stdio)
        except OSError as error:
            if self._account is not None and error.errno == errno.EPERM:  # root, less a capability
                raise refusal(self._account.name, error.strerror) from None
            raise exits.spawn_error(error, self._command, self.launch.job.place) from None

    def _pipe(self, stream: Stream | None) -> int:
        reading, writing = system.output_pipe() if stream else system.input_pipe()
        ours, other = (reading, writing) if stream else (writing, reading)
        self._theirs.append(other)
        self._pipes[ours] = stream
        if stream:
            self._listen(ours)
        return other

    def _listen(self, pipe: int) -> None:
        self._shared.selector.register(pipe, selectors.EVENT_READ, partial(self._on_data, pipe))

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
        self._order.note(pipe)
        if self._read(pipe):
            self._shared.unpaced.add(self)

    def _outputs(self) -> list[int]:
        """The pipe that was read last comes first."""
        pipes = [pipe for pipe, stream in self._pipes.items() if stream]
        return pipes[::-1] if pipes and pipes[-1] == self._order.last else pipes

    def pace(self) -> float:
        """Stop or resume reading, as the throttle says. Returns how soon to call again."""
        shared, pause_s = self._shared, self._throttle.pause_s
        if pause_s:
            if self not in shared.throttled:
                shared.throttled.add(self)
                for pipe in self._outputs():
                    shared.selector.unregister(pipe)
            return pause_s
        if self in shared.throttled:
            shared.throttled.remove(self)
            for pipe in self._outputs():
                self._listen(pipe)
            return 0
        if (wait_s := self._capture.flush_overdue() if self._capture else None) is None:
            shared.unpaced.remove(self)
        return wait_s or math.inf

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
        self._capture = self._capture or Capture(self.launch, self._shared.setup, self._throttle)
        self._shared.reports += self._capture.feed(stream, data)
        if stream == "stderr" and self._tracebacks is not None:
            self._tracebacks.feed(data)

    def _close(self, pipe: int) -> None:
        self._forget(pipe)
        os.close(pipe)

    def _forget(self, pipe: int) -> None:
        if self._pipes.pop(pipe) is None or self not in self._shared.throttled:
            self._shared.selector.unregister(pipe)
        if self._order.last == pipe:
            self._order.last = None

    def group_is_empty(self) -> bool:
        assert self.process is not None
        if (empty := system.group_is_empty(self.process.pid)) is not None:
            return empty
        # With no groups, what holds its output open stands in; after a prompt, only a scan will do.
        return self.launch.job.prompt is None and not self._pipes

    def finish(self) -> None:
        self._drain()
        if self.worktree and self.worktree.closed and (error := self.worktree.closed.error):
            self._keep("stderr", f"schedsup: {error}\n".encode(errors="replace"))
        self._shared.unpaced.discard(self)
        self._shared.throttled.discard(self)
        report = self.worktree.outcome(self._report()) if self.worktree else self._report()
        if (capture := self._capture) is None:
            self._shared.reports.append(report)
        else:
            self._shared.reports += [*capture.close(), capture.with_sizes(report)]

    def _drain(self) -> None:
        for pipe in self._outputs():
            drained = 0
            while drained < _MAX_DRAINED_BYTES and (size := self._read(pipe)):
                drained += size
        for pipe, stream in list(self._pipes.items()):
            if stream and self.detaches:
                self._forget(pipe)
                self._shared.discard(pipe)
            else:
                self._close(pipe)

    def _report(self) -> Finished:
        exit_code = self.process.returncode if self.process else None
        error: str | None
        if self._failure is not None:
            error = self._failure.code
        else:
            error = ABORTED if self.aborted else exits.error_code(self._command, exit_code or 0)
        return Finished(
            self.launch.id,
            "failed" if error else "completed",
            error,
            exit_code,
            ms_since(self._started_s),
            traceback=exit_code == 1 and self._tracebacks is not None and self._tracebacks.found,
        )

    def _variables(self) -> dict[str, str | None]:
        """None unsets one."""
        launch, job = self.launch, self.launch.job
        variables = dict((("PWD", job.place.cwd), *job.place.env, *run_variables(launch)))
        variables.update(step_variables(launch))
        if self._account is not None:
            variables = self._account.variables | variables
        if launch.timezone is not None:
            variables.setdefault("TZ", launch.timezone)
        variables["SCHEDSUP_MODE"] = job.mode
        variables["SCHEDSUP_SCOPE"] = "{}" if job.scope is None else scope_json(job.scope)
        if self.detaches:
            variables[DETACHES_VARIABLE] = "1"
        if job.payload is not None:
            variables[PAYLOAD_VARIABLE] = job.payload.text
        if job.model is not None:
            variables["SCHEDSUP_MODEL"] = job.model
        if job.thinking is not None:
            variables["SCHEDSUP_THINKING"] = job.thinking
        if launch.token is not None:
            variables.update(token_variables(launch, self._shared.setup))
        if self.worktree is not None:
            return {**variables, **dict.fromkeys(self.worktree.unset_variables)}
        return {**variables}
