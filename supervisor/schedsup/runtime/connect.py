"""How a command reaches the service: remotely, through the state's owner, or by itself."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import trio
from msgspec.structs import replace

from schedsup.config import Config, ConfigError, is_crontab
from schedsup.config.parsing import parse_config
from schedsup.contract.files import ResourceFiles
from schedsup.entries.problems import Invalid
from schedsup.entries.text_files import MAX_CONFIG_BYTES, read_bytes
from schedsup.service.backend import Backend
from schedsup.service.core import Service
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.reading import FileReading, Reading
from schedsup.state.resource_files import load_state
from schedsup.web.address import is_served, read_owner
from schedsup.web.routes import routes_of
from schedsup_actors.clock import system_clock
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable
from schedsup_actors.model.run_mode import RunMode

if TYPE_CHECKING:
    from schedsup.runtime.owner import Owner

T = TypeVar("T")

RETRY_S = 0.05
MAX_WAIT_S = 60.0  # for an owner that is starting or leaving

_WITHOUT_TIMERS = RunMode(source="tick", boot=False, timers=False)


class Remote(NamedTuple):
    url: str
    token: str

    def __repr__(self) -> str:
        return "Remote()"


Target = Project | Remote


def call(target: Target, function: Callable[[Service], Awaitable[T]]) -> T:
    async def main() -> T:
        async with AsyncExitStack() as stack:
            if isinstance(target, Remote):
                from schedsup.web.client import over_url

                return await function(await stack.enter_async_context(over_url(*target)))
            if not target.state_dir.exists():
                target.require_config()
            return await function(cast(Service, _Local(target, stack)))

    return trio.run(main, restrict_keyboard_interrupt_to_checkpoints=True)


def apply_config(project: Project) -> None:
    """Make the config, as it is now, known to the state: through its owner, if there is one."""
    if not is_served(project):
        try:
            if project.load().server.database_url is not None:
                return  # each replica reads its own
        except ConfigError:  # an entry may be removed from a config that has other faults
            return
    with suppress(Unavailable):  # it is leaving, and the next owner reads the file
        call(project, lambda service: service.reload())


async def owners_service(project: Project, stack: AsyncExitStack) -> Service | None:
    if not is_served(project) or (owner := read_owner(project)) is None:
        return None
    from schedsup.web.client import over_socket

    check_same_config(project, owner.config)
    return await stack.enter_async_context(over_socket(project, owner.token))


def open_reading(project: Project, config: Config | None) -> Reading:
    if config is None or config.server.database_url is None:
        return FileReading(project.journal_path)
    from schedsup.cluster.database import Database

    return Database(config.server, to_read=True)


def read_catalog(project: Project, config: Config | None = None) -> Catalog:
    """Every definition, without the lock, and leaving the state as it is."""
    catalog = Catalog(config := config or project.load())
    files = None if config.server.database_url else ResourceFiles(project.state_dir)
    with closing(open_reading(project, config)) as reading:
        reading.read_now(partial(load_state, catalog, files, repair=False))
    return catalog


def config_if_shared(project: Project) -> Config | None:
    """To read an embedded state takes no config, and so works under a large or a broken one."""
    path = project.config_path
    if os.environ.get("SCHEDSUP_DATABASE_URL"):
        return project.load()
    if project.program is not None:
        return config if (config := project.load()).server.database_url else None
    with suppress(Invalid):
        if path and b"database_url" in (content := read_bytes(path, MAX_CONFIG_BYTES)).lower():
            try:
                return project.load()
            except ConfigError:
                if _sets_database_url(path, content.decode("utf-8-sig", "replace")):
                    raise
    return None


def _sets_database_url(path: Path, text: str) -> bool:
    """Of a config that has faults, perhaps even in its syntax."""
    if is_crontab(path):
        return bool(re.search(r"(?m)^\s*SCHEDSUP_DATABASE_URL\s*=", text))
    try:
        match parse_config(path, text)[0]:
            case {"server": {"database_url": _}}:
                return True
        return False
    except Invalid:
        return bool(re.search(r"""(?m)^[^#\n]*\bdatabase_url["']?\s*[=:]""", text))


def check_same_config(project: Project, owners: str | None) -> None:
    ours = project.config_path
    if ours is not None and (owners is None or Path(owners).resolve() != ours.resolve()):
        theirs = f"the config {owners}" if owners else "no config"
        message = f"the supervisor of {project.state_dir} runs {theirs}, not {ours}"
        raise RequestError(message, code="config_mismatch")


class _Local:
    """Each call goes to whoever owns the state at that moment, so owners may come and go.

    With no owner, a read needs no lock, and anything else makes this process the owner.
    """

    def __init__(self, project: Project, stack: AsyncExitStack) -> None:
        self._project = project
        self._stack = stack
        self._through: Service | None = None

    @cached_property
    def _reader(self) -> Service:
        project = self._project
        reading = self._stack.enter_context(
            closing(open_reading(project, config_if_shared(project)))
        )
        catalog = cache(partial(read_catalog, project))
        return Service(Backend(project, catalog, reading, system_clock))

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(self._call, method)

    async def _call(self, method: str, *args: object, **kwargs: object) -> Any:
        reads = all(route.method == "GET" for route in routes_of(method))  # `health` has none
        deadline_s = trio.current_time() + MAX_WAIT_S
        while trio.current_time() < deadline_s:
            self._through = self._through or await owners_service(self._project, self._stack)
            if self._through is None and reads:
                return await getattr(self._reader, method)(*args, **kwargs)
            self._through = self._through or await self._own()
            try:
                if self._through is not None:
                    return await getattr(self._through, method)(*args, **kwargs)
            except SchedsupError as error:
                not_begun = error.code in ("unreachable", "unauthorized")  # the owner has changed
                if not (not_begun or (reads and isinstance(error, Unavailable))):
                    raise
                self._through = None
            await trio.sleep(RETRY_S)
        raise Unavailable(f"the process that owns {self._project.state_dir} does not answer")

    async def _own(self) -> Service | None:
        from schedsup.state.ownership import AlreadyOwned

        try:
            owning = owning_briefly(self._project.require_config())
            return await self._stack.enter_async_context(owning)
        except AlreadyOwned:
            return None


@asynccontextmanager
async def owning_briefly(project: Project) -> AsyncIterator[Service]:
    """With no timers. Raises AlreadyOwned if there is an owner."""
    from schedsup.runtime.owner import Owner

    run_mode = _WITHOUT_TIMERS
    if project.config_path is None:  # then a config's entries are unknown, and not removed
        run_mode = replace(run_mode, complete=frozenset())
    owner = Owner(project, project.load(), lambda *_: None, daemon=False, run_mode=run_mode)
    async with owner.running(), AsyncExitStack() as stack:
        stack.push_async_exit(partial(_linger, owner))
        yield owner.service


async def _linger(owner: "Owner", error: type[BaseException] | None, *_: object) -> None:
    """Other commands may have started runs through this process."""
    if error is None or issubclass(error, Exception):
        await owner.stored.drain()
