"""One owner for each state folder, by OS locks that die with their process.

Every owner holds `owner.lock`. A daemon takes `daemon.lock` first, which is how another daemon
tells it from a short-lived owner that is worth waiting for.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import trio
from filelock import FileLock, Timeout

from schedsup.errors import SchedsupError
from schedsup.project import Project

POLL_S = 0.05
STANDBY_POLL_S = 0.25


class AlreadyOwned(SchedsupError):
    code = "already_running"


class Ownership:
    def __init__(self, project: Project, stack: ExitStack) -> None:
        self._project = project
        self._stack = stack

    def _try(self, name: str) -> bool:
        lock = FileLock(self._project.state_dir / name, mode=0o600, thread_local=False)
        try:
            self._stack.enter_context(lock.acquire(blocking=False))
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

    async def wait_as_daemon(self) -> None:
        while not self.try_as_daemon():
            await trio.sleep(STANDBY_POLL_S)

    async def wait_as_owner(self) -> None:
        while not self.try_as_owner():
            await trio.sleep(POLL_S)


@contextmanager
def ownership(project: Project) -> Iterator[Ownership]:
    project.make_state_dir()
    with ExitStack() as stack:
        yield Ownership(project, stack)
