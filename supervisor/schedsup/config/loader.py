"""Finds and loads a config."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from schedsup.config import settings
from schedsup.config.counting import surely_over
from schedsup.config.crontab.reader import Crontab, Line
from schedsup.config.pasted_text import explain_slip
from schedsup.config.settings import Server, Settings
from schedsup.contract.limits import ContractLimits
from schedsup.entries import keys, values
from schedsup.entries.compile import Basis, Builder
from schedsup.entries.external import Sources, Uses
from schedsup.entries.keys import read_table
from schedsup.entries.problems import Invalid, Lines, Report
from schedsup.entries.text_files import MAX_CONFIG_BYTES, read_text, recording
from schedsup_actors.model.definitions import Limits, Origin, Schedule, Session, Shutdown
from schedsup_actors.timing import When

DEFAULT_NAMES = ("schedules.toml", "schedsup.yaml")

Parsed = tuple[object, Callable[[], Lines]]  # a document, and how to find its lines

_SECTIONS: dict[str, values.Reader] = dict.fromkeys(
    ("defaults", "sessions", "entries", "limits", "shutdown", "server", "schedules"),
    lambda section: section,
)


class Config(Struct, frozen=True):
    """A config that is valid throughout."""

    path: Path | None
    folder: Path
    schedules: dict[str, Schedule]
    sessions: dict[str, Session]  # by name
    limits: Limits
    shutdown: Shutdown
    files: dict[Path, bytes]  # every file that was read, with the digest of what was parsed
    basis: Basis
    server: Server
    contract_limits: ContractLimits
    imports: tuple[Mapping[str, Any], ...] = ()  # valid bodies, in the contract's keys
    crontab_lines: Mapping[str, Line] = {}  # by the name of their schedule


def find_config(explicit: Path | None) -> Path | None:
    """The file that was asked for, even if it is missing; else the default one that is there.

    Two default ones are an error: whoever can create a file must not get to replace the config.
    """
    if given := explicit or os.environ.get("SCHEDSUP_CONFIG"):
        return Path(given).expanduser().absolute()
    found = [Path(name).absolute() for name in DEFAULT_NAMES if os.path.lexists(name)]
    if len(found) > 1:
        report = Report(found[0])
        fix = "remove one of them, or choose with -c or SCHEDSUP_CONFIG"
        report.add((), None, None, Invalid(f"{found[1].name} is here too", fix))
        report.check()
    return found[0] if found else None


def config_or_default(explicit: Path | None) -> Path:
    """For a command that does not need the file to be there."""
    return find_config(explicit) or Path(DEFAULT_NAMES[0]).absolute()


def is_crontab(path: Path) -> bool:
    return path.suffix.lower() not in (".toml", ".yaml", ".yml")


def load_config(
    path: Path,
    environ: Mapping[str, str] = os.environ,
    *,
    text: str | None = None,
    system_crontab: bool = False,
) -> Config:
    """Read a file, or `text` in its place, or raise ConfigError with all that is wrong with it."""
    path = path.absolute()  # not resolved: a ConfigMap's link leads to a folder that is replaced
    report = Report(path)
    lines: Sequence[Line] = ()
    with recording() as report.files:
        try:
            if not values.is_unicode(str(path)):  # the state and the API could not name it
                raise Invalid("its path is not valid Unicode", "rename the file or its folder")
            text = read_text(path, MAX_CONFIG_BYTES) if text is None else text
            limit = _limits({}, environ, Report())[0].max_entries
            if surely_over(limit, path.suffix.lower(), text):
                raise _too_many(limit)
            if is_crontab(path):
                crontab = Crontab(text, system_crontab, report)
                lines = crontab.lines
                parsed: Parsed = crontab.document, crontab.find_lines
            else:
                parsed = parse_config(path, text)
        except Invalid as fault:
            report.add((), None, None, fault)
            parsed = None, dict
        document, find_lines = parsed
        config = _build(document, path, path.parent, environ, report, lines)
    # Raised out here, the error has no parser's exception, and so no text, as its context.
    report.check(find_lines)
    return config


def empty_config(folder: Path, environ: Mapping[str, str] = os.environ) -> Config:
    """The config of a program that has no file. The environment's settings still apply."""
    report = Report()
    with recording() as report.files:
        config = _build(None, None, folder.absolute(), environ, report)
    report.check()
    return config


def build_entry(
    config: Config,
    name: str,
    when: str | When | None,
    keys: Mapping[str, object],
    *,
    origin: Origin = "code",
) -> Schedule:
    """An entry that is not in the file, under the file's defaults and sessions.

    A key that is None counts as absent, but `timeout=None` means no timeout.
    """
    report = Report()
    raw = {key: value for key, value in keys.items() if value is not None}
    if "timeout" in keys:
        raw.setdefault("timeout", "none")
    raw |= {"name": name} if when is None else {"name": name, "when": when}
    schedule = Builder(config.basis, report).entry(raw, (), origin)
    report.check()
    assert schedule is not None
    return schedule


def parse_config(path: Path, text: str) -> Parsed:
    if path.suffix.lower() == ".toml":
        from schedsup.config.toml_file import find_lines, parse
    else:
        from schedsup.config.yaml_file import find_lines, parse
    try:
        return parse(text), lambda: find_lines(text)
    except Invalid as fault:
        raise explain_slip(fault, text) from None


def _build(
    document: object,
    path: Path | None,
    folder: Path,
    environ: Mapping[str, str],
    report: Report,
    lines: Sequence[Line] = (),
) -> Config:
    sections = read_table(document, _SECTIONS, (), None, report).values
    limits, contract_limits = _limits(sections, environ, report)
    shutdown = Shutdown(**_settings(sections, "shutdown", settings.SHUTDOWN, environ, report))
    raw_defaults = sections.get("defaults")
    defaults = read_table(raw_defaults, keys.DEFAULT_KEYS, ("defaults",), "[defaults]", report)
    basis = Basis(folder, dict(environ), defaults, {}, Uses())
    builder = Builder(basis, report)
    sessions = _sessions(sections.get("sessions"), builder, report)
    schedules = _schedules(sections.get("entries"), limits.max_entries, lines, builder, report)
    files = report.files  # the imports are yet to join them
    server = _server(sections, builder.sources, environ, report)
    config = Config(
        path, folder, schedules, sessions, limits, shutdown, files, basis, server, contract_limits
    )
    config = replace(config, crontab_lines=dict(zip(schedules, lines, strict=False)))
    return _with_imports(config, sections, builder.sources, report)


def _limits(
    sections: Mapping[str, object], environ: Mapping[str, str], report: Report
) -> tuple[Limits, ContractLimits]:
    found = _settings(
        sections, "limits", settings.LIMITS | settings.CONTRACT_LIMITS, environ, report
    )
    contract = {key: found.pop(key) for key in settings.CONTRACT_LIMITS if key in found}
    return Limits(**found), ContractLimits(**contract)


def _server(
    sections: Mapping[str, object], sources: Sources, environ: Mapping[str, str], report: Report
) -> Server:
    found = _settings(sections, "server", settings.SERVER, environ, report)
    found |= {key: sources.resolve(name) for key, name in found.items() if key.endswith("_file")}
    return Server(**found)


def _with_imports(
    config: Config, sections: Mapping[str, object], sources: Sources, report: Report
) -> Config:
    if isinstance(sections.get("schedules"), list):
        fault = Invalid("holds only defaults and imports", 'did you mean "entries"?')
        report.add(("schedules",), None, "schedules", fault)
        return config
    if not (
        found := _settings(sections, "schedules", settings.SCHEDULES, config.basis.environ, report)
    ):
        return config
    from schedsup.config.imports import Importer

    importer = Importer(config.contract_limits, config.sessions.values(), config.schedules, report)
    importer.set_defaults(found.get("defaults", {}))
    for path in dict.fromkeys(map(sources.resolve, found.get("imports", ()))):
        importer.read(path)
    return replace(config, imports=tuple(importer.definitions))


def _settings(
    sections: Mapping[str, object],
    section: str,
    known: Settings,
    environ: Mapping[str, str],
    report: Report,
) -> dict[str, Any]:
    """A section's values by field name. SCHEDSUP_<KEY> wins over the file."""
    readers = {key: read for key, (_, read) in known.items()}
    found = read_table(sections.get(section), readers, (section,), f"[{section}]", report).values
    for key, read in readers.items():
        variable = f"SCHEDSUP_{key.upper()}"
        try:
            if environ.get(variable):
                found[key] = read(environ[variable])
        except Invalid as fault:
            report.add_variable(variable, fault)
    return {known[key][0]: value for key, value in found.items()}


def _sessions(raw: object, builder: Builder, report: Report) -> dict[str, Session]:
    if raw is not None and not isinstance(raw, dict):
        fault = values.wrong_type(raw, "a table of sessions", "start each with [sessions.NAME]")
        report.add(("sessions",), None, "sessions", fault)
        return {}
    by_id: dict[str, Session] = {}
    for name, table in (raw or {}).items():
        session = builder.declare_session(name, table)
        if (first := by_id.setdefault(session.id, session)) is not session:
            fault = Invalid(f'is also the ID of session "{first.name}"', "give each its own id")
            report.add(("sessions", name, "id"), f'session "{name}"', "id", fault)
    return {session.name: session for session in by_id.values()}


def _schedules(
    raw: object, limit: int, lines: Sequence[Line], builder: Builder, report: Report
) -> dict[str, Schedule]:
    schedules: dict[str, Schedule] = {}
    seen: set[str] = set()
    for index, entry in enumerate(_entries(raw, limit, report)):
        line = lines[index] if lines else None
        if schedule := builder.entry(entry, ("entries", index), "config", line):
            schedules[schedule.name] = schedule
        if name := values.valid_name(entry.get("name") if isinstance(entry, dict) else None):
            if name in seen:
                fault = Invalid("is also the name of an earlier entry", "give each its own name")
                report.add(("entries", index, "name"), f'entry "{name}"', "name", fault)
            seen.add(name)
    return schedules


def _entries(raw: object, limit: int, report: Report) -> list[object]:
    if raw is None:
        return []
    if not isinstance(raw, list):
        fault = values.wrong_type(raw, "a list", "start each with [[entries]], or in YAML with -")
        report.add(("entries",), None, "entries", fault)
    elif len(raw) > limit:
        report.add(("entries",), None, None, _too_many(limit))
    else:
        return raw
    return []


def _too_many(limit: int) -> Invalid:
    return Invalid(f"has more than {limit:,} entries", "raise [limits] max_entries")
