"""Stored entries: what the state keeps of one, and its schedule under the config in force."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from schedsup.config.loader import Config
from schedsup.entries import values
from schedsup.entries.compile import CompiledSession, Compiler, compile_in_session
from schedsup.entries.keys import KEYS, RUNNER_KEYS, Use, built_in_defaults, in_group, readers
from schedsup.entries.pipelines import STEP_KEYS
from schedsup.entries.problems import Address, ConfigError, Invalid, Report
from schedsup.entries.spec import EntrySpec, label_of, read_entry
from schedsup_actors.model.definitions import Disable, Schedule, Session
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import Place, Python
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.policy.unloading import due_ms
from schedsup_actors.timing import Reboot, TimingError, resolve_relative

MAX_FAULTS_SHOWN = 5
# The library stores this beside `python`, which is then as in a `Python`: it may name a script.
IMPORT_PATH = "import_path"

_TIMING_KEYS = in_group("timing")
# The entries of a batch mostly differ only in these, on which nothing else depends, unless it is
# one of the next.
_READERS = {key: read for key, read in readers(Use.ENTRY).items() if key not in STEP_KEYS}
_OWN_KEYS = ("name", "when", "payload")
_DEPENDS_ON_WHEN = {*_TIMING_KEYS, "first_run"} - {"when", "timezone", "dst", "enabled"}
_AUTHORITY_KEYS = ("session", "mode", "scope", "allowlist", "timeout")


class StoredEntry(Struct, frozen=True, array_like=True, gc=False):
    """An entry that a program has created at run time. Add fields only at the end."""

    name: str
    # As they were given, as JSON. Those that say when it is due are all filled in, so that no
    # change of the config or the host can move it while it is only a row.
    keys: dict[str, Any]
    session: str | None  # the ID
    by_bearer: bool  # it came over HTTP, so it has no more than its session allows
    revision: str = ""
    created_ms: int = 0
    updated_ms: int = 0
    edited_ms: int = 0  # these two are as in its Schedule
    anchor_ms: int = 0
    due_ms: int | None = None  # as in its row
    disable: Disable | None = None  # these two are as in its Schedule
    watched_ms: int = 0

    def __repr__(self) -> str:
        return f"StoredEntry({self.name!r})"


def locked_keys(entry: StoredEntry) -> tuple[str, ...]:
    """Of the keys that a bearer may set, those that it may not change in this entry.

    No session bounds what the owner stored, and to a runner of its own a prompt can be code.
    """
    if entry.by_bearer:
        return ()
    has_own_runner = entry.session is None or not entry.keys.keys().isdisjoint(RUNNER_KEYS)
    return (*_AUTHORITY_KEYS, "prompt") if has_own_runner else _AUTHORITY_KEYS


class Draft(NamedTuple):
    """A valid entry that has yet to be given its revision and times."""

    entry: StoredEntry
    schedule: Schedule


class Drafter:
    """Checks the entries of one request."""

    def __init__(self, config: Config, now_ms: int, *, by_bearer: bool) -> None:
        self._config = config
        self._now_ms = now_ms
        self._by_bearer = by_bearer
        self._known = readers(Use.BEARER) if by_bearer else _READERS
        self._report = Report()
        inputs = config.inputs if by_bearer else config.inputs.afresh()
        self._compiler = Compiler(config.defaults, inputs, self._report)
        self._alike: dict[str, Draft] = {}  # by all but their own keys

    def draft(self, given: Mapping[str, Any], index: int | None = None) -> Draft:
        """Raises RequestError, which names the entry and the key. A null counts as absent."""
        keys = {key: value for key, value in given.items() if value is not None}
        shared = repr([(key, None if key in _OWN_KEYS else keys[key]) for key in keys])
        if (alike := self._alike.get(shared)) is not None:
            with suppress(Invalid, TimingError):  # the long way reports it
                return self._like(alike, keys)
        is_plain = "when" in keys and _DEPENDS_ON_WHEN.isdisjoint(keys)
        draft = self._compile(keys, index)
        if is_plain and _DEPENDS_ON_WHEN.isdisjoint(self._config.defaults.values):
            self._alike[shared] = draft
        return draft

    def amend(self, old: StoredEntry, changes: Mapping[str, Any]) -> Draft:
        """`old` with a bearer's changes, in which a null removes a key. Raises as `draft` does."""
        asked, locked = EntrySpec((), label_of("entry", old.name)), locked_keys(old)
        allowed = {key: lambda value: value for key in readers(Use.BEARER)}
        asked.read({k: True for k in changes if k not in KEYS}, allowed, self._report)
        for key in changes:
            if key in locked or (key in KEYS and key not in allowed):
                fault = Invalid("cannot be changed over HTTP", "use the command line")
                asked.fault(self._report, key, fault)
        keys = {"name": old.name, **old.keys}
        if parent := self._config.session_with_id(old.session):
            keys["session"] = parent.session.name  # which may not be what it was stored with
        elif old.session is not None and "session" not in changes:
            asked.fault(self._report, "session", Invalid("is no longer in the config"))
        self._raise_faults()
        keys = {key: value for key, value in (keys | dict(changes)).items() if value is not None}
        # A session or a calendar that [defaults] has gained since is not its own.
        draft = self._compile({"not_on": [], **keys}, None, is_private=old.session is None)
        if "not_on" not in keys:
            del draft.entry.keys["not_on"]
        return draft

    def _like(self, other: Draft, keys: dict[str, Any]) -> Draft:
        """A third of the time that it takes to compile it."""
        name, when = values.name(keys["name"]), keys["when"]
        when = values.when(resolve_relative(when, self._now_ms) if type(when) is str else when)
        own, job = {"when": when.text}, other.schedule.job
        if "payload" in keys:
            own["payload"] = keys["payload"]
            job = replace(job, payload=KEYS["payload"].read(keys["payload"]))
        return Draft(
            replace(other.entry, name=name, keys=other.entry.keys | own),
            replace(other.schedule, name=name, when=when, job=job),
        )

    def _compile(
        self, keys: dict[str, Any], index: int | None, *, is_private: bool = False
    ) -> Draft:
        spec = self._read(keys, () if index is None else ("put", index))
        sessions = self._config.compiled_sessions
        parent = None if is_private else self._compiler.find_session(spec, sessions)
        if self._by_bearer:
            self._check_session(spec, parent)
        schedule = None if self._report.has_faults else self._compiler.compile(spec, parent)
        if schedule is not None and self._by_bearer:
            self._check_timeout(spec, schedule, parent)
        self._raise_faults()
        assert schedule is not None
        del keys["name"]
        keys["when"], keys["enabled"] = schedule.when.text, schedule.enabled
        keys["timezone"], keys["dst"] = schedule.timezone, schedule.dst
        if calendar := schedule.period and schedule.period.calendar:
            keys["not_on"], keys["shift"] = list(calendar.not_on), calendar.shift or "none"
        if keys.pop("prompt_file", None) and schedule.job.prompt:
            keys["prompt"] = schedule.job.prompt.text
        entry = StoredEntry(schedule.name, keys, schedule.session, self._by_bearer)
        return Draft(entry, schedule)

    def _read(self, keys: dict[str, Any], address: tuple[str | int, ...]) -> EntrySpec:
        fault = None
        if isinstance(when := keys.get("when"), str):
            try:
                keys["when"] = resolve_relative(when, self._now_ms)
            except TimingError as error:
                keys["when"], fault = "manual", Invalid(str(error))
        refused = [key for key in keys if key not in self._known and key in KEYS]
        taken = {key: keys[key] for key in keys if key not in refused} if refused else keys
        spec = _to_spec(taken, address, self._report, self._known)
        if fault is not None:
            spec.fault(self._report, "when", fault)
        for key in refused:
            where = "over HTTP" if self._by_bearer else "on a stored entry"
            spec.fault(self._report, key, Invalid(f"cannot be set {where}", "remove it"))
        if self._by_bearer:
            spec.values.setdefault("timezone", "UTC")
        return spec

    def _check_session(self, spec: EntrySpec, parent: CompiledSession | None) -> None:
        if parent is None and not (spec.sets("session") or self._config.defaults.sets("session")):
            fault = Invalid("is missing", "name a session of the config that has a runner")
            spec.fault(self._report, "session", fault)
        elif parent is not None and parent.session.runner is None:
            fault = Invalid("has no runner", f"give [sessions.{parent.session.name}] one")
            spec.fault(self._report, "session", fault)

    def _check_timeout(
        self, spec: EntrySpec, schedule: Schedule, parent: CompiledSession | None
    ) -> None:
        if _narrower_timeout(schedule, parent, self._config) is not schedule:
            fault = Invalid("is longer than its session allows", "shorten it, or remove it")
            spec.fault(self._report, "timeout", fault)

    def _raise_faults(self) -> None:
        try:
            self._report.check()
        except ConfigError as error:
            shown = (str(p).replace("\n    fix: ", "; ") for p in error.problems[:MAX_FAULTS_SHOWN])
            raise RequestError(". ".join(shown), code="invalid_schedule") from None


def _to_spec(
    keys: dict[str, Any], address: Address, report: Report, known: Mapping[str, values.Reader]
) -> EntrySpec:
    if "python" in known and isinstance(path := keys.get(IMPORT_PATH), list):
        keys = {key: value for key, value in keys.items() if key != IMPORT_PATH}
        known = {
            **known,
            "python": lambda target: Python(values.word(target), tuple(map(values.string, path))),
        }
    spec = read_entry(keys, address, report, known)
    spec.origin = "stored"
    spec.values.setdefault("first_run", "next")
    return spec


def _narrower_timeout(
    schedule: Schedule, parent: CompiledSession | None, config: Config
) -> Schedule:
    """With no longer a timeout than it would have if it set none."""
    job, most_ms = schedule.job, None
    built_in = built_in_defaults("prompt") if job.prompt else {}
    for layer in (built_in, config.defaults.values, parent.inherited if parent else {}):
        most_ms = layer.get("timeout", most_ms)
    if most_ms is None or (job.timeout_ms is not None and job.timeout_ms <= most_ms):
        return schedule
    return replace(schedule, job=replace(job, timeout_ms=most_ms))


def revise(draft: Draft, old: StoredEntry | None, revision: str, now_ms: int, renew: bool) -> Draft:
    """The entry as it is to be stored. Its timing goes on unless that changes, or `renew`.

    With `renew`, the draft's `disable` takes the place of the old one.
    """
    keys, created_ms, edited_ms, anchor_ms = draft.entry.keys, now_ms, now_ms, now_ms
    is_retimed = old is None or renew or any(keys.get(k) != old.keys.get(k) for k in _TIMING_KEYS)
    disable = draft.entry.disable if renew else None
    if old is not None and not renew:
        disable = _kept_disable(draft, old, now_ms) if is_retimed else old.disable
    if old is not None:
        created_ms = old.created_ms
        edited_ms = max(now_ms, old.edited_ms + 1) if is_retimed else old.edited_ms
        anchor_ms = old.anchor_ms if keys["when"] == old.keys["when"] else edited_ms
    is_watched = bool(draft.schedule.alerts and draft.schedule.alerts.expect_within_ms)
    watched_ms = ((old and old.watched_ms) or now_ms) if is_watched else 0
    schedule = replace(
        draft.schedule,
        edited_ms=edited_ms,
        anchor_ms=anchor_ms,
        revision=revision,
        disable=disable,
        watched_ms=watched_ms,
    )
    next_ms = (
        _first_due_ms(schedule, is_new=old is None) if old is None or is_retimed else old.due_ms
    )
    if old is not None and is_watched and next_ms is not None:
        # Only its cursor knows when a run last completed, so a new limit needs an engine's look.
        is_same = old.watched_ms and keys.get("expect_within") == old.keys.get("expect_within")
        next_ms = min(next_ms, (is_same and old.due_ms) or now_ms)
    entry = replace(
        draft.entry,
        revision=revision,
        created_ms=created_ms,
        updated_ms=now_ms,
        edited_ms=edited_ms,
        anchor_ms=anchor_ms,
        due_ms=next_ms,
        disable=disable,
        watched_ms=watched_ms,
    )
    return Draft(entry, schedule)


def _kept_disable(draft: Draft, old: StoredEntry, now_ms: int) -> Disable | None:
    """One that has an end outlasts a replacement. Any other goes with `enabled = false`."""
    if old.disable is None:
        return None
    until_ms = old.disable.until_ms
    stands = not draft.schedule.enabled if until_ms is None else now_ms < until_ms
    return old.disable if stands else None


def _first_due_ms(schedule: Schedule, *, is_new: bool) -> int | None:
    if isinstance(schedule.when, Reboot):  # each start must have it
        return None
    if not is_new:  # the old row has its deadline for `expect_within`
        schedule = replace(schedule, watched_ms=0)
    return due_ms(schedule, first_cursor(schedule, 0)) or NEVER_MS


def to_schedule(entry: StoredEntry, config: Config) -> Schedule:
    """It is narrowed to its session, or gets `NoRunner` if the config has made it invalid."""
    report, parent = Report(), config.session_with_id(entry.session)
    spec = _to_spec({"name": entry.name, **entry.keys}, (), report, readers(Use.ENTRY))
    spec.lenient = True
    spec.values.setdefault("not_on", ())  # or one that [defaults] has gained would move it
    schedule = Compiler(config.defaults, config.inputs, report).compile(spec, parent)
    has_session = entry.session is None or (parent is not None and _may_run(entry, parent))
    if schedule is None or report.has_faults or not has_session:
        schedule = _without_runner(spec, entry, parent, config)
    elif entry.by_bearer:
        schedule = _narrower_timeout(schedule, parent, config)
    return replace(
        schedule,
        edited_ms=entry.edited_ms,
        anchor_ms=entry.anchor_ms,
        revision=entry.revision,
        disable=entry.disable,
        watched_ms=entry.watched_ms,
    )


def _may_run(entry: StoredEntry, parent: CompiledSession) -> bool:
    return parent.session.runner is not None or not entry.by_bearer


def _without_runner(
    spec: EntrySpec, entry: StoredEntry, parent: CompiledSession | None, config: Config
) -> Schedule:
    """Only its timing and its alerts, so that each occurrence is rejected on record."""
    kept = {k: v for k, v in spec.values.items() if k in ("name", "first_run", *_TIMING_KEYS)}
    session = Session(entry.session or "", "", Place("/"))
    if parent is not None:
        session = replace(parent.session, runner=None)
    bare = compile_in_session(EntrySpec((), None, kept, origin="stored", lenient=True), session)
    alerts = Compiler(config.defaults, config.inputs, report := Report()).alerts_of(spec, parent)
    return bare if report.has_faults else replace(bare, alerts=alerts)
