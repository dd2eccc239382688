"""`Table`: the keys of an entry, a session or a section of the config, each read by its reader."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from schedsup.entries import values
from schedsup.entries.keys import PROMPT_KEYS, RUNNER_KEYS
from schedsup.entries.problems import Address, Invalid, Report, included_file, nearest
from schedsup.entries.values import Reader

_ALTERNATIVES = (RUNNER_KEYS, PROMPT_KEYS)

# What other schedulers call our keys, where no spelling is near.
_SYNONYMS = {
    "cron": "when",
    "schedule": "when",
    "tz": "timezone",
    "cmd": "command",
    "run": "command",
    "environment": "env",
    "jobs": "entries",
    "tools": "allowlist",
    "allowed_tools": "allowlist",
    "budget": "daily_usd",
}


class Table(Struct, gc=False):
    """The values of one table that could be read, and its place, for messages."""

    address: Address
    label: str | None
    values: dict[str, Any] = {}
    bad: tuple[str, ...] = ()  # keys at fault; what depends on them is not reported as well

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.label!r})"

    @property
    def folder(self) -> Path | None:
        """Where its relative paths start, if that is not the config's folder."""
        file = included_file(self.address)
        return file and file.parent

    def sets(self, *keys: str) -> bool:
        if not self.values.keys().isdisjoint(keys):
            return True
        return bool(self.bad) and any(key in self.bad for key in keys)

    def fault(self, report: Report, key: str | None, fault: Invalid) -> None:
        report.add((*self.address, key or ""), self.label, key, fault)

    def read(self, raw: object, readers: Mapping[str, Reader], report: Report) -> None:
        if raw is not None and not isinstance(raw, (dict, Mapping)):  # the first is quicker
            self.fault(report, None, values.wrong_type(raw, "a table of keys"))
            self.bad = tuple(readers)
            return
        for key, value in (raw or {}).items():
            if key not in readers:
                _report_unknown(self, str(key), value, tuple(readers), report)
                continue
            try:
                self.values[key] = readers[key](value)
            except Invalid as fault:
                self.fault(report, key, fault)
                self.bad += (key,)
        _check_alternatives(self, report)


def read_table(
    raw: object, readers: Mapping[str, Reader], address: Address, label: str | None, report: Report
) -> Table:
    table = Table(address, label)
    table.read(raw, readers, report)
    return table


def _report_unknown(
    table: Table, key: str, value: object, known: tuple[str, ...], report: Report
) -> None:
    guess = _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known)
    # A badly quoted or indented prompt falls apart into keys, which must not be shown.
    shape = r"[A-Za-z0-9_-]{1,32}" if guess else r"[a-z0-9_-]{1,32}"
    shown = key if value is not None and re.fullmatch(shape, key) else None
    fix = f'did you mean "{guess}"?' if guess else f"the keys here are {', '.join(sorted(known))}"
    if key == "include" and table.label:  # in TOML, it belongs to the header above it
        guess, fix = None, "move it to the top of the file, above every table"
    report.add((*table.address, key), table.label, shown, Invalid("unknown key", fix))
    if guess:
        table.bad += (guess,)


def _check_alternatives(table: Table, report: Report) -> None:
    for group in _ALTERNATIVES:
        if len(table.values.keys() & group) > 1:
            given = [key for key in group if key in table.values]
            fault = Invalid(f"cannot stand beside {given[0]}", f"keep one of {', '.join(given)}")
            table.fault(report, given[1], fault)
