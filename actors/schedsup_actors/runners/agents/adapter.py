"""What all adapters share."""

import hashlib
import shutil
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import schedsup_actors
from schedsup_actors.jobs import Agent
from schedsup_actors.store.files import make_private_folder, private_opener
from schedsup_actors.wire import Launch, Setup

AGENT_ERROR = "agent_error"
NO_RESULT = "no_result"

MCP_NAME = "schedsup"
MCP_COMMAND, *MCP_ARGUMENTS = sys.executable, "-P", "-m", "schedsup", "mcp"
MCP_TOOLS = f"mcp__{MCP_NAME}__*"

_CONFIG_NAMES = ("schedules.toml", "schedsup.yaml")


class Adapter(ABC):
    """One run of one CLI: how to start it, and what it has said so far."""

    def __init__(self, launch: Launch, setup: Setup, inherited: dict[str, str]) -> None:
        assert isinstance(launch.job.runner, Agent) and launch.job.prompt is not None
        self.launch, self.job = launch, launch.job
        self.approve = () if self.job.mode == "read-only" else launch.job.runner.approve
        self.prompt = launch.job.prompt.text
        self.resumed = launch.conversation if self.job.continues else None
        self.state_dir = Path(setup.state_dir).resolve()
        self.cwd = Path(self.job.place.cwd).resolve()
        self.environment = inherited | dict(self.job.place.env)
        self.variables: dict[str, str] = {}  # added to the CLI's environment
        # With an opening, stdin is held open after it, until `read` sets the rest.
        self.opening: bytes | None = None
        self.rest_of_input: bytes | None = None

        self.error: str | None = NO_RESULT
        self.text = ""  # the answer, or the error
        self.conversation: str | None = None
        self.cost_usd: float | None = None
        self.denials: int | None = None

        # Named so that what a crash leaves behind is reused, and does not pile up.
        name = hashlib.sha256(f"{launch.session} {launch.schedule}".encode()).hexdigest()[:32]
        self._scratch = self.state_dir / "scratch" / name

    @abstractmethod
    def prepare(self) -> list[str]:
        """The CLI's argv. Raises SpawnError if there is no point in starting it."""

    @abstractmethod
    def read(self, line: bytes) -> None:
        """Take in a line of JSON. A DecodeError means that it is not of interest."""

    def close(self, stderr: bytes) -> None:
        """The CLI has gone, and this is the end of what it complained of."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    def conclude(self, text: str, *, failed: bool) -> None:
        self.text, self.error = text, AGENT_ERROR if failed else None

    def scratch_file(self, name: str, content: bytes) -> str:
        """An owner-only file that lasts as long as the run."""
        make_private_folder(self._scratch)
        path = str(self._scratch / name)
        with open(path, "wb", opener=private_opener) as file:
            file.write(content)
        return path

    def folder_in(self, variable: str, default_in_home: str) -> Path:
        """The folder that a variable will name for the CLI."""
        home = Path(self.environment.get("HOME") or Path.home())
        return self.cwd / (self.environment.get(variable) or home / default_in_home)

    def protected_paths(self) -> list[Path]:
        """What an agent could edit to gain authority: schedsup's state, config and code."""
        folders = (self.state_dir.parent, self.cwd)
        configs = [folder / name for folder in folders for name in _CONFIG_NAMES]
        if named := self.environment.get("SCHEDSUP_CONFIG"):
            configs.append(Path(named).resolve())
        code = Path(schedsup_actors.__file__).resolve().parent
        return list(dict.fromkeys([self.state_dir, *configs, code, code.with_name("schedsup")]))
