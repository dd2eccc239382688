"""`Table`: the keys of an entry, a session or a section of the config, each read by its reader."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from schedsup.entries import values
from schedsup.entries.keys import KEYS, PROMPT_KEYS, RUNNER_KEYS, Use
from schedsup.entries.problems import Address, Invalid, Report, included_file
from schedsup.entries.values import Reader
from schedsup_actors.spelling import nearest

_ALTERNATIVES = (RUNNER_KEYS, PROMPT_KEYS)

_PLACES = (
    (Use.ENTRY, "an entry of the config"),
    (Use.SESSION, "a session"),
    (Use.DEFAULTS, "[defaults]"),
)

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
    "func": "python",
    "function": "python",
    "budget": "daily_usd",
    "max_cost": "max_usd",
    "max_budget_usd": "max_usd",
    "retry": "retries",
    "max_retries": "retries",
    "depends_on": "after",
    "workdir": "cwd",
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

    def read(
        self,
        raw: object,
        readers: Mapping[str, Reader],
        report: Report,
        offered: tuple[str, ...] = (),
    ) -> None:
        """`offered` are the keys that its writer may set, if those are not all that are read."""
        if raw is not None and not isinstance(raw, (dict, Mapping)):  # the first is quicker
            self.fault(report, None, values.wrong_type(raw, "a table of keys"))
            self.bad = tuple(readers)
            return
        for key, value in (raw or {}).items():
            if key not in readers:
                _report_unknown(self, str(key), raw or {}, value, offered or tuple(readers), report)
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
    table: Table,
    key: str,
    given: Collection[object],
    value: object,
    known: tuple[str, ...],
    report: Report,
) -> None:
    guess = None if key in KEYS else _guess(key, given, known)
    # A badly quoted or indented prompt falls apart into keys, which must not be shown.
    shape = r"[A-Za-z0-9_-]{1,32}" if guess else r"[a-z0-9_-]{1,32}"
    shown = key if value is not None and re.fullmatch(shape, key) else None
    fix = f'did you mean "{guess}"?' if guess else f"the keys here are {', '.join(sorted(known))}"
    if key in KEYS:
        fix = f"it belongs in {' or '.join(w for use, w in _PLACES if use in KEYS[key].use)}"
    if key == "include" and table.label:  # in TOML, it belongs to the header above it
        guess, fix = None, "move it to the top of the file, above every table"
    report.add((*table.address, key), table.label, shown, Invalid("unknown key", fix))
    if guess:
        table.bad += (guess,)


def _guess(key: str, given: Collection[object], known: tuple[str, ...]) -> str | None:
    """Never a key that could not stand beside those that are given."""
    guess = _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known)
    rivals = next((group for group in _ALTERNATIVES if guess in group), ())
    return None if any(rival != guess and rival in given for rival in rivals) else guess


def _check_alternatives(table: Table, report: Report) -> None:
    for group in _ALTERNATIVES:
        if len(table.values.keys() & group) > 1:
            given = [key for key in group if key in table.values]
            fault = Invalid(f"cannot stand beside {given[0]}", f"keep one of {', '.join(given)}")
            table.fault(report, given[1], fault)
