"""The library for a program that leaves the running of jobs to a supervisor."""

from typing import Self

import anyio.to_thread

from schedsup.library.access import FolderAccess, RemoteAccess
from schedsup.library.fronts import AsyncFront, Front
from schedsup.library.operations import Operations
from schedsup.runtime.connect import Remote
from schedsup.state.project import PathLike, Project


class Client(Front[Operations]):
    """Stores entries and controls runs: those of a state folder, or of a supervisor at a URL.

    With no supervisor up, one for a folder writes to the state itself, under `config`, or else
    under the config that the state was last run with.
    """

    def __init__(
        self,
        *,
        state_dir: PathLike | None = None,
        config: PathLike | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        super().__init__()
        self._target: Project | Remote
        if url is None and token is None:
            self._target = (Project.at if state_dir else Project.locate)(config, state_dir)
        elif url and token and state_dir is None and config is None:
            self._target = Remote(url, token)
        else:
            raise ValueError("a Client takes either state_dir, or both url and token")

    def _new_core(self) -> Operations:
        if isinstance(self._target, Remote):
            return Operations(RemoteAccess(self._target))
        return Operations(FolderAccess(self._target))

    @property
    def aio(self) -> "AsyncClient":
        """The same methods, to be awaited under asyncio."""
        return AsyncClient(self)

    def close(self) -> None:
        """End its thread and its connections. A later call opens them again."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aio.close()


class AsyncClient(AsyncFront):
    _front: Client

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._front.close)
