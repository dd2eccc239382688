"""The base class of the adapters."""

import hashlib
import re
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Container
from contextlib import ExitStack
from pathlib import Path

from schedsup_actors.agents.credentials import is_needed, login_advice
from schedsup_actors.agents.file_access import FileAccess
from schedsup_actors.agents.prompt import agent_prompt
from schedsup_actors.model.jobs import Agent, Protected
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import AUTH_FAILED, OVER_BUDGET, RATE_LIMITED, Launch, Setup
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.files import make_private_folder, private_opener
from schedsup_actors.system.public_folder import public_folder
from schedsup_actors.system.users import UNREADABLE_PYTHON, Account

AGENT_ERROR = "agent_error"
NO_RESULT = "no_result"
MCP_FAILED = "mcp_failed"

MCP_NAME = "schedsup"
MCP_SERVER = {"command": sys.executable, "args": ["-P", "-m", "schedsup", "mcp"]}
MCP_TOOLS = f"mcp__{MCP_NAME}__*"

_MAX_LIMIT_S = 32 * 86_400  # no provider counts over more than a month
_MAX_SETTINGS_BYTES = 8 * 1024 * 1024


class Adapter(ABC):
    """One run of one CLI: it builds the argv, and reads the CLI's output into a result."""

    def __init__(
        self, launch: Launch, setup: Setup, inherited: dict[str, str], account: Account | None
    ) -> None:
        assert isinstance(launch.job.runner, Agent)
        self.launch, self.job = launch, launch.job
        self.cli = launch.job.runner.cli
        self.approve = () if self.job.mode == "read-only" else launch.job.runner.approve
        self.prompt = agent_prompt(launch.job)
        self.mcp = () if self.job.mode == "yolo" else launch.job.runner.mcp  # yolo loads all
        self.skills = launch.job.runner.skills
        self.resumed = launch.conversation if self.job.continues else None
        self.state_dir = Path(setup.state_dir).resolve()
        self.cwd = Path(self.job.place.cwd).resolve()
        self.account = account
        self.protected = launch.protected or Protected()
        self.project = Path(self.protected.project or self.cwd).resolve()  # has the settings
        own = account.variables if account else {}
        self.environment = inherited | own | dict(self.job.place.env)
        self.home = Path(self.environment.get("HOME") or Path.home())
        if launch.token is not None:
            self.require_python()
        self.variables: dict[str, str] = {}  # added to the CLI's environment
        # While stdin is kept open, it gets what is unsent in place of the prompt.
        self.keeps_stdin_open = False
        self.unsent = b""

        self.error: str | None = NO_RESULT
        self.text = ""  # the answer, or the error
        self.conversation: str | None = None
        self.cost_usd: float | None = None
        self.tokens: int | None = None
        self.denials: int | None = None
        self.limit_lifts_s: float | None = None  # since the epoch, if the CLI has said so
        self.events: list[TranscriptEvent] = []  # that are yet to be written

        self._held = ExitStack()
        if account is None:
            # Named so that what a crash leaves behind is reused, and does not pile up.
            name = hashlib.sha256(f"{launch.session} {launch.schedule}".encode()).hexdigest()[:32]
            self._scratch = self.state_dir / "scratch" / name
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._held.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        else:  # root keeps the folder, so the user can plant no link in it
            self._scratch = self._held.enter_context(public_folder()).resolve()
        self.files = FileAccess(launch, self.state_dir, self._scratch, self.environment)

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

    def name_refusal(self, *, rate_limited: bool, logged_out: bool) -> None:
        """Give the failure that it has concluded with a code of its own, if it is one of these."""
        if logged_out:
            self.error = AUTH_FAILED
            self.text = f"{self.text}\nschedsup: {login_advice(self.cli)}".lstrip()
        elif rate_limited:
            self.error = RATE_LIMITED

    @property
    def retry_after_ms(self) -> int | None:
        if self.error != RATE_LIMITED or self.limit_lifts_s is None:
            return None
        return int(1000 * min(max(0.0, self.limit_lifts_s - time.time()), _MAX_LIMIT_S))

    def stop_at_budget(self) -> None:
        whose = "the run's" if self.launch.budget_key == "max_usd" else "the session's"
        self.text = f"schedsup: stopped, as {whose} {self.launch.budget_key} is spent"
        self.error = OVER_BUDGET

    def scratch_file(self, name: str, content: bytes) -> str:
        """A file for the run's user alone, that lasts as long as the run."""
        make_private_folder(self._scratch)
        for folder in Path(name).parents[-2::-1]:
            (self._scratch / folder).mkdir(exist_ok=True)
            (self._scratch / folder).chmod(0o755)  # whatever the umask, for another user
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
        data = self.account.run_script('exec head -c "$1" < "$2"', _MAX_SETTINGS_BYTES, path)
        if data is None:
            raise PermissionError(f"user {self.account.name} cannot read {path}")
        return data.decode("utf-8-sig")

    def require_python(self) -> None:
        """The CLI is to start schedsup's hook or MCP server, and may go on without the latter."""
        if self.account and not self.account.can_run_python():
            message = UNREADABLE_PYTHON.format(user=self.account.name, python=sys.executable)
            raise SpawnError("python_unreadable", message)

    def require_servers(self, known: Container[str], path: Path) -> None:
        if missing := [name for name in self.mcp if name not in known]:
            raise SpawnError(MCP_FAILED, f"{path} has no MCP server named {missing[0]}")

    def folder_in(self, variable: str, default_in_home: str) -> Path:
        """The folder that a variable will name for the CLI."""
        return self.cwd / (self.environment.get(variable) or self.home / default_in_home)

    def settings_text(self) -> str:
        """The CLI's own settings, in so far as they can name the variable that holds a key."""
        return ""

    def withheld_variables(self) -> list[str]:
        """Those that the config uses for a URL or a header, unless this run needs them too."""
        place = self.job.place
        own = dict(place.env).keys() - set(place.from_file)
        names = set(self.protected.secret_variables) - own
        names = {name for name in names if not is_needed(name, self.cli)}
        return sorted(names - set(re.findall(r"\w+", self.settings_text()))) if names else []
