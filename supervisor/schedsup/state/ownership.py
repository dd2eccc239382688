"""One owner for each state folder, by OS locks that die with their process.

Every owner holds `owner.lock`. A daemon takes `daemon.lock` first, which is how another daemon
tells it from a short-lived owner that is worth waiting for.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trio
from filelock import FileLock, Timeout

from schedsup.state.project import Project
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.store.sqlite import check_in_place

POLL_S = 0.05
STANDBY_POLL_S = 0.25
WATCH_S = 1.0


class AlreadyOwned(SchedsupError):
    code = "already_running"


class Ownership:
    def __init__(self, project: Project, stack: ExitStack) -> None:
        self._project = project
        self._stack = stack
        self._held: dict[Path, os.stat_result] = {}

    def _try(self, name: str) -> bool:
        self._project.make_state_dir()  # a standby may have outlived the folder
        lock = FileLock(path := self._project.state_dir / name, mode=0o600, thread_local=False)
        try:
            self._stack.enter_context(lock.acquire(blocking=False))
            self._held[path] = path.stat()
        except Timeout:
            return False
        except OSError as error:
            raise self._project.unusable(error) from None
        return True

    def try_as_daemon(self) -> bool:
        return self._try("daemon.lock")

    def try_as_owner(self) -> bool:
        return self._try("owner.lock")

    def refusal(self) -> AlreadyOwned:
        return AlreadyOwned(f"another schedsup is already running on {self._project.state_dir}")

    async def watch(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Raises once a lock or the journal is gone: another owner could then start."""
        if (journal := self._project.journal_path).exists():
            self._held[journal] = journal.stat()
        task_status.started()
        while True:
            await trio.sleep(WATCH_S)
            for path, opened in self._held.items():
                check_in_place(path, opened)

    async def wait_as_daemon(self) -> None:
        while not self.try_as_daemon():
            await trio.sleep(STANDBY_POLL_S)

    async def wait_as_owner(self) -> None:
        while not self.try_as_owner():
            await trio.sleep(POLL_S)


@contextmanager
def ownership(project: Project) -> Iterator[Ownership]:
    with ExitStack() as stack:
        yield Ownership(project, stack)
