"""The `schedsup tick` command that is installed, whichever scheduler the host has."""

import json
import os
import sys
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from schedsup.config import ConfigError, load_config
from schedsup.host.programs import save
from schedsup.state.project import Project

LOG_NAME = "tick.log"

_GIVEN_BY_THE_HOST = ("HOME", "LOGNAME", "USER", "USERPROFILE")


class Tick(NamedTuple):
    """The command, its environment, and the label that marks this project's entry."""

    label: str
    argv: tuple[str, ...]
    environment: Mapping[str, str]
    scripts: Path  # the folder for a script that holds what the entry itself cannot


class Script(NamedTuple):
    """A file that the entry runs, where the scheduler cannot hold the command itself."""

    path: Path
    text: str


class HostEntry(NamedTuple):
    """The tick in a scheduler's own format: a crontab line, a plist or a task's XML."""

    text: str
    script: Script | None = None


def label_of(config: Path) -> str:
    """The file itself is not resolved: two folders that link to one config are two projects."""
    path = os.path.normcase(config.parent.resolve() / config.name)
    return f"schedsup-{sha256(os.fsencode(path)).hexdigest()[:12]}"


def scripts_folder() -> Path:
    """Not in the state folder, which `git clean` may take while the entry stays."""
    return Path.home() / ".local" / "share" / "schedsup"


def tick_of(project: Project) -> Tick:
    """Raises ConfigError if that tick could not read the config."""
    config, state_dir = project.config_path, project.state_dir
    assert config is not None
    environment = {"PATH": os.environ.get("PATH", os.defpath)} | _variables("TZ")
    project.load()
    flags = ("--state-dir", str(state_dir), "--log", str(state_dir / LOG_NAME))
    if program := project.program:
        argv = (*program.command, "tick", *flags)
        return Tick(
            label_of(config), argv, {**environment, **program.environment}, scripts_folder()
        )
    _check_without_the_shell(project, environment)
    argv = (sys.executable, "-P", "-m", "schedsup", "tick", "--config", str(config), *flags)
    argv += ("--system-crontab",) * project.system_crontab
    return Tick(label_of(config), argv, environment, scripts_folder())


def save_environment(tick: Tick, scheduler: str) -> None:
    """Keep the tick's environment, so that an edit can be checked without asking the host."""
    save(_environment_file(tick.label, scheduler), json.dumps(dict(tick.environment)))


def remove_environment(label: str, scheduler: str) -> None:
    _environment_file(label, scheduler).unlink(missing_ok=True)


def check_for_installed_tick(project: Project, texts: Mapping[Path, str]) -> None:
    """Raises ConfigError if the project has a tick that could not load its config with `texts`."""
    assert project.config_path is not None
    for file in scripts_folder().glob(_environment_file(label_of(project.config_path), "*").name):
        _check_without_the_shell(project, json.loads(file.read_text("utf-8")), texts)


def _environment_file(label: str, scheduler: str) -> Path:
    return scripts_folder() / f"{label}.{scheduler}.json"


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _check_without_the_shell(
    project: Project, kept: Mapping[str, str], texts: Mapping[Path, str] = {}
) -> None:
    assert project.config_path is not None
    environ = {**kept, **_variables(*_GIVEN_BY_THE_HOST)}
    try:
        load_config(
            project.config_path, environ, texts=texts, system_crontab=project.system_crontab
        )
    except ConfigError as error:
        fix = "an installed tick does not get your shell's variables: put it in an env_file"
        problems = [replace(problem, fix=fix) for problem in error.problems]
        if texts:  # the file does not have those lines
            problems = [replace(problem, line=None) for problem in problems]
        raise ConfigError(problems) from None
