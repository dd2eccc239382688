"""What the host is to run, whichever scheduler it has."""

import os
import sys
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from schedsup.config import ConfigError, load_config
from schedsup.project import Project

LOG_NAME = "tick.log"

_GIVEN_BY_THE_HOST = ("HOME", "LOGNAME", "USER", "USERPROFILE")


class Tick(NamedTuple):
    label: str
    argv: tuple[str, ...]
    environment: Mapping[str, str]
    launchers: Path  # the folder for a script that holds what the entry itself cannot


class Launcher(NamedTuple):
    path: Path
    text: str


class Entry(NamedTuple):
    text: str
    launcher: Launcher | None = None


def label_of(config: Path) -> str:
    """The file itself is not resolved: two folders that link to one config are two projects."""
    path = os.path.normcase(config.parent.resolve() / config.name)
    return f"schedsup-{sha256(os.fsencode(path)).hexdigest()[:12]}"


def launchers_folder() -> Path:
    """Not in the state folder, which `git clean` may take while the entry stays."""
    return Path.home() / ".local" / "share" / "schedsup"


def tick_of(project: Project) -> Tick:
    """Raises ConfigError if that tick could not read the config."""
    config, state_dir = project.config_path, project.state_dir
    assert config is not None
    environment = {"PATH": os.environ.get("PATH", os.defpath)} | _variables("TZ")
    project.load()
    _check_without_the_shell(config, environment | _variables(*_GIVEN_BY_THE_HOST))
    flags = ("--config", config, "--state-dir", state_dir, "--log", state_dir / LOG_NAME)
    argv = (sys.executable, "-P", "-m", "schedsup", "tick", *map(str, flags))
    return Tick(label_of(config), argv, environment, launchers_folder())


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _check_without_the_shell(config: Path, environment: Mapping[str, str]) -> None:
    try:
        load_config(config, environment)
    except ConfigError as error:
        fix = "an installed tick does not get your shell's variables: put it in an env_file"
        raise ConfigError(replace(problem, fix=fix) for problem in error.problems) from None
