"""`include`: the further files in which a config keeps entries and sessions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from schedsup.config.parsing import SUFFIXES, is_crontab, parse_config
from schedsup.entries import values
from schedsup.entries.globs import MAX_MATCHES, Glob, GlobError
from schedsup.entries.problems import Address, Invalid, Report
from schedsup.entries.tables import read_table
from schedsup.entries.text_files import MAX_CONFIG_BYTES, MIB, find_matches, read_text

MAX_DEPTH = 8
MAX_FILES = MAX_MATCHES
INCLUDED_SECTIONS = ("include", "sessions", "entries")

_READERS: dict[str, values.Reader] = dict.fromkeys(INCLUDED_SECTIONS, lambda section: section)
_FIX = 'write it as ["jobs/*.toml"]'


class Part(NamedTuple):
    """The config's own document, or an included one."""

    chain: tuple[Path, ...]  # the included files that lead to it, and itself; none for the config
    sections: Mapping[str, Any]

    @property
    def address(self) -> Address:
        return self.chain[-1:]


class Includes:
    """Reads each file once, depth first. Faults go to the report."""

    def __init__(
        self, path: Path | None, folder: Path, report: Report, texts: Mapping[Path, str] = {}
    ) -> None:
        self.parts: list[Part] = []
        self.globs: list[Glob] = []
        self._config = (path,) if path else ()
        self._folder = folder
        self._report = report
        self._texts = texts  # to be taken in place of these files' own
        self._seen: set[str] = set()
        self._size = 0

    def read(self, part: Part) -> None:
        self.parts.append(part)
        address = (*part.address, "include")
        given = part.sections.get("include", [])
        if not isinstance(names := [given] if isinstance(given, str) else given, list | tuple):
            self._report.add(address, None, "include", values.wrong_type(given, "a list", _FIX))
            return
        for index, name in enumerate(names):
            try:
                for path in self._files(values.path(name), part):
                    self._include(path, part)
            except Invalid as fault:
                self._report.add((*address, index), None, "include", fault)

    def _files(self, name: str, part: Part) -> list[Path]:
        folder = part.chain[-1].parent if part.chain else self._folder
        # Path.expanduser raises for an unknown user; this leaves a path that is not found.
        name = os.path.expanduser(name)  # noqa: PTH111
        if (glob := Glob.of(folder, name, SUFFIXES)) is None:
            return [folder / name]
        self.globs.append(glob)
        try:
            found = find_matches(glob)
        except GlobError as error:
            raise Invalid(f"{glob.folder / glob.pattern} {error}") from None
        itself = [os.path.realpath(path) for path in (*self._config, *part.chain)[-1:]]
        return [path for path in found if os.path.realpath(path) not in itself]

    def _include(self, path: Path, parent: Part) -> None:
        real = os.path.realpath(path)
        above = (*self._config, *parent.chain)
        for index, file in enumerate(above):
            if os.path.realpath(file) == real:
                cycle = " includes ".join(map(str, (*above[index:], file)))
                raise Invalid(f"makes a cycle: {cycle}", "remove one of these includes")
        if real in self._seen:
            return
        if len(parent.chain) >= MAX_DEPTH:
            raise Invalid(f"is nested more than {MAX_DEPTH} deep", "include it from the config")
        if len(self._seen) >= MAX_FILES:
            raise Invalid(f"makes more than {MAX_FILES:,} included files", "join some of them")
        self._seen.add(real)
        text = self._text(path)
        try:
            document, find_lines = parse_config(path, text)
        except Invalid as fault:
            self._report.add((path,), None, None, fault)
            return
        self._report.locate_with(find_lines, path)
        self.read(Part((*parent.chain, path), self._sections(document, path)))

    def _text(self, path: Path) -> str:
        if not values.is_unicode(str(path)):
            raise Invalid("matches a path that is not valid Unicode", "rename that file")
        if is_crontab(path):
            raise Invalid(f"{path} is not TOML or YAML", "name a .toml, .yaml or .yml file")
        try:
            text = self._texts[path] if path in self._texts else read_text(path, MAX_CONFIG_BYTES)
        except Invalid as fault:
            raise Invalid(f"{path} {fault.message}", fault.fix) from None
        self._size += len(text)
        if self._size > MAX_CONFIG_BYTES:
            raise Invalid(f"makes more than {MAX_CONFIG_BYTES // MIB} MiB of included files")
        return text

    def _sections(self, document: object, path: Path) -> Mapping[str, Any]:
        if isinstance(document, dict) and "defaults" in document:
            fault = Invalid("cannot stand in an included file", "move it to the config")
            self._report.add((path, "defaults"), None, "defaults", fault)
            document = {key: value for key, value in document.items() if key != "defaults"}
        return read_table(document, _READERS, (path,), None, self._report).values
