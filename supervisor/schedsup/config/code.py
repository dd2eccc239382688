"""Entries declared in code, which take the config's defaults and sessions."""

import inspect
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from schedsup.config.loader import Config
from schedsup.entries.compile import CompiledSession, Compiler, without_runner
from schedsup.entries.pipelines import graph_faults
from schedsup.entries.problems import ConfigError, Invalid, Report
from schedsup.entries.spec import EntrySpec, read_entry
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.jobs import AppPython, Python
from schedsup_actors.timing import When

_NO_ARGUMENTS: dict[str, object] = {"args": (), "kwargs": {}}


class AppCall(NamedTuple):
    """What `run_in = "app"` calls. It never leaves the process that declared it."""

    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    is_async: bool
    takes_run: bool


class CodeEntry(Struct, frozen=True, gc=False):
    """An entry that was valid when it was declared, and follows the config from then on."""

    spec: EntrySpec
    schedule: Schedule
    fault: str | None = None  # why it no longer compiles
    call: AppCall | None = None


def declare_entry(
    config: Config,
    name: str,
    when: str | When | None,
    keys: Mapping[str, object],
    origin: Origin = "code",
    included: Path | None = None,
) -> CodeEntry:
    """Raises ConfigError. Paths start at the folder of the `included` file, if one is given."""
    report = Report()
    raw = as_written(keys)
    raw |= {"name": name} if when is None else {"name": name, "when": when}
    spec = read_entry(raw, (included, "entries", 0) if included else (), report)
    spec.origin = origin
    compiler = Compiler(config.defaults, config.inputs.afresh(), report)
    schedule = compiler.compile(spec, compiler.find_session(spec, config.compiled_sessions))
    report.check()
    assert schedule is not None
    call = None
    if isinstance(runner := schedule.job.runner, AppPython):
        try:
            call = _app_call(raw.get("python"), runner, spec, config)
        except Invalid as fault:
            spec.fault(report, "python", fault)
        if call is not None and not call.is_async:
            schedule = _without_timeout(spec, schedule, report)
        report.check()
    return CodeEntry(_to_keep(spec, schedule), schedule, call=call)


def _app_call(function: object, runner: Python, spec: EntrySpec, config: Config) -> AppCall:
    try:
        function = function if callable(function) else resolve_name(runner.target)
    except (ImportError, AttributeError) as error:
        raise Invalid(f"cannot be imported here: {error}", "pass the function itself") from None
    if not callable(function):
        raise Invalid("is not a function")
    try:
        takes_run = "run" in inspect.signature(function).parameters
    except ValueError:  # a built-in that has no signature
        takes_run = False
    own, defaults = spec.values, config.defaults.values
    args = own.get("args", defaults.get("args", ()))
    kwargs = defaults.get("kwargs", {}) | own.get("kwargs", {})
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return AppCall(function, args, kwargs, is_async, takes_run)


def _without_timeout(spec: EntrySpec, schedule: Schedule, report: Report) -> Schedule:
    """Nothing can stop a thread."""
    if schedule.job.timeout_ms is None:
        return schedule
    if spec.sets("timeout"):
        message = 'cannot stop a sync function with run_in="app"'
        spec.fault(report, "timeout", Invalid(message, 'make it async, or use run_in="worker"'))
    else:
        logging.getLogger("schedsup").warning(
            '%s: the timeout that it inherits cannot stop a sync function with run_in="app"',
            spec.label,
        )
    spec.values["timeout"] = None
    return replace(schedule, job=replace(schedule.job, timeout_ms=None))


def as_written(keys: Mapping[str, object]) -> dict[str, object]:
    """As in a config. A key that is None counts as absent, but `timeout=None` is no timeout."""
    raw = {key: value for key, value in keys.items() if value is not None}
    if "timeout" in keys:
        raw.setdefault("timeout", "none")
    return raw


def _to_keep(spec: EntrySpec, schedule: Schedule) -> EntrySpec:
    """The program may change its arguments, or delete its prompt file, once they are handed in."""
    spec.lenient = True
    if spec.values.pop("prompt_file", None):
        spec.values["prompt"] = schedule.job.prompt
    if isinstance(runner := schedule.job.runner, Python) and spec.sets(*_NO_ARGUMENTS):
        spec.arguments = runner.arguments
        spec.values |= {key: empty for key, empty in _NO_ARGUMENTS.items() if key in spec.values}
    return spec


def recompile(entry: CodeEntry, config: Config) -> CodeEntry:
    """Under a later config. It is narrowed to its session, or gets `NoRunner` if it is invalid."""
    spec, report = entry.spec, Report()
    compiler = Compiler(config.defaults, config.inputs, report)
    parent = _renamed_session(entry, config) or compiler.find_session(
        spec, config.compiled_sessions
    )
    schedule = compiler.compile(spec, parent)
    try:
        report.check()
    except ConfigError as error:
        return CodeEntry(spec, without_runner(entry.schedule), str(error), entry.call)
    assert schedule is not None
    return CodeEntry(spec, schedule, call=entry.call)


def with_graph_faults(entries: dict[str, CodeEntry], config: Config) -> dict[str, CodeEntry]:
    """A step gets `NoRunner` if this config has taken an upstream away, or given it two roots."""
    if not (steps := [name for name, entry in entries.items() if entry.schedule.after]):
        return entries
    schedules = {name: entry.schedule for name, entry in entries.items()} | config.schedules
    return entries | {
        name: replace(
            entries[name],
            schedule=without_runner(entries[name].schedule),
            fault=str(fault.at(None, f'entry "{name}"', "after")),
        )
        for name, fault in graph_faults(steps, schedules).items()
    }


def _renamed_session(entry: CodeEntry, config: Config) -> CompiledSession | None:
    name, sessions = entry.spec.values.get("session"), config.compiled_sessions
    if name is None or name in sessions:
        return None
    return config.session_with_id(entry.schedule.session)
