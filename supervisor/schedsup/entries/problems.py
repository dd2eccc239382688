"""What is wrong with a config, and where. Nothing here may hold a prompt or a secret."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from schedsup.entries.globs import Digests

# A place in a document, such as ("entries", 3, "when"). In an included file, its path comes first.
Address = tuple[Path | str | int, ...]
Lines = Mapping[Address, int]
# Characters that come with pasted text, and that a parser's message leaves invisible.
_PASTE_HINTS = (
    (r"\x1b\[", "this line has a terminal's colour codes: remove them"),
    (r"^\s*```", "this line is a Markdown fence: remove it"),
    (
        r"[\xa0\u2000-\u200b\u202f\u3000]",
        "this line has a no-break or other special space: retype it",
    ),
    (r"[=:]\s*[\u2018\u201c]", "this line has curly quotes: use straight ones"),
)


class Problem(Struct, frozen=True, kw_only=True):
    """One fault, with its place and its remedy."""

    file: str | None = None
    line: int | None = None
    entry: str | None = None  # `entry "backup"`, `session "review"`, `[limits]`, ...
    field: str | None = None
    message: str
    fix: str | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        head = ": ".join(part for part in (place, self.entry, self.field, self.message) if part)
        return f"{head}\n    fix: {self.fix}" if self.fix else head


class ConfigError(Exception):
    """A config cannot be used. `problems` has every reason, and `files` is as in `Config`."""

    def __init__(self, problems: Iterable[Problem], files: Digests | None = None) -> None:
        self.problems = tuple(problems)
        self.files = dict(files or {})
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Invalid(Exception):
    """A fault in a value or a text, raised by code that does not know where that came from."""

    def __init__(self, message: str, fix: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.message, self.fix, self.line = message, fix, line

    def at(self, file: str | None, entry: str | None = None, field: str | None = None) -> Problem:
        return Problem(
            file=file, line=self.line, entry=entry, field=field, message=self.message, fix=self.fix
        )


def file_error(file: Path, fault: Invalid) -> ConfigError:
    """For a fault that leaves no others to look for."""
    return ConfigError([fault.at(os.fsencode(file).decode(errors="replace"))])


class Report:
    """Collects problems, so that the user sees all of them at once."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = os.fsencode(file).decode(errors="replace") if file else None
        self.files: Digests = {}
        self._find_lines: dict[Path | None, Callable[[], Lines]] = {}
        self._found: dict[tuple[Address, Problem], None] = {}  # an ordered set

    @property
    def has_faults(self) -> bool:
        return bool(self._found)

    def add(self, address: Address, entry: str | None, field: str | None, fault: Invalid) -> None:
        self._found[address, fault.at(self._file_of(address), entry, field)] = None

    def add_variable(self, name: str, fault: Invalid) -> None:
        self._found[(), fault.at(None, "environment", name)] = None

    def locate_with(self, find_lines: Callable[[], Lines], included: Path | None = None) -> None:
        """Lines take a second pass over a file, so only errors pay for them."""
        self._find_lines[included] = cache(find_lines)

    def place(self, address: Address) -> str | None:
        """As FILE:LINE, for a fault that has a second place."""
        file, line = self._file_of(address), self._line_of(address)
        return f"{file}:{line}" if file and line else file

    def check(self) -> None:
        """Raise if anything was found."""
        if self._found:
            problems = [replace(p, line=p.line or self._line_of(at)) for at, p in self._found]
            problems.sort(key=lambda p: ((p.file != self._file and p.file) or "", p.line or 0))
            raise ConfigError(problems, self.files)

    def _file_of(self, address: Address) -> str | None:
        return str(included) if (included := included_file(address)) else self._file

    def _line_of(self, address: Address) -> int | None:
        included = included_file(address)
        lines = self._find_lines.get(included, dict)()
        address = address[1:] if included else address
        while address and address not in lines:
            address = address[:-1]
        return lines.get(address)


def included_file(address: Address) -> Path | None:
    return address[0] if address and isinstance(address[0], Path) else None


def with_paste_hint(fault: Invalid, text: str) -> Invalid:
    """The same fault, with a better fix if its line shows a likely cause."""
    line = "".join(text.split("\n")[fault.line - 1 : fault.line]) if fault.line else ""
    fix = next((fix for pattern, fix in _PASTE_HINTS if re.search(pattern, line)), fault.fix)
    return Invalid(fault.message, fix, fault.line)
