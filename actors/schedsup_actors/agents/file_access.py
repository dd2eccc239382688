"""Which files one run of an agent may not read, and which it may not edit."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import schedsup_actors
from schedsup_actors.agents.credentials import STATE_FILES, all_but, credential_stores, outermost
from schedsup_actors.model.jobs import Agent, Protected
from schedsup_actors.model.wire import Launch
from schedsup_actors.system.public_folder import public_folders

SERVERS_FILE = "mcp.json"  # in the run's scratch folder; its definitions may hold tokens


class FileAccess:
    """The hidden (unreadable) and protected (read-only) paths of one run."""

    def __init__(
        self, launch: Launch, state_dir: Path, scratch: Path, environment: Mapping[str, str]
    ) -> None:
        assert isinstance(launch.job.runner, Agent)
        self._job, self._cli = launch.job, launch.job.runner.cli
        self._protected = launch.protected or Protected()
        self._state_dir, self._scratch = state_dir, scratch
        self._environment = environment
        self.read_only = list(map(Path, self._protected.repository))  # wherever the run writes
        self._cwd = Path(launch.job.place.cwd).resolve()
        self._home = Path(environment.get("HOME") or Path.home())

    @cached_property
    def _granted(self) -> list[Path]:
        """The paths that the config's `scope.paths` names in full, and that this run still has."""
        held = (self._job.scope and self._job.scope.paths) or ()
        given = [self._cwd / glob.removesuffix("/**") for glob in self._protected.granted_paths]
        asked = (self._cwd / glob.removesuffix("/**") for glob in held)
        return [
            path
            for path in asked
            if any(path.is_relative_to(each) for each in given) and not re.search("[*?]", str(path))
        ]

    @cached_property
    def _secrets(self) -> list[Path]:
        """The state, the config's token and env files, and credential stores; links resolved."""
        state = [self._state_dir]
        if self._cwd.is_relative_to(self._state_dir):  # which then holds the user's own things too
            state = [self._state_dir / name for name in STATE_FILES]
        homes = {self._home, *(() if self._job.place.user else (Path.home(),))}
        stores = (
            path for home in homes for path in credential_stores(home, self._environment, self._cli)
        )
        others = (folder for folder in public_folders() if folder.resolve() != self._scratch)
        scratch = (path for folder in others for path in folder.glob("*.json"))
        named = (*map(Path, self._protected.secret_files), self._scratch / SERVERS_FILE)
        paths = {
            Path(os.path.realpath(self._cwd / path)) for path in (*state, *named, *stores, *scratch)
        }
        return outermost(path for path in paths if not self._cwd.is_relative_to(path))

    @cached_property
    def opened(self) -> list[Path]:
        """The secrets, or parts of them, that are granted. A folder around one does not open it."""
        paths = (
            Path(os.path.realpath(path)) for path in self._granted if not self._is_linked_in(path)
        )
        return [path for path in paths if any(path.is_relative_to(each) for each in self._secrets)]

    def _is_linked_in(self, path: Path) -> bool:
        """Through a link in the run's folder, where an agent may have made it."""
        return path.is_relative_to(self._cwd) and Path(os.path.realpath(path)) != path

    @cached_property
    def hidden(self) -> list[Path]:
        """What the run's tools may not read. These need not exist."""
        return list(all_but(self._secrets, self.opened))

    def protected_paths(self) -> list[Path]:
        """What an agent could edit to gain authority: schedsup's state, config and code."""
        named: list[Path] = []
        for name in (*self._protected.config_files, *self._protected.secret_files):
            named += _link_and_target(name)
        for name in self._protected.programs:
            named += (p for p in _link_and_target(name) if not os.path.isdir(p))  # noqa: PTH112
        own = [self._state_dir, self._scratch]
        settings = [self._cwd / name for name in (".claude", ".codex", ".pi")]
        code = Path(schedsup_actors.__file__).resolve().parent
        return list(dict.fromkeys([*own, *named, *settings, code, code.with_name("schedsup")]))

    def protected_near(self, *writable: Path) -> list[Path]:
        """Those that overlap these folders. All of them might not fit on a command line.

        Those in `read_only` are always among them.
        """
        near = [
            path
            for path in self.protected_paths()
            if any(path.is_relative_to(each) or each.is_relative_to(path) for each in writable)
        ]
        return [*near, *self.read_only]

    def mount_points(self, *roots: Path) -> dict[Path, bool]:
        """For a sandbox that writes in `roots`: what to mount on itself, and if it is writable.

        The folders above what is protected are among them, as a mount point cannot be renamed to
        make way for a forged file. A link cannot be one, so its folder stands in, unless the run
        is to write there.
        """
        existing = filter(os.path.exists, self.protected_near(*roots))
        paths = {path.parent if path.is_symlink() else path for path in existing}
        paths |= {link.parent for link in self._links if _is_movable(link, roots, set())}
        paths -= {*roots, *self._cwd.parents} - {self._state_dir}
        hidden = set(filter(os.path.exists, self.hidden))
        fixed = paths | hidden
        folders = {folder for path in fixed for folder in path.parents} - fixed
        points = dict.fromkeys((f for f in folders if _is_movable(f, roots, fixed)), True)
        points |= dict.fromkeys(set(outermost(fixed)) - hidden, False)
        return dict(sorted(points.items()))

    @cached_property
    def _links(self) -> list[Path]:
        """Those on the way to a file of the config, or to a program that it starts."""
        names = (*self._protected.config_files, *self._protected.programs)
        steps = {step for name in names for step in (Path(name), *Path(name).parents)}
        return sorted(link.parent.resolve() / link.name for link in filter(os.path.islink, steps))

    def replaceable_links(self, *roots: Path) -> list[Path]:
        """The links that `mount_points` leaves unprotected."""
        fixed = {path for path, writable in self.mount_points(*roots).items() if not writable}
        return [link for link in self._links if _is_movable(link, roots, fixed | set(self.hidden))]


def _link_and_target(name: str) -> tuple[Path, Path]:
    folder, base = os.path.split(name)
    return Path(os.path.realpath(folder), base), Path(os.path.realpath(name))


def _is_movable(path: Path, roots: tuple[Path, ...], fixed: set[Path]) -> bool:
    above = path.parents
    return any(root in above for root in roots) and fixed.isdisjoint(above)
