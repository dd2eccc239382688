"""The schema: for each kind of table, its keys and the reader of each."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from msgspec import Struct

from schedsup.entries import alerts, functions, scopes, values
from schedsup.entries.problems import Address, Invalid, Report, nearest
from schedsup.entries.values import Reader
from schedsup_actors.model.definitions import Overlap
from schedsup_actors.policy.authority import ENFORCED, MODES

# These stand on a session, or on an entry that has a private one.
PLACE_KEYS: dict[str, Reader] = {
    "cwd": values.path,
    "env": values.pairs(r"[A-Za-z_][A-Za-z0-9_.-]*", '{ NAME = "value" }'),
    "env_file": values.path,
    "user": values.user,
}
RUNNER_KEYS: dict[str, Reader] = {
    "command": values.command,
    "python": functions.function,
    "url": values.secret,
    "agent": values.choice(*ENFORCED),
}
GRANT_KEYS: dict[str, Reader] = {
    "approve": scopes.approve,
    "schedule_self": values.flag,
    "daily_runs": values.or_none(values.integer(1)),
    "daily_usd": values.or_none(values.dollars),
}
# A session has these for its resources, and for its entries that set none.
INHERITED_KEYS: dict[str, Reader] = {
    "timeout": values.or_none(values.positive_duration),
    "retries": values.integer(0, 100),
    "notify": alerts.urls,
    "notify_on": alerts.topics,
    "notify_output": values.flag,
    "context": values.choice("continue", "fresh"),
    "model": values.word,
    "thinking": values.choice("off", "minimal", "low", "medium", "high", "xhigh", "max"),
}
_COMMON_KEYS: dict[str, Reader] = {
    **PLACE_KEYS,
    **RUNNER_KEYS,
    **GRANT_KEYS,
    **INHERITED_KEYS,
    "headers": values.pairs(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", '{ Authorization = "Bearer ${KEY}" }'),
    "mode": values.choice(*MODES),
    "scope": scopes.scope,
    "allowlist": scopes.tools,
    "enforces": scopes.enforces,
}
SESSION_KEYS: dict[str, Reader] = {"id": values.name, "per_schedule": values.flag, **_COMMON_KEYS}
DEFAULT_KEYS: dict[str, Reader] = {
    "when": values.when,
    "timezone": values.zone,
    "enabled": values.flag,
    "session": values.word,
    "prompt": values.prompt,
    "prompt_file": values.path,
    "overlap": values.choice(*get_args(Overlap)),
    "catch_up": values.catch_up,
    "catch_up_within": values.or_none(values.positive_duration),
    "first_run": values.choice("now", "next"),
    "dst": values.choice("literal", "once"),
    "jitter": values.duration,
    "max_delay": values.duration,
    "precheck": values.or_none(values.command),
    "verify": values.or_none(values.command),
    "pause_after_failures": values.or_none(values.integer(1)),
    "ping": values.or_none(values.secret),
    "args": functions.args,
    "kwargs": functions.kwargs,
    **_COMMON_KEYS,
}
ENTRY_KEYS: dict[str, Reader] = {"name": values.name, **DEFAULT_KEYS}
# A crontab's time comes parsed, since it has forms that `when` refuses.
CRONTAB_KEYS: dict[str, Reader] = {**ENTRY_KEYS, "when": lambda when: when}

_ALTERNATIVES = (tuple(RUNNER_KEYS), ("prompt", "prompt_file"))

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
    values: dict[str, Any]
    bad: tuple[str, ...] = ()  # keys at fault; what depends on them is not reported as well

    def __repr__(self) -> str:
        return f"Table({self.label!r})"

    def sets(self, *keys: str) -> bool:
        if not self.values.keys().isdisjoint(keys):
            return True
        return bool(self.bad) and any(key in self.bad for key in keys)

    def fault(self, report: Report, key: str | None, fault: Invalid) -> None:
        report.add((*self.address, key or ""), self.label, key, fault)


def read_table(
    raw: object, readers: Mapping[str, Reader], address: Address, label: str | None, report: Report
) -> Table:
    table = Table(address, label, {})
    if raw is not None and not isinstance(raw, Mapping):
        table.fault(report, None, values.wrong_type(raw, "a table of keys"))
        table.bad = tuple(readers)
        return table
    for key, value in (raw or {}).items():
        if key not in readers:
            _report_unknown(table, str(key), value, tuple(readers), report)
            continue
        try:
            table.values[key] = readers[key](value)
        except Invalid as fault:
            table.fault(report, key, fault)
            table.bad += (key,)
    _check_alternatives(table, report)
    return table


def _report_unknown(
    table: Table, key: str, value: object, known: tuple[str, ...], report: Report
) -> None:
    guess = _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known)
    # A badly quoted or indented prompt falls apart into keys, which must not be shown.
    shape = r"[A-Za-z0-9_-]{1,32}" if guess else r"[a-z0-9_-]{1,32}"
    shown = key if value is not None and re.fullmatch(shape, key) else None
    fix = f'did you mean "{guess}"?' if guess else f"the keys here are {', '.join(sorted(known))}"
    report.add((*table.address, key), table.label, shown, Invalid("unknown key", fix))
    if guess:
        table.bad += (guess,)


def _check_alternatives(table: Table, report: Report) -> None:
    for group in _ALTERNATIVES:
        if len(table.values.keys() & group) > 1:
            given = [key for key in group if key in table.values]
            fault = Invalid(f"cannot stand beside {given[0]}", f"keep one of {', '.join(given)}")
            table.fault(report, given[1], fault)
