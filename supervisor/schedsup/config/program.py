"""A config that a program makes, in place of a file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from schedsup.config.loader import Config


@dataclass(frozen=True)
class ProgramConfig(ABC):
    """It is taken wherever a config's path is, and `path` stands for it in messages and the state.

    It is never edited or watched: code is read again only by an explicit reload.
    """

    path: Path
    command: tuple[str, ...]  # the `schedsup` command, as it is started with this config
    environment: Mapping[str, str]  # what that command needs

    def __fspath__(self) -> str:
        return str(self.path)

    @abstractmethod
    def load(self, *, from_disk: bool) -> Config:
        """From the code that this process has, or that is now on disk. Raises ConfigError."""
