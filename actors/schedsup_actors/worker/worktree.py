"""The launcher's side of a run's git worktree. Both of its calls block."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from schedsup_actors.model.jobs import Agent, Protected
from schedsup_actors.model.wire import Finished, Launch, Setup
from schedsup_actors.system import git_worktree
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.users import UNREADABLE_PYTHON, Account

WORKTREE_FAILED = "worktree_failed"


class _Answer(Struct):
    error: str | None = None
    cwd: str = ""
    folder: str = ""
    checkout: str = ""
    repository: str = ""
    has_branch: bool = True


class RunWorktree:
    """The worktree of one step. `verify` gets a new one, so it sees just what was committed."""

    unset_variables = git_worktree.LOCATING_VARIABLES

    def __init__(
        self, launch: Launch, setup: Setup, inherited: dict[str, str], account: Account | None
    ) -> None:
        self._launch, self._account = launch, account
        place = launch.job.place
        self._environment = inherited | (account.variables if account else {}) | dict(place.env)
        # The same for each run in a lane, since a CLI ties a conversation to its folder.
        lane = json.encode([setup.state_dir, launch.worktree_lane, place.cwd])
        self._name = hashlib.sha256(lane).hexdigest()[:16]
        schedule = re.sub(r"[^\w-]", "-", launch.schedule)
        self.branch = f"schedsup/{schedule}/{launch.ticket}"
        self.closed: _Answer | None = None

    def open(self) -> Launch:
        """The launch, moved into the worktree. Raises SpawnError."""
        launch, account = self._launch, self._account
        if account and not account.can_run_python():
            why = UNREADABLE_PYTHON.format(user=account.name, python=sys.executable)
            raise SpawnError("python_unreadable", why)
        message = None
        if isinstance(launch.job.runner, Agent):
            message = f"Run {launch.schedule} for {launch.scheduled_for}\n\n"
            message += f"Schedsup-Ticket: {launch.ticket}\n"
        opened = self._ask(action="open", message=message)
        if opened.error is not None:
            raise SpawnError(WORKTREE_FAILED, f"cannot make a worktree: {opened.error}")
        job = replace(launch.job, place=replace(launch.job.place, cwd=opened.cwd))
        return replace(launch, job=job, protected=self._protected(opened))

    def _protected(self, opened: _Answer) -> Protected:
        """What is protected in the checkout is so in the worktree: `verify` runs that copy."""
        checkout, folder = Path(opened.checkout), Path(opened.folder)

        def with_copies(names: tuple[str, ...]) -> tuple[str, ...]:
            paths = (Path(os.path.realpath(Path(name).parent), Path(name).name) for name in names)
            inside = (path for path in paths if path.is_relative_to(checkout))
            return (*names, *(str(folder / path.relative_to(checkout)) for path in inside))

        given = self._launch.protected or Protected()
        users = () if folder.is_relative_to(checkout) else (opened.checkout,)
        return replace(
            given,
            config_files=with_copies(given.config_files),
            programs=with_copies(given.programs),
            secret_files=with_copies(given.secret_files),
            repository=(*users, opened.repository, str(folder / ".git")),
            project=self._launch.job.place.cwd,
        )

    def close(self) -> None:
        self.closed = self._ask(action="close")

    def outcome(self, finished: Finished) -> Finished:
        assert self.closed is not None
        if self.closed.error is not None and finished.error_code is None:
            return replace(finished, state="failed", error_code=WORKTREE_FAILED)
        return replace(finished, branch_removed=not self.closed.has_branch)

    def _ask(self, **request: str | None) -> _Answer:
        request |= {"cwd": self._launch.job.place.cwd, "name": self._name, "branch": self.branch}
        try:
            # Not judged by its exit code, which the launcher's loop may have taken first.
            done = subprocess.run(
                [sys.executable, "-I", "-S", git_worktree.__file__],
                input=json.encode(request),
                capture_output=True,
                env=self._environment,
                check=False,
                **(self._account.popen_options if self._account else {}),
            )
            return json.decode(done.stdout, type=_Answer)
        except OSError as error:
            return _Answer(str(error))
        except DecodeError:
            return _Answer(done.stderr.decode(errors="replace").strip() or "git was stopped")
