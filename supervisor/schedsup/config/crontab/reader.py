"""Reads a crontab into the document that a TOML file would give, and an `EntrySpec` a line."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from schedsup.config import settings
from schedsup.config.crontab import lines
from schedsup.config.crontab.lines import JobLine, name_of
from schedsup.config.crontab.user_column import UserColumn
from schedsup.config.host_lookup import is_own_user, user_exists
from schedsup.config.shell import ends_in_background
from schedsup.entries import payloads, values
from schedsup.entries.keys import KEYS, Use
from schedsup.entries.problems import Address, Invalid, Lines, Report, with_paste_hint
from schedsup.entries.spec import ENTRY_READERS, EntrySpec, ShellEnvironment, read_entry
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.spelling import nearest
from schedsup_actors.timing import Manual

_COMMENT_KEYS = tuple(name for name, key in KEYS.items() if Use.CRONTAB in key.use)
_AS_CRON_DOES = {
    "overlap": "skip",
    "catch_up": "skip",
    "dst": "once",
    "timeout": "none",
}
# A line's time comes parsed, since it has forms that `when` refuses.
_READERS = {**ENTRY_READERS, "when": lambda when: when}
_SETTINGS = {
    f"SCHEDSUP_{key.upper()}": (section, key, read)
    for section, known in settings.SECTIONS.items()
    for key, (_, read) in known.items()
}
_OTHER_FORMAT = re.compile(
    r"""(?m)^(?:(?P<toml>[ \t]*+\[\[?[\w. "'-]++\]\]?[ \t]*+(?:#.*)?$|entries[ \t]*+=[ \t]*+\[)"""
    r"|---[ \t]*+$|(?:defaults|sessions|entries|limits|server|schedules|shutdown):(?!\S)|\{)"
)
# Each job holds its whole environment, so every change between two jobs costs a copy.
MAX_COPIED_VARIABLES = 5_000_000


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Environment(ShellEnvironment):
    """What a crontab's variables mean for a line. Lines with no change between them share one."""

    timezone: str | None
    home: str | None


class Variables:
    """The variables that have been assigned so far."""

    def __init__(self) -> None:
        self._pairs: dict[str, tuple[str, str]] = {}
        self._timezone: str | None = None
        self._current: Environment | None = None
        self._copied = 0

    def assign(self, name: str, value: str) -> None:
        if name == "CRON_TZ":
            self._timezone = values.zone(value) if value else None
        if self._pairs.get(name) != (name, value):
            self._pairs[name], self._current = (name, value), None

    @property
    def exhausted(self) -> bool:
        return self._copied > MAX_COPIED_VARIABLES

    @property
    def changed(self) -> bool:
        """Since the last job."""
        return self._current is None

    def environment(self) -> Environment:
        if self._current is None:
            self._copied += len(self._pairs)
            if self.exhausted:
                fix = "set the variables together at the top, or in their commands"
                raise Invalid("too many variables change between too many jobs", fix)
            pairs, shell = tuple(self._pairs.values()), self.get("SHELL") or "/bin/sh"
            self._current = Environment(pairs, shell, self._timezone, self.get("HOME"))
        return self._current

    def get(self, name: str) -> str | None:
        """None if it is unset or empty."""
        return self._pairs.get(name, ("", ""))[1] or None


class Line(NamedTuple):
    """Where an entry came from."""

    number: int
    job: JobLine
    environment: Environment
    detaches: bool = False
    variables_follow: bool = False  # it is the last job, but not the last line that counts


class Crontab:
    """Faults go to the report, each with its line."""

    def __init__(self, text: str, has_users: bool, report: Report) -> None:
        self.lines: list[Line] = []  # one for each of the entries
        self.document: dict[str, Any] = {"entries": [], "sessions": {}}
        self._has_users = has_users
        self._is_own = cache(is_own_user)
        self._report = report
        self._user_column = UserColumn()
        self._variables = Variables()
        self._names: Counter[str] = Counter()
        self._keys: list[tuple[str, str, int]] = []  # that wait for their job, with their lines
        self._places: dict[Address, int] = {}
        _refuse_other_formats(text)
        for number, line in enumerate(text.split("\n"), 1):
            try:
                self._read(_trimmed(line), number)
            except Invalid as fault:
                self._fault(
                    number, None, with_paste_hint(Invalid(fault.message, fault.fix, 1), line)
                )
            if self._variables.exhausted:
                return
        if self._keys:
            stray = Invalid("`# schedsup:` has no job below it", "put it above its job")
            self._fault(self._keys[0][2], None, stray)
        if self.lines and self._variables.changed:
            self.lines[-1] = self.lines[-1]._replace(variables_follow=True)

    def spec(self, index: int) -> EntrySpec:
        line = self.lines[index]
        spec = read_entry(
            self.document["entries"][index],
            ("entries", index),
            self._report,
            _READERS,
            _COMMENT_KEYS,
        )
        spec.environment, spec.detaches = line.environment, line.detaches
        return spec

    def check_command(self, index: int, spec: EntrySpec, schedule: Schedule) -> None:
        """This needs the job's folder and PATH, so it comes after the compiler."""
        try:
            self._user_column.refuse(self.lines[index].job, schedule.job.place)
        except Invalid as fault:
            spec.fault(self._report, None, fault)

    def find_lines(self) -> Lines:
        return self._places | {("entries", i): line.number for i, line in enumerate(self.lines)}

    def _fault(self, number: int, field: str | None, fault: Invalid) -> None:
        self._report.add((), None, field, Invalid(fault.message, fault.fix, number))

    def _read(self, line: str, number: int) -> None:
        if line.startswith("#"):
            if (pairs := lines.keys(line)) is not None:
                self._keys += [(key, value, number) for key, value in pairs]
            elif self._keys and lines.is_disabled_job(line):
                self._keys = []  # they were that job's, and must not pass to the next
        elif assignment := lines.variable(line):
            name, value = assignment
            try:
                (self._set if name.startswith("SCHEDSUP_") else self._variables.assign)(name, value)
            except Invalid as fault:
                self._fault(number, name, fault)
        elif line:
            given, self._keys = self._keys, []
            job = lines.job(line, self._has_users, self._is_known)
            self._add(Line(number, job, self._variables.environment()), given)

    def _is_known(self, word: str) -> bool:
        """Whether this host has the user or the program that a word after a time would name."""
        if self._has_users:
            return user_exists(word)
        return shutil.which(word, path=self._variables.get("PATH")) is not None

    def _set(self, name: str, value: str) -> None:
        if name not in _SETTINGS:
            raise _unknown_setting(name)
        section, key, read = _SETTINGS[name]
        table = self.document.setdefault(section, {})
        if not value:
            table.pop(key, None)
            return
        read(value)  # here, so that a fault is given the variable's name
        table[key] = value

    def _add(self, line: Line, given: list[tuple[str, str, int]]) -> None:
        job, own = line.job, self._own_keys(given)
        entry: dict[str, object] = {} if "session" in own else dict(_AS_CRON_DOES)
        entry |= {"when": job.when or Manual(), "command": lines.unescape(job.command)}
        entry["first_run"] = "next"
        if line.environment.home:
            entry["cwd"] = line.environment.home
        if line.environment.timezone:
            entry["timezone"] = line.environment.timezone
        if job.user and not self._is_own(job.user):
            entry["user"] = job.user
        if "name" not in own:
            self._names[name := name_of(job)] += 1
            entry["name"] = name if self._names[name] == 1 else f"{name}-{self._names[name]}"
        if session := values.valid_name(own.get("session")):
            self.document["sessions"][session] = {}
        self.document["entries"].append(entry | own)
        if own.keys().isdisjoint(("session", "timeout")) and ends_in_background(job.command):
            line = line._replace(detaches=True)
        self.lines.append(line)

    def _own_keys(self, given: list[tuple[str, str, int]]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value, number in given:
            self._places["entries", len(self.lines), key] = number
            if key in ENTRY_READERS and Use.CRONTAB not in KEYS[key].use:
                fix = "a crontab gives a time, a command and NAME=value lines; TOML has the rest"
                self._fault(number, key, Invalid("cannot be set here", fix))
            elif key in KEYS and KEYS[key].repeats:
                own.setdefault(key, []).append(value)
            elif key in own:
                self._fault(number, None, Invalid("a key is given twice for one job", "keep one"))
            elif key == "payload":
                try:
                    own[key] = payloads.from_json(value)
                except Invalid as fault:
                    self._fault(number, key, fault)
            else:
                own[key] = value
        if "notify" in own:
            own["notify"] = " ".join(own["notify"])
        return own


def _trimmed(line: str) -> str:
    """Without the spaces around it, but for one that a backslash holds."""
    trimmed = line.strip()
    return line.lstrip()[: len(trimmed) + 1] if trimmed.endswith("\\") else trimmed


def _refuse_other_formats(text: str) -> None:
    if match := _OTHER_FORMAT.search(text):
        kind, ending = ("TOML", ".toml") if match["toml"] else ("YAML or JSON", ".yaml")
        raise Invalid(
            f"looks like {kind}, but a file of this name is read as a crontab",
            f"end its name with {ending}",
            text.count("\n", 0, match.start()) + 1,
        )


def _unknown_setting(name: str) -> Invalid:
    key = name.removeprefix("SCHEDSUP_").lower()
    if key in ENTRY_READERS:
        fix = f"write `# schedsup: {key}=...` above each job"
    elif guess := nearest(key, tuple(key for _, key, _ in _SETTINGS.values())):
        fix = f"did you mean SCHEDSUP_{guess.upper()}?"
    else:
        fix = "set it in schedsup's own environment, or in the command that needs it"
    return Invalid("is not a setting that a crontab can hold", fix)
