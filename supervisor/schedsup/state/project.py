"""A config and its state folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from schedsup.config import DEFAULT_NAMES, Config, empty_config, find_config, load_config
from schedsup.config.program import ProgramConfig
from schedsup.entries import functions, values
from schedsup.entries.problems import ConfigError, Invalid, file_error
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.jobs import Python
from schedsup_actors.system.files import make_private_folder, private_opener, write_atomically

STATE_FOLDER = ".schedsup"
LAST_CONFIG = "last-config"  # 1 for a system crontab or else 0, and then the path
SYSTEM_CRONTAB = "SCHEDSUP_SYSTEM_CRONTAB"

PathLike = str | os.PathLike[str]


class Project(NamedTuple):
    config_path: Path | None
    state_dir: Path
    system_crontab: bool = False  # its lines have a user column
    worker_init: tuple[Python, ...] = ()  # of the program, called before the config's
    program: ProgramConfig | None = None  # makes the config, for which `config_path` stands

    @classmethod
    def locate(cls, config: PathLike | None, state_dir: PathLike | None) -> "Project":
        """As the command line does: by the environment and the working directory too."""
        if isinstance(config, ProgramConfig):
            return cls.at(config, state_dir)
        return cls.at(find_config(None if config is None else Path(config)), state_dir)

    @classmethod
    def at(cls, config: PathLike | None, state_dir: PathLike | None) -> "Project":
        path = None if config is None else Path(config).expanduser().absolute()
        default = (path.parent if path else Path()) / STATE_FOLDER
        state_dir = state_dir or os.environ.get("SCHEDSUP_STATE_DIR") or default
        state_dir = Path(state_dir).expanduser().absolute()
        program = config if isinstance(config, ProgramConfig) else None
        return cls(path, state_dir, _is_system_crontab(), program=program)

    @property
    def journal_path(self) -> Path:
        return self.state_dir / "journal.db"

    @property
    def output_dir(self) -> Path:
        return self.state_dir / "output"

    def load(self, *, after: Config | None = None) -> Config:
        """The config; an empty one if there is no file. Raises ConfigError.

        A reload names the config that it comes `after`.
        """
        if self.program is not None:
            config = self.program.load(from_disk=after is not None)
        elif self.config_path is None:
            config = empty_config(Path())
        else:
            known = after.schedules if after else {}
            config = load_config(self.config_path, system_crontab=self.system_crontab, known=known)
        return replace(config, worker_init=self.worker_init + config.worker_init)

    def with_worker_init(self, init: str | Callable[[], object] | None) -> "Project":
        """A name is imported as the program would import it. Raises ConfigError."""
        if init is None:
            return self
        try:
            found = replace(functions.function(init), path=functions.own_import_path())
        except Invalid as fault:
            raise ConfigError([fault.at(None, "scheduler", "worker_init")]) from None
        return self._replace(worker_init=(*self.worker_init, found))

    def note_config(self) -> None:
        """For `with_last_config`. Only the owner may call it."""
        note = self.state_dir / LAST_CONFIG
        if self.config_path is None or self.program is not None:
            note.unlink(missing_ok=True)
        elif self.with_last_config() != self:
            content = b"%d%s" % (self.system_crontab, os.fsencode(self.config_path))
            write_atomically(note, content, durable=False)

    def with_last_config(self) -> "Project":
        """With the config of the state's latest owner, if that file is still there."""
        with suppress(OSError, ValueError):
            note = (self.state_dir / LAST_CONFIG).read_bytes()
            if (path := Path(os.fsdecode(note[1:]))).is_file():
                return self._replace(config_path=path, system_crontab=note.startswith(b"1"))
        return self._replace(config_path=None)

    def require_config(self) -> "Project":
        if self.config_path is None:
            fault = Invalid("is not here", "write one with `schedsup init`, or name one with -c")
            raise file_error(Path(DEFAULT_NAMES[0]), fault)
        return self

    def make_state_dir(self) -> None:
        try:
            make_private_folder(self.state_dir)
            ignore = self.state_dir / ".gitignore"
            # Not if it holds the user's own things; and again if a start failed half way.
            if all(path == ignore and not path.stat().st_size for path in self.state_dir.iterdir()):
                with open(ignore, "w", opener=private_opener) as file:
                    file.write("*\n")
            make_private_folder(self.output_dir)
        except OSError as error:
            raise self.unusable(error) from None

    def unusable(self, error: OSError) -> StoreError:
        return StoreError(
            f"cannot keep state in {self.state_dir}: {error.strerror}."
            " Choose another folder with --state-dir or SCHEDSUP_STATE_DIR",
            code="state_dir_unusable",
        )


def _is_system_crontab() -> bool:
    try:
        return values.flag(os.environ.get(SYSTEM_CRONTAB) or False)
    except Invalid as fault:
        raise ConfigError([fault.at(None, "environment", SYSTEM_CRONTAB)]) from None
