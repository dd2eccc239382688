"""One run of an agent: a command whose stdout is read by an adapter, and not kept."""

import importlib
import os
import selectors
from contextlib import suppress
from functools import partial

from msgspec import DecodeError
from msgspec.structs import replace

from schedsup_actors.agents import versions
from schedsup_actors.agents.adapter import NO_RESULT, Adapter
from schedsup_actors.model.jobs import Agent, Command, Secret, Span
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import CONVERSATION_LOST, Finished, Launch, Spent, Stream
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.worker.command_run import CommandRun, LauncherState
from schedsup_actors.worker.platform import system
from schedsup_actors.worker.transcript import TranscriptWriter

# Far more than a model can answer. It also bounds the time for which parsing holds up other runs.
MAX_LINE_BYTES = 8 * 1024 * 1024
_STDERR_TAIL_BYTES = 4096
_MAX_TOKENS = 2**48  # the count is a provider's word, and one past 64 bits could not be reported
MAX_ANSWER_CHARACTERS = 16 * 1024  # for `notify_answer`


class JsonLines:
    """Splits a stream into lines, and drops those that are too long or hold no object."""

    def __init__(self) -> None:
        self._line: bytearray | None = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        first, *others = data.split(b"\n")
        if self._line is not None:
            self._line += first
            if len(self._line) > MAX_LINE_BYTES:
                self._line = None
        if not others:
            return []
        lines = [bytes(self._line or b""), *others[:-1]]
        self._line = bytearray(others[-1])
        return [line for line in lines if line.startswith(b'{"')]


class AgentRun(CommandRun):
    """A command run whose argv, stdin and result come from an agent's adapter."""

    def __init__(self, launch: Launch, shared: LauncherState) -> None:
        super().__init__(launch, shared)
        self._adapter: Adapter | None = None
        self._lines = JsonLines()
        self._transcript = TranscriptWriter(launch, shared.setup)
        self._withheld: dict[str, None] = {}
        self._stderr_tail = b""
        self._answer_at: Span | None = (0, 0)
        self._idle_stdin: int | None = None  # open, with nothing to write for now

    def _spawn(self, stdio: tuple[int, int, int]) -> system.Process:
        runner = self.launch.job.runner
        assert isinstance(runner, Agent)
        if not self._prompt:
            raise SpawnError("no_prompt", f"{runner.cli} needs a prompt")
        module = importlib.import_module(f"schedsup_actors.agents.{runner.cli}")
        adapter: Adapter = getattr(module, f"{runner.cli.title()}Adapter")(
            self.launch, self._shared.setup, self._shared.environment, self._account
        )
        self._adapter = adapter
        self._withheld = dict.fromkeys(adapter.withheld_variables())
        environment = {k: v for k, v in adapter.environment.items() if k not in self._withheld}
        options = self._account.popen_options if self._account else {}
        if why := versions.why_too_old(runner.cli, environment, cwd=adapter.cwd, **options):
            raise SpawnError(versions.TOO_OLD, why)
        self._command = Command(tuple(adapter.prepare()))
        if adapter.keeps_stdin_open:
            self._prompt, adapter.unsent = memoryview(adapter.unsent), b""
        else:
            self._prompt = memoryview(adapter.prompt.encode())
        return super()._spawn(stdio)

    def _variables(self) -> dict[str, str | None]:
        assert self._adapter is not None
        return super()._variables() | self._withheld | self._adapter.variables

    def _keep(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr":
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            super()._keep(stream, data)
        else:
            self._throttle.charge(len(data), [])
            self._interpret(data)
            self._reply()

    def _interpret(self, data: bytes) -> None:
        assert self._adapter is not None
        for line in self._lines.feed(data):
            with suppress(DecodeError, UnicodeError, RecursionError):
                self._adapter.read(line)
            self._record(self._adapter)

    def _record(self, adapter: Adapter) -> None:
        """What the adapter has learnt since the last call."""
        adapter.tokens = adapter.tokens and max(0, min(adapter.tokens, _MAX_TOKENS))
        events, adapter.events = adapter.events, []
        with suppress(RecursionError):
            self._transcript.write(events)
        usd = None if adapter.cost_usd is None else round(adapter.cost_usd, 8)
        if self._transcript.write_usage(adapter.tokens, usd):
            self._shared.reports.append(Spent(self.launch.id, usd, adapter.tokens))

    def _on_fed(self, pipe: int) -> None:
        if self._adapter and self._adapter.keeps_stdin_open:  # a failed start may have none
            self._shared.selector.unregister(pipe)
            del self._pipes[pipe]
            self._idle_stdin = pipe
        else:
            super()._on_fed(pipe)

    def _reply(self) -> None:
        adapter, pipe = self._adapter, self._idle_stdin
        assert adapter is not None
        if adapter.unsent:
            self._prompt, adapter.unsent = memoryview(bytes(self._prompt) + adapter.unsent), b""
        if pipe is not None and (self._prompt or not adapter.keeps_stdin_open):
            self._idle_stdin, self._pipes[pipe] = None, None
            self._shared.selector.register(pipe, selectors.EVENT_WRITE, partial(self._feed, pipe))

    def _drain(self) -> None:
        if self._idle_stdin is not None:
            os.close(self._idle_stdin)
            self._idle_stdin = None
        super()._drain()
        if (adapter := self._adapter) is None:
            return
        self._interpret(b"\n")
        adapter.close(self._stderr_tail)
        text = adapter.text
        if adapter.error == NO_RESULT and self.process and not self.aborted:
            text += "\n" * bool(text) + "schedsup: the agent ended without a result"
        self._record(adapter)
        if text and adapter.error not in (None, NO_RESULT):
            self._transcript.write([TranscriptEvent("error", text=text)])
        self._transcript.file.close()
        if text:
            self._keep_answer(text.removesuffix("\n").encode(errors="replace") + b"\n")

    def _keep_answer(self, answer: bytes) -> None:
        """In one piece, after all that the CLI has written to stderr."""
        if self._capture is not None:
            self._capture.close()
        super()._keep("stdout", answer)
        assert self._capture is not None
        self._capture.close()
        end = self._capture.file.end
        self._answer_at = None if self._capture.file.lost_bytes else (end - len(answer), end)

    def _report(self) -> Finished:
        finished, adapter = super()._report(), self._adapter
        if adapter is None:
            return finished
        error = finished.error_code
        if error is None or (error == "exit" and adapter.error not in (None, NO_RESULT)):
            error = adapter.error
        kept = self.launch.job.continues and error != CONVERSATION_LOST
        return replace(
            finished,
            state="failed" if error else "completed",
            error_code=error,
            conversation=(adapter.conversation or adapter.resumed) if kept else None,
            cost_usd=None if adapter.cost_usd is None else round(adapter.cost_usd, 8),
            tokens=adapter.tokens,
            denials=adapter.denials,
            answer_at=None if error else self._answer_at,
            retry_after_ms=adapter.retry_after_ms,
            kept_bytes=self._transcript.file.kept_bytes,
            lost_bytes=self._transcript.file.lost_bytes,
            answer=None if error else Secret(_start_of(adapter.text.strip())),
        )


def _start_of(answer: str) -> str:
    return answer[:MAX_ANSWER_CHARACTERS] + "…" * (len(answer) > MAX_ANSWER_CHARACTERS)
