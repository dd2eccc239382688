"""The step of an attempt that gathers its input: from a command, or from its upstreams' output."""

from pathlib import Path

from msgspec.structs import replace

from schedsup_actors.agents.prompt import marked_input
from schedsup_actors.model.jobs import Secret, Upstream
from schedsup_actors.model.wire import INPUT_TOO_LARGE, Finished, Launch, Stream
from schedsup_actors.store.output import read_output
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.worker.command_run import CommandRun, LauncherState

MAX_INPUT_BYTES = 1024 * 1024
_NO_MATCH = 1  # the exit code of `grep` and its like


class InputRun(CommandRun):
    """A command whose stdout is reported, and not kept. With none, it completes without input."""

    def __init__(self, launch: Launch, shared: LauncherState) -> None:
        super().__init__(launch, shared)
        self._parts: dict[str | None, bytearray] = {}  # by upstream; None is the command

    def _keep(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr":
            super()._keep(stream, data)
        else:
            self._parts.setdefault(None, bytearray()).extend(data)

    @property
    def _size(self) -> int:
        return sum(map(len, self._parts.values()))

    def _read(self, pipe: int) -> int:
        size = super()._read(pipe)
        if self._pipes.get(pipe) == "stdout" and self._size > MAX_INPUT_BYTES:
            self._close(pipe)  # which ends a command that would print for ever
            self._failure = SpawnError(INPUT_TOO_LARGE, "the input is over 1 MiB")
            self._keep("stderr", f"schedsup: {self._failure}\n".encode())
            return 0
        return size

    def _report(self) -> Finished:
        finished = super()._report()
        is_silent = not self._parts and self._capture is None
        if is_silent and (finished.error_code, finished.exit_code) == ("exit", _NO_MATCH):
            return replace(finished, state="completed", error_code=None)
        if finished.state != "completed" or not self._parts:
            return finished
        parts = [(name, data.decode(errors="replace")) for name, data in self._parts.items()]
        if self.launch.job.prompt is None:  # then it is for a program, which wants it as it is
            return replace(finished, input=Secret("".join(text for _, text in parts)))
        return replace(finished, input=Secret(marked_input(parts)))


class UpstreamInputRun(InputRun):
    """Reads the kept output of a step's upstreams, and starts no process."""

    def _open(self) -> bool:
        try:
            self._gather()
        except OSError as error:
            self._failure = SpawnError("input", f"cannot read an upstream's output: {error}")
        except SpawnError as error:
            self._failure = error
        return False

    def _gather(self) -> None:
        setup = self._shared.setup
        if not setup.output_bytes:
            raise SpawnError("input", "input_from needs output to be kept, and none is")
        for upstream in self.launch.upstream or ():
            if upstream.ticket is not None:
                self._add(upstream, Path(setup.output_dir), upstream.ticket)

    def _add(self, upstream: Upstream, folder: Path, ticket: str) -> None:
        """Of an agent, only its answer: its CLI may also have printed warnings."""
        name, (start, answer_end) = upstream.name, upstream.answer_at or (0, None)
        kept, total = read_output(folder, ticket, start)
        size = (total if answer_end is None else answer_end) - start
        if self._size + size > MAX_INPUT_BYTES:
            raise SpawnError(INPUT_TOO_LARGE, f"with {name}'s output, the input is over 1 MiB")
        if size and len(kept) < max(size, total - start):
            raise SpawnError("input", f"not all of {name}'s output is kept: see output_per_run")
        if size:
            self._parts[name] = bytearray(kept[:size])
