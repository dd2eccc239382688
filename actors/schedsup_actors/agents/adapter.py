"""What all adapters share."""

import hashlib
import os
import shutil
import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path

import schedsup_actors
from schedsup_actors.model.jobs import Agent, Protected
from schedsup_actors.model.wire import Launch, Setup
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.files import make_private_folder, private_opener
from schedsup_actors.system.public_folder import public_folder
from schedsup_actors.system.users import UNREADABLE_PYTHON, Account

AGENT_ERROR = "agent_error"
NO_RESULT = "no_result"

MCP_NAME = "schedsup"
MCP_COMMAND, *MCP_ARGUMENTS = sys.executable, "-P", "-m", "schedsup", "mcp"
MCP_TOOLS = f"mcp__{MCP_NAME}__*"

_MAX_SETTINGS_BYTES = 8 * 1024 * 1024


class Adapter(ABC):
    """One run of one CLI: how to start it, and what it has said so far."""

    def __init__(
        self, launch: Launch, setup: Setup, inherited: dict[str, str], account: Account | None
    ) -> None:
        assert isinstance(launch.job.runner, Agent) and launch.job.prompt is not None
        self.launch, self.job = launch, launch.job
        self.approve = () if self.job.mode == "read-only" else launch.job.runner.approve
        self.prompt = launch.job.prompt.text
        self.resumed = launch.conversation if self.job.continues else None
        self.state_dir = Path(setup.state_dir).resolve()
        self.cwd = Path(self.job.place.cwd).resolve()
        self.account = account
        self.protected = launch.protected or Protected()
        own = account.variables if account else {}
        self.environment = inherited | own | dict(self.job.place.env)
        if launch.token is not None:
            self.require_python()
        self.variables: dict[str, str] = {}  # added to the CLI's environment
        # While it converses, stdin stays open, and gets what is unsent in place of the prompt.
        self.converses = False
        self.unsent = b""

        self.error: str | None = NO_RESULT
        self.text = ""  # the answer, or the error
        self.conversation: str | None = None
        self.cost_usd: float | None = None
        self.denials: int | None = None

        self._held = ExitStack()
        if account is None:
            # Named so that what a crash leaves behind is reused, and does not pile up.
            name = hashlib.sha256(f"{launch.session} {launch.schedule}".encode()).hexdigest()[:32]
            self._scratch = self.state_dir / "scratch" / name
            self._held.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        else:  # root keeps the folder, so the user can plant no link in it
            self._scratch = self._held.enter_context(public_folder()).resolve()

    @abstractmethod
    def prepare(self) -> list[str]:
        """The CLI's argv. Raises SpawnError if there is no point in starting it."""

    @abstractmethod
    def read(self, line: bytes) -> None:
        """Take in a line of JSON. A DecodeError means that it is not of interest."""

    def close(self, stderr: bytes) -> None:
        """The CLI has gone, and this is the end of what it complained of."""
        self._held.close()

    def conclude(self, text: str, *, failed: bool) -> None:
        self.text, self.error = text, AGENT_ERROR if failed else None

    def scratch_file(self, name: str, content: bytes) -> str:
        """A file for the run's user alone, that lasts as long as the run."""
        make_private_folder(self._scratch)
        path = str(self._scratch / name)
        with open(path, "wb", opener=private_opener) as file:
            file.write(content)
        if self.account is not None:
            shutil.chown(path, self.account.uid, self.account.gid)
        return path

    def read_settings(self, path: Path) -> str:
        """As the CLI's user would read it. Empty if there is no such file."""
        if not path.is_file():
            return ""
        if self.account is None:
            return path.read_text("utf-8-sig")
        data = self.account.errand('exec head -c "$1" < "$2"', _MAX_SETTINGS_BYTES, path)
        if data is None:
            raise PermissionError(f"user {self.account.name} cannot read {path}")
        return data.decode("utf-8-sig")

    def require_python(self) -> None:
        """The CLI is to start schedsup's hook or MCP server, and may go on without the latter."""
        account, script = self.account, 'test -x "$1" && test -r "$2" && test -r "$3"'
        if account and account.errand(script, sys.executable, os.__file__, __file__) is None:
            message = UNREADABLE_PYTHON.format(user=account.name, python=sys.executable)
            raise SpawnError("python_unreadable", message)

    def folder_in(self, variable: str, default_in_home: str) -> Path:
        """The folder that a variable will name for the CLI."""
        home = Path(self.environment.get("HOME") or Path.home())
        return self.cwd / (self.environment.get(variable) or home / default_in_home)

    def protected_paths(self) -> list[Path]:
        """What an agent could edit to gain authority: schedsup's state, config and code."""
        configs: list[Path] = []
        for name in self.protected.config_files:  # where it is a link, both the link and its target
            folder, base = os.path.split(name)
            configs += (Path(os.path.realpath(folder), base), Path(os.path.realpath(name)))
        own = [self.state_dir, *([self._scratch] if self.account else ())]
        code = Path(schedsup_actors.__file__).resolve().parent
        return list(dict.fromkeys([*own, *configs, code, code.with_name("schedsup")]))

    def protected_near(self, *writable: Path) -> list[Path]:
        """Those that overlap these folders. All of them might not fit on a command line."""
        return [
            path
            for path in self.protected_paths()
            if any(path.is_relative_to(each) or each.is_relative_to(path) for each in writable)
        ]
