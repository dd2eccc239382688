"""Finds and loads a config."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from schedsup.config import settings
from schedsup.config.crontab.reader import Crontab, Line
from schedsup.config.includes import INCLUDED_SECTIONS, Includes, Part
from schedsup.config.packing import Packed
from schedsup.config.parsing import Parsed, is_crontab, parse_config
from schedsup.config.settings import Server
from schedsup.contract.limits import ContractLimits
from schedsup.entries import values
from schedsup.entries.compile import CompiledSession, Compiler
from schedsup.entries.globs import Digests
from schedsup.entries.inputs import Inputs
from schedsup.entries.keys import Use, readers
from schedsup.entries.pipelines import graph_faults
from schedsup.entries.problems import Address, Invalid, Report, file_error
from schedsup.entries.spec import EntrySpec, read_entry
from schedsup.entries.tables import Table, read_table
from schedsup.entries.text_files import MAX_CONFIG_BYTES, read_text, recording
from schedsup_actors.model.definitions import (
    FEW_PYTHON_WORKERS,
    Limits,
    Schedule,
    Session,
    Shutdown,
)
from schedsup_actors.model.jobs import Python

DEFAULT_NAMES = ("schedules.toml", "schedsup.yaml")

_SECTIONS: dict[str, values.Reader] = dict.fromkeys(
    ("defaults", *INCLUDED_SECTIONS, *settings.SECTIONS), lambda section: section
)
_YAML_LIST = re.compile(r"^entries:\s*?\n( *)- ", re.MULTILINE)
_YAML_SECTION = re.compile(r"\n[a-z]")


class Config(Struct, frozen=True):
    """A config that is valid throughout."""

    path: Path | None
    folder: Path
    schedules: dict[str, Schedule]
    sessions: dict[str, Session]  # by name
    limits: Limits
    shutdown: Shutdown
    files: Digests  # every file and glob that was read, with the digest of what was parsed
    defaults: Table
    compiled_sessions: dict[str, CompiledSession]  # by name
    inputs: Inputs
    server: Server
    contract_limits: ContractLimits
    imports: tuple[Mapping[str, Any], ...] = ()  # valid bodies, in the contract's keys
    import_files: Mapping[str, Path] = {}  # by the ID of each
    crontab_lines: Mapping[str, Line] = {}  # by the name of their schedule
    worker_init: tuple[Python, ...] = ()
    included: tuple[Path, ...] = ()
    # For each entry of an included file: the included files that lead to it, its own the last.
    include_chains: Mapping[str, tuple[Path, ...]] = {}

    def session_with_id(self, session_id: str | None) -> CompiledSession | None:
        if (found := self.compiled_sessions.get(session_id or "")) is None or (
            found.session.id != session_id
        ):
            sessions = self.compiled_sessions.values() if session_id else ()
            return next((s for s in sessions if s.session.id == session_id), None)
        return found


def find_config(explicit: Path | None) -> Path | None:
    """The file that was asked for, even if it is missing; else the default one that is there.

    Two default ones are an error: whoever can create a file must not get to replace the config.
    """
    if given := explicit or os.environ.get("SCHEDSUP_CONFIG"):
        return Path(given).expanduser().absolute()
    found = [Path(name).absolute() for name in DEFAULT_NAMES if os.path.lexists(name)]
    if len(found) > 1:
        fix = "remove one of them, or choose with -c or SCHEDSUP_CONFIG"
        raise file_error(found[0], Invalid(f"{found[1].name} is here too", fix))
    return found[0] if found else None


def config_or_default(explicit: Path | None) -> Path:
    """For a command that does not need the file to be there."""
    return find_config(explicit) or Path(DEFAULT_NAMES[0]).absolute()


def load_config(
    path: Path,
    environ: Mapping[str, str] = os.environ,
    *,
    texts: Mapping[Path, str] = {},
    system_crontab: bool = False,
    known: Mapping[str, Schedule] = {},
) -> Config:
    """Read a config, or raise ConfigError with all that is wrong with it.

    `texts` stand in for the files that they name, by absolute path: the config, or included ones.
    A schedule that equals one of those `known` is that very object, so a reload makes no copy.
    """
    path = path.absolute()  # not resolved: a ConfigMap's link leads to a folder that is replaced
    report = Report(path)
    crontab = None
    with recording() as report.files:
        try:
            if not values.is_unicode(str(path)):  # the state and the API could not name it
                raise Invalid("its path is not valid Unicode", "rename the file or its folder")
            text = texts[path] if path in texts else read_text(path, MAX_CONFIG_BYTES)
            limit = _limits({}, environ, Report())[0].max_entries
            if _is_surely_over(limit, path.suffix.lower(), text):
                raise _too_many(limit)
            if is_crontab(path):
                crontab = Crontab(text, system_crontab, report)
                parsed: Parsed = crontab.document, crontab.find_lines
            else:
                parsed = parse_config(path, text)
        except Invalid as fault:
            report.add((), None, None, fault)
            parsed = None, dict
        document, find_lines = parsed
        report.locate_with(find_lines)
        config = _build(document, path, path.parent, environ, report, crontab, texts, known)
    # Raised out here, the error has no parser's exception, and so no text, as its context.
    report.check()
    return config


def empty_config(folder: Path, environ: Mapping[str, str] = os.environ) -> Config:
    """The config of a program that has no file. The environment's settings still apply."""
    return _checked(None, None, folder.absolute(), environ)


def config_of(document: object, path: Path, environ: Mapping[str, str] = os.environ) -> Config:
    """From a document that a program has made. `path` stands for it, and is not read."""
    return _checked(document, path, path.parent, environ)


def _checked(
    document: object, path: Path | None, folder: Path, environ: Mapping[str, str]
) -> Config:
    report = Report()
    with recording() as report.files:
        config = _build(document, path, folder, environ, report)
    report.check()
    return config


def _build(
    document: object,
    path: Path | None,
    folder: Path,
    environ: Mapping[str, str],
    report: Report,
    crontab: Crontab | None = None,
    texts: Mapping[Path, str] = {},
    known: Mapping[str, Schedule] = {},
) -> Config:
    sections = read_table(document, _SECTIONS, (), None, report).values
    limits, contract_limits = _limits(sections, environ, report)
    shutdown = Shutdown(**_settings(sections, "shutdown", environ, report))
    raw_defaults = sections.get("defaults")
    defaults = read_table(raw_defaults, readers(Use.DEFAULTS), ("defaults",), "[defaults]", report)
    inputs = Inputs(folder, dict(environ))
    includes = Includes(path, folder, report, texts)
    includes.read(Part((), sections))
    inputs.include_folders += dict.fromkeys(glob.folder for glob in includes.globs)
    compiler = Compiler(defaults, inputs, report)
    sessions = _sessions(includes.parts, compiler, report)
    entries = _entries(includes.parts, limits.max_entries, report)
    schedules, chains = _schedules(entries, crontab, sessions, compiler, report, known)
    config = Config(
        path=path,
        folder=folder,
        schedules=schedules,
        sessions={name: compiled.session for name, compiled in sessions.items()},
        limits=limits,
        shutdown=shutdown,
        files=report.files,  # the imports are yet to join them
        defaults=defaults,
        compiled_sessions=sessions,
        inputs=inputs,
        server=_server(sections, inputs, report),
        contract_limits=contract_limits,
        crontab_lines=dict(zip(schedules, crontab.lines, strict=False)) if crontab else {},
        worker_init=_worker_init(sections, inputs, report),
        included=tuple(part.chain[-1] for part in includes.parts[1:]),
        include_chains=chains,
    )
    return _with_imports(config, sections, report)


def _limits(
    sections: Mapping[str, object], environ: Mapping[str, str], report: Report
) -> tuple[Limits, ContractLimits]:
    found = _settings(sections, "limits", environ, report)
    if environ.get("DJANGO_SETTINGS_MODULE"):  # each worker holds a connection to the database
        found.setdefault("max_python_workers", FEW_PYTHON_WORKERS)
    contract = {key: found.pop(key) for key in ContractLimits.__struct_fields__ if key in found}
    return Limits(**found), ContractLimits(**contract)


def _server(sections: Mapping[str, object], inputs: Inputs, report: Report) -> Server:
    found = _settings(sections, "server", inputs.environ, report)
    found |= {key: inputs.resolve(name) for key, name in found.items() if key.endswith("_file")}
    return Server(**found)


def _worker_init(
    sections: Mapping[str, object], inputs: Inputs, report: Report
) -> tuple[Python, ...]:
    init = _settings(sections, "workers", inputs.environ, report).get("worker_init")
    return () if init is None else (replace(init, path=(str(inputs.folder),)),)


def _with_imports(config: Config, sections: Mapping[str, object], report: Report) -> Config:
    if isinstance(sections.get("schedules"), list):
        fault = Invalid("holds only defaults and imports", 'did you mean "entries"?')
        report.add(("schedules",), None, "schedules", fault)
        return config
    if not (found := _settings(sections, "schedules", config.inputs.environ, report)):
        return config
    from schedsup.config.imports import Importer

    importer = Importer(config.contract_limits, config.sessions.values(), config.schedules, report)
    importer.set_defaults(found.get("defaults", {}))
    for path in dict.fromkeys(map(config.inputs.resolve, found.get("imports", ()))):
        importer.read(path)
    return replace(config, imports=tuple(importer.definitions), import_files=importer.files)


def _settings(
    sections: Mapping[str, object], section: str, environ: Mapping[str, str], report: Report
) -> dict[str, Any]:
    """A section's values by field name. SCHEDSUP_<KEY> wins over the file."""
    known = settings.SECTIONS[section]
    by_key = {key: read for key, (_, read) in known.items()}
    found = read_table(sections.get(section), by_key, (section,), f"[{section}]", report).values
    for key, read in by_key.items():
        variable = f"SCHEDSUP_{key.upper()}"
        try:
            if environ.get(variable):
                found[key] = read(environ[variable])
        except Invalid as fault:
            report.add_variable(variable, fault)
    return {known[key][0]: value for key, value in found.items()}


def _sessions(parts: list[Part], compiler: Compiler, report: Report) -> dict[str, CompiledSession]:
    sessions: dict[str, CompiledSession] = {}
    for part in parts:
        address, raw = (*part.address, "sessions"), part.sections.get("sessions")
        if raw is not None and not isinstance(raw, dict):
            fault = values.wrong_type(raw, "a table of sessions", "start each with [sessions.NAME]")
            report.add(address, None, "sessions", fault)
            continue
        for name, table in (raw or {}).items():
            compiled = compiler.compile_session(name, table, (*address, name))
            if (first := sessions.setdefault(name, compiled)) is not compiled:
                compiled.table.fault(report, None, _twice("session", first.table.address, report))
    names_by_id: dict[str, str] = {}
    for name, compiled in sessions.items():
        if (other := names_by_id.setdefault(compiled.session.id, name)) != name:
            fault = Invalid(f'is also the ID of session "{other}"', "give each its own id")
            compiled.table.fault(report, "id", fault)
    return sessions


def _twice(kind: str, first: Address, report: Report) -> Invalid:
    at = f", at {place}" if (place := report.place(first)) else ""
    return Invalid(f"is also the name of an earlier {kind}{at}", "give each its own name")


def _schedules(
    entries: list[tuple[Part, Iterable[object]]],
    crontab: Crontab | None,
    sessions: Mapping[str, CompiledSession],
    compiler: Compiler,
    report: Report,
    known: Mapping[str, Schedule],
) -> tuple[dict[str, Schedule], dict[str, tuple[Path, ...]]]:
    """And the `include_chains`."""
    chains: dict[str, tuple[Path, ...]] = {}
    schedules: dict[str, Schedule] = {}
    seen: dict[str, Address] = {}
    steps: dict[str, EntrySpec] = {}
    for part, index, entry in ((p, *each) for p, raw in entries for each in enumerate(raw)):
        address = (*part.address, "entries", index)
        spec = crontab.spec(index) if crontab else read_entry(entry, address, report)
        if schedule := compiler.compile(spec, compiler.find_session(spec, sessions)):
            if (same := known.get(schedule.name)) is not None and same == schedule:
                schedule = same
            schedules[schedule.name] = schedule
            if schedule.after:
                steps[schedule.name] = spec
            if crontab:
                crontab.check_command(index, spec, schedule)
        if name := spec.values.get("name"):
            name = schedule.name if schedule else name  # equal, and perhaps the known one's
            if name in seen:
                fault = _twice("entry", (*seen[name], "name"), report)
                report.add((*address, "name"), f'entry "{name}"', "name", fault)
            seen.setdefault(name, address)
            if part.chain:
                chains[name] = part.chain
    for name, fault in graph_faults(steps, schedules, seen.__contains__).items():
        steps[name].fault(report, "after", fault)
    return schedules, chains


def _entries(parts: list[Part], limit: int, report: Report) -> list[tuple[Part, Iterable[object]]]:
    found: list[tuple[Part, Iterable[object]]] = []
    count = 0
    for part in parts:
        address, raw = (*part.address, "entries"), part.sections.get("entries")
        if isinstance(raw, list | Packed):
            found.append((part, raw))
            if (count := count + len(raw)) > limit:
                report.add(address, None, None, _too_many(limit, with_others=count > len(raw)))
                return []
        elif raw is not None:
            fix = "start each with [[entries]], or in YAML with -"
            report.add(address, None, "entries", values.wrong_type(raw, "a list", fix))
    return found


def _is_surely_over(limit: int, suffix: str, text: str) -> bool:
    """A quick count, so that far too many entries are refused before they are parsed.

    False for an unusual layout, or a file that may raise the limit: parsing tells then.
    """
    if text.count("\n") < limit or "max_entries" in text or "MAX_ENTRIES" in text:
        return False
    text = "\n" + text
    if suffix == ".toml":
        return text.count("\n[[entries]]") > limit
    if suffix not in (".yaml", ".yml"):
        return sum(text.count("\n" + first) for first in "*@0123456789") > limit
    if not (entries := _YAML_LIST.search(text)):
        return False
    after = _YAML_SECTION.search(text, entries.end())
    return text.count(f"\n{entries[1]}- ", entries.start(), after and after.start()) > limit


def _too_many(limit: int, with_others: bool = False) -> Invalid:
    verb = "takes the config to" if with_others else "has"
    return Invalid(f"{verb} more than {limit:,} entries", "raise [limits] max_entries")
