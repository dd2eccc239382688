"""A Django project as a config: `settings.SCHEDSUP`, with the jobs of its apps as entries."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Self

from django.conf import ENVIRONMENT_VARIABLE, settings
from msgspec.structs import replace

from schedsup.config.code import as_written
from schedsup.config.loader import Config, config_of
from schedsup.config.program import ProgramConfig
from schedsup.django import worker
from schedsup.django.discovery import Findings, discover, discover_from_disk, own_settings
from schedsup.entries import functions, values
from schedsup.entries.problems import ConfigError, Invalid, Problem
from schedsup.entries.text_files import digest
from schedsup.runtime.connect import Remote

_OWN_KEYS = ("state_dir", "url", "token")  # the rest are a config's sections


class DjangoConfig(ProgramConfig):
    @classmethod
    def current(cls) -> Self:
        module = getattr(settings, "SETTINGS_MODULE", None)
        if not module:
            fix = f"name one in {ENVIRONMENT_VARIABLE}, in place of settings.configure()"
            raise ConfigError([Problem(message="workers need a settings module", fix=fix)])
        script = Path(sys.argv[0]).absolute()
        program = ("-m", "django") if script.name == "__main__.py" else (str(script),)
        command = (sys.executable, *program, "schedsup", f"--pythonpath={_import_root(module)}")
        return cls(_folder() / "manage.py", command, {ENVIRONMENT_VARIABLE: module})

    def load(self, *, from_disk: bool) -> Config:
        found = discover_from_disk() if from_disk else discover()
        config = config_of(_document(found), self.path)
        return replace(
            config,
            worker_init=(functions.function(worker.set_up), *config.worker_init),
            files=config.files | {file: digest(file) for file in found.files},
        )


def state_dir() -> Path | None:
    """None leaves it to SCHEDSUP_STATE_DIR, which wins as other variables do, or the default."""
    given = None if os.environ.get("SCHEDSUP_STATE_DIR") else _text("state_dir")
    return None if given is None else _folder() / Path(given).expanduser()


def remote() -> Remote | None:
    """The scheduler that `client` is to call, if that is on another host."""
    url = _text("url")
    return None if url is None else Remote(url, _text("token") or "")


def _text(key: str) -> str | None:
    value = own_settings().get(key)
    try:
        return None if value is None else values.path(value)
    except Invalid as fault:
        raise ConfigError([fault.at(None, "settings.SCHEDSUP", key)]) from None


def _folder() -> Path:
    base_dir = getattr(settings, "BASE_DIR", None)
    return Path(base_dir).absolute() if base_dir else _import_root(settings.SETTINGS_MODULE)


def _import_root(module: str) -> Path:
    """The folder from which that module is imported."""
    file = Path(import_module(module).__file__ or "").absolute()
    return file.parents[module.count(".") + (file.stem == "__init__")]


def _document(found: Findings) -> dict[str, object]:
    document = {key: value for key, value in found.settings.items() if key not in _OWN_KEYS}
    # What has the wrong type is left as it is, for the loader to report.
    if found.time_zone and isinstance(defaults := document.get("defaults", {}), Mapping):
        document["defaults"] = {"timezone": found.time_zone, **defaults}
    if isinstance(entries := document.get("entries", []), list | tuple):
        document["entries"] = [*entries, *map(as_written, found.jobs)]
    return document
