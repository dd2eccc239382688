"""`Inputs`: the files, variables and time zone that the compiler reads."""

import io
import os
import re
import time
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from time import time_ns
from typing import TYPE_CHECKING

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup.entries.text_files import MIB, read_text
from schedsup_actors.model.jobs import Place, Python, Secret

if TYPE_CHECKING:
    from schedsup.entries.modules import Modules

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\}|file:([^{}\n]*)\})?")
_ZONE_FIX = 'set TZ, or the timezone, to a name such as "Europe/London"'


class Inputs:
    """Reads each file once, however many entries name it."""

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        self.folder = folder
        self.environ = environ
        # What a config, and the entries built on it, have taken from outside. Copies share these.
        self.secret_paths: set[Path] = set()  # env files, and those of `${file:}`
        self.secret_variables: set[str] = set()  # expanded in a URL or a header
        self.include_folders: list[Path] = []  # in which a new file may join the config
        self.host_zone = cache(partial(host_zone, environ))
        self._prompts: dict[Path, Secret] = {}
        self._secrets: dict[Path, str] = {}
        self._env_files: dict[Path, dict[str, str]] = {}
        self._modules: Modules | None = None

    def afresh(self) -> "Inputs":
        """A copy that reads each file again."""
        other = object.__new__(Inputs)  # copy.copy would take a tenth of an entry's compilation
        other.__dict__ = self.__dict__.copy()
        other._prompts, other._secrets, other._env_files, other._modules = {}, {}, {}, None
        return other

    def now_ms(self) -> int:
        return time_ns() // 1_000_000

    def resolve(self, name: str, folder: Path | None = None) -> Path:
        """`folder`, here and below, is that of the included file in which the name stands."""
        return _resolve(folder or self.folder, name)

    def prompt(self, name: str, folder: Path | None) -> Secret:
        if (path := self.resolve(name, folder)) not in self._prompts:
            self._prompts[path] = values.prompt(self._read(name, folder))
        return self._prompts[path]

    def env_file(self, name: str, folder: Path | None) -> dict[str, str]:
        if (path := self.resolve(name, folder)) not in self._env_files:
            self.secret_paths.add(path)
            self._env_files[path] = _parse_env(self._read(name, folder))
        return self._env_files[path]

    def _secret_file(self, name: str, folder: Path | None) -> str:
        if not name:
            raise Invalid("holds a ${file:} that names no file", "write it as ${file:secrets/db}")
        if (path := self.resolve(name, folder)) not in self._secrets:
            self._secrets[path] = self._read(name, folder).removesuffix("\n")
            self.secret_paths.add(path)
        return self._secrets[path]

    def is_sync(self, runner: Python, place: Place) -> bool:
        """Whether the function's source shows that it is not async."""
        from schedsup.entries.modules import Modules

        self._modules = self._modules or Modules()
        return self._modules.is_sync(runner, place)

    def expand(
        self,
        template: Secret,
        variables: Mapping[str, str],
        folder: Path | None,
        secret: bool = True,
    ) -> str:
        """Fill in each `${file:PATH}`, and each `${NAME}` from `variables` or the environment.

        The variables of a `secret` template are kept from agents.
        """

        def substitute(match: re.Match[str]) -> str:
            if match[0] == "$${":
                return "${"
            if match[2] is not None:
                return self._secret_file(match[2].strip(), folder)
            if not (name := match[1]):
                fix = "write $${ for a literal ${"
                raise Invalid("holds a ${ that is not ${NAME} or ${file:PATH}", fix)
            if (value := variables.get(name, self.environ.get(name))) is None:
                raise Invalid(f"${{{name}}} is not set", "export it, or put it in the env_file")
            if secret:
                self.secret_variables.add(name)
            return value

        return values.string(_REFERENCE.sub(substitute, template.text))

    def _read(self, name: str, folder: Path | None) -> str:
        path = self.resolve(name, folder)
        try:
            return read_text(path, MIB)
        except Invalid as fault:
            # A name with spaces may be a prompt that was given in place of its file.
            shown = "the file" if re.search(r"\s", name) else path
            fix = (
                fault.fix or f"name a text file; a relative path starts at {folder or self.folder}"
            )
            raise Invalid(f"{shown} {fault.message}", fix) from None


def _resolve(folder: Path, name: str) -> Path:
    # Path.expanduser raises for an unknown user; this leaves a path that is not found.
    return _join(folder, os.path.expanduser(name))  # noqa: PTH111


@lru_cache(maxsize=4096)  # each of 100,000 entries may name the same file
def _join(folder: Path, name: str) -> Path:
    return folder / name


def host_zone(environ: Mapping[str, str]) -> str:
    given = environ.get("TZ", "/etc/localtime").removeprefix(":")
    if given in ("", "UTC0", "GMT0"):
        return "UTC"
    try:
        return values.zone(_system_zone() if given.startswith("/") else given)
    except Invalid as fault:
        raise Invalid(f"the host's time zone cannot be used: {fault.message}", _ZONE_FIX) from None


def _system_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        name = get_localzone_name()
    except LookupError:
        raise Invalid("its settings disagree") from None
    if not name and (time.timezone or time.daylight):  # /etc/localtime is a copy, not a link
        raise Invalid("it is not UTC, and has no name")
    return name or "UTC"


def _parse_env(text: str) -> dict[str, str]:
    # dotenv_values would pass over a line that it cannot read.
    from dotenv.parser import parse_stream

    variables = {}
    for key, value, original, error in parse_stream(io.StringIO(values.string(text))):
        if error or (key is not None and (value is None or "=" in key)):
            blank = original.string[: -len(original.string.lstrip())].count("\n")
            raise Invalid(f"line {original.line + blank} of the file is not NAME=value")
        if key is not None and value is not None:
            variables[key] = value
    return variables
