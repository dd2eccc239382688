"""The compiler: an `EntrySpec`, its session and the defaults in, a `Schedule` out.

Entries of every source pass here, and nothing here asks which source that was. A key's value is
the entry's own, else its session's if it is inherited, else that of `[defaults]`, else the one in
the table of keys. Files and variables are read only through the `Inputs` that is passed in.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from schedsup.entries import functions, periods, pipelines, values
from schedsup.entries.app_rules import ONLY_IN_CODE, check_app_entry
from schedsup.entries.authority import Grants
from schedsup.entries.inputs import Inputs
from schedsup.entries.keys import (
    KEYS,
    PLACE_KEYS,
    PROMPT_KEYS,
    RUNNER_KEYS,
    Use,
    built_in_defaults,
    in_group,
    readers,
)
from schedsup.entries.problems import Address, Invalid, Report
from schedsup.entries.runners import Runners, shared
from schedsup.entries.spec import EntrySpec, label_of
from schedsup.entries.tables import Table, read_table
from schedsup_actors.model.definitions import After, Alerts, Rules, Schedule, Session
from schedsup_actors.model.jobs import (
    Agent,
    AppPython,
    Command,
    Job,
    NoRunner,
    Python,
    Runner,
    Secret,
)
from schedsup_actors.spelling import nearest
from schedsup_actors.timing import Interval, Manual, Period, When, recurs

MAX_DELAY_MS = 300_000  # beyond the jitter

_REQUIRED = {"name": 'name = "nightly-backup"', "when": 'when = "30 9 * * mon-fri"'}
_ONLY_FOR = {name: key.only_for for name, key in KEYS.items() if key.only_for}
_SESSION_DECIDES = frozenset((*readers(Use.SESSION_DECIDES), "enforces"))
RETRIES_IF_CUT_OFF = 3  # with none, to ask for that in `retry_on` would do nothing
_INHERITED = frozenset(readers(Use.INHERITED))
_ALERT_KEYS = in_group("alert")
_AS_A_STEP = {
    "when": Manual(),
    "overlap": "queue-one",
    "catch_up": "once",
    "jitter": 0,
    "not_on": None,
    "shift": None,
    "payload": None,  # each run gets the root's
}
_NO_KEYS = Table((), None)
_NO_INPUTS = Inputs(Path("/"), {})


class CompiledSession(Struct, frozen=True, gc=False):
    """A session, as the compiler needs it for its entries."""

    session: Session
    table: Table  # the keys that it sets
    inherited: dict[str, Any]  # the values that its entries take if they set none

    def __repr__(self) -> str:
        return f"CompiledSession({self.session.name!r})"


class Compiler:
    """Faults go to the report. What is compiled may be used only if that stays empty."""

    def __init__(self, defaults: Table, inputs: Inputs, report: Report) -> None:
        self._defaults = defaults
        self._inputs = inputs
        self._report = report
        self._runners = Runners(defaults, inputs, report)
        self._grants = Grants(defaults, report)

    def compile_session(self, name: str, raw: object, address: Address) -> CompiledSession:
        label = label_of("session", name) or "a session"
        table = read_table(raw, readers(Use.SESSION), address, label, self._report)
        self._runners.attempt(table, None, values.name, name)
        built_in = built_in_defaults("prompt", "session")
        keys = built_in | self._defaults.values | table.values
        place, runner = self._runners.place(table), self._runners.runner(table, keys.get("run_in"))
        if keys.get("run_in") == "app":
            self._runners.holder(table, "run_in").fault(self._report, "run_in", ONLY_IN_CODE)
        job = Job(runner or NoRunner(), place, mode=(built_in | table.values)["mode"])
        job = self._grants.alone(job, table, prompted=runner is not None)
        self._runners.keep_from_includes(table, job)
        session = Session(
            id=keys.get("id", name),
            name=name,
            place=place,
            runner=runner,
            timeout_ms=keys["timeout"],
            per_schedule=keys["per_schedule"],
            mode=job.mode,
            model=keys.get("model"),
            thinking=keys.get("thinking"),
            scope=job.scope,
            enforces=job.enforces,
            continues=keys["context"] == "continue",
            schedule_self=job.schedule_self,
            guards=self._grants.budget(runner, table, prompted=runner is not None),
            retries=keys["retries"],
            # A `ping` stands for one schedule, so a session has none.
            alerts=self._runners.alerts(keys | {"ping": None}, table, table)
            if runner or keys.get("expect_within")
            else None,
            retry_delays_ms=keys["retry_delay"],
            retry_on=keys["retry_on"],
            concurrency=keys.get("concurrency"),
        )
        if session.concurrency and not session.per_schedule and "per_schedule" not in table.bad:
            fault = Invalid(
                "applies only with per_schedule, as a shared session runs one thing at a time",
                "add per_schedule = true, or remove it",
            )
            table.fault(self._report, "concurrency", fault)
        self._check_runner_keys(table, runner)
        self._runners.require_async(table, runner, place)
        inherited = {key: value for key, value in table.values.items() if key in _INHERITED}
        return CompiledSession(session, table, inherited)

    def find_session(
        self, spec: EntrySpec, sessions: Mapping[str, CompiledSession]
    ) -> CompiledSession | None:
        """The one that the entry or the defaults name. None stands for a private session."""
        # An entry's own URL or agent needs a private session.
        holder = self._runners.holder(spec, "session", "url", "agent")
        name = holder.values.get("session")
        if name is not None and name not in sessions:
            holder.fault(self._report, "session", _unknown_session(name, tuple(sessions)))
        return sessions.get(name or "")

    def compile(self, spec: EntrySpec, parent: CompiledSession | None) -> Schedule | None:
        """None if a fault leaves nothing to build on."""
        session = parent.session if parent else None
        self._check_keys(spec, session)
        prompt = self._prompt(spec)
        keys = _built_in(prompt, session) | self._defaults.values
        if parent:
            keys |= parent.inherited
        keys |= spec.values
        if spec.sets("after"):
            keys |= _AS_A_STEP
        if "indeterminate" in keys["retry_on"] and not keys["retries"]:
            given = (self._defaults.values, parent.inherited if parent else {}, spec.values)
            if not any("retries" in values for values in given):
                keys["retries"] = RETRIES_IF_CUT_OFF
        job = self._job(spec, keys, prompt, parent)
        timezone = keys.get("timezone") or self._host_zone(spec)
        if job is None or timezone is None or "name" not in keys or "when" not in keys:
            return None
        return Schedule(
            name=keys["name"],
            when=keys["when"],
            timezone=shared(timezone),
            dst=shared(keys["dst"]),
            rules=_rules(keys, job),
            job=job,
            session=(session and session.id) or None,
            per_schedule=session.per_schedule if session else False,
            enabled=keys["enabled"],
            origin=spec.origin,
            since_ms=spec.since_ms,
            until_ms=spec.until_ms,
            host=spec.creators[0] if spec.creators else None,
            depth=spec.depth,
            creators=spec.creators,
            guards=self._grants.guards(job, spec, keys, session),
            alerts=self._alerts(spec, keys, parent),
            zone_is_hosts="timezone" not in keys,
            period=self._period(spec, keys, timezone),
            description=keys.get("description"),
            concurrency=session.concurrency if session else None,
            after=After(keys["after"], keys["after_on"]) if "after" in keys else None,
        )

    def _period(self, spec: EntrySpec, keys: Mapping[str, Any], timezone: str) -> Period | None:
        if spec.values.get("shift") and not keys.get("not_on") and "not_on" not in spec.bad:
            fault = Invalid("has no days to move off", 'add not_on = ["weekends"], or remove it')
            spec.fault(self._report, "shift", fault)
        if periods.KEYS.isdisjoint(keys) or (period := periods.period_of(keys)) is None:
            return None
        if found := periods.find_fault(period, keys["when"], timezone, self._inputs.now_ms()):
            spec.fault(self._report, *found)
        return shared(period)

    def _check_keys(self, spec: EntrySpec, session: Session | None) -> None:
        if is_step := spec.sets("after"):
            for key in filter(pipelines.REFUSED_KEYS.__contains__, spec.values):
                message = f"cannot stand beside after, since {pipelines.REFUSED_KEYS[key]}"
                spec.fault(self._report, key, Invalid(message, "remove it"))
        elif "after_on" in spec.values:
            fault = Invalid("applies only to a step", 'add after = "NAME", or remove it')
            spec.fault(self._report, "after_on", fault)
        for key, example in _REQUIRED.items():
            if key == "when" and is_step:
                continue
            if key not in spec.values and not spec.sets(key) and not self._defaults.sets(key):
                spec.fault(
                    self._report, key, Invalid("is missing", f"add a line such as {example}")
                )
        if session is None or _SESSION_DECIDES.isdisjoint(spec.values):
            return
        exempt = PLACE_KEYS if spec.environment else ()
        exempt += ("enforces",) if spec.sets(*RUNNER_KEYS) else ()  # it goes with the runner
        for key in spec.values:
            if key in _SESSION_DECIDES and key not in exempt:
                fix = f"move it to [sessions.{session.name}]"
                spec.fault(self._report, key, Invalid("is decided by the entry's session", fix))

    def _prompt(self, spec: EntrySpec) -> Secret | None:
        holder = self._runners.holder(spec, *PROMPT_KEYS)
        if name := holder.values.get("prompt_file"):
            read = self._inputs.prompt
            return self._runners.attempt(holder, "prompt_file", read, name, holder.folder)
        return holder.values.get("prompt")

    def _host_zone(self, spec: EntrySpec) -> str | None:
        if "timezone" in spec.bad or "timezone" in self._defaults.bad:
            return None
        return self._runners.attempt(self._defaults, "timezone", self._inputs.host_zone)

    def _job(
        self,
        spec: EntrySpec,
        keys: Mapping[str, Any],
        prompt: Secret | None,
        parent: CompiledSession | None,
    ) -> Job | None:
        has_own_place = parent is None or spec.environment is not None
        place = parent.session.place if parent and not has_own_place else self._runners.place(spec)
        own = parent is None or spec.sets(*RUNNER_KEYS)
        run_in = keys.get("run_in")
        runner = parent.session.runner if parent and not own else self._runners.runner(spec, run_in)
        if runner is None:
            self._report_no_runner(spec, parent)
            return None
        self._check_runner_keys(spec, runner)
        if spec.environment and isinstance(runner, Command):
            runner = Command(runner.command, spec.environment.shell, spec.detaches)
            place = self._runners.place_under(spec.environment, place)
        if isinstance(runner, Python):
            if run_in and type(runner) is not (kind := functions.RUNNER_OF[run_in]):
                runner = shared(kind(runner.target, runner.path))  # its session's function
            if (own or spec.sets("run_in")) and not spec.lenient:
                self._runners.require_async(spec, runner, place)
            runner = self._runners.with_arguments(runner, spec)
        if isinstance(runner, AppPython) and run_in == "app":
            check_app_entry(spec, place, self._report)
        if is_agent := isinstance(runner, Agent):
            self._require_prompt(spec)
        job = Job(
            runner,
            place,
            prompt,
            timeout_ms=keys.get("timeout"),
            mode=keys["mode"],
            model=keys.get("model"),
            thinking=keys.get("thinking"),
            continues=is_agent and keys["context"] == "continue",
            payload=keys.get("payload"),
        )
        if parent:
            job = self._grants.within(job, spec, parent.session, parent.table, own)
        else:
            job = self._grants.alone(job, spec, prompted=prompt is not None)
            self._runners.keep_from_includes(spec, job)
        return job if job.payload else shared(job)  # payloads are large, and seldom equal

    def alerts_of(self, spec: EntrySpec, parent: CompiledSession | None) -> Alerts | None:
        """Of an entry that cannot be compiled."""
        keys = built_in_defaults() | self._defaults.values | (parent.inherited if parent else {})
        return self._alerts(spec, keys | spec.values, parent)

    def _alerts(
        self, spec: EntrySpec, keys: Mapping[str, Any], parent: CompiledSession | None
    ) -> Alerts | None:
        if parent and parent.session.runner and "ping" not in keys and not spec.sets(*_ALERT_KEYS):
            return parent.session.alerts
        return self._runners.alerts(keys, spec, parent.table if parent else spec, spec.environment)

    def _require_prompt(self, spec: EntrySpec) -> None:
        if not spec.sets(*PROMPT_KEYS) and not self._defaults.sets(*PROMPT_KEYS):
            fault = Invalid("has an agent, but no prompt", 'add prompt = "..." or prompt_file')
            spec.fault(self._report, None, fault)

    def _check_runner_keys(self, table: Table, runner: Runner | None) -> None:
        if table.bad or table.values.keys().isdisjoint(_ONLY_FOR):
            return
        for key, runners in _ONLY_FOR.items():
            if key in table.values and not runners.include(runner):
                fault = Invalid(f"applies only to {runners.description}", "remove it")
                table.fault(self._report, key, fault)

    def _report_no_runner(self, spec: EntrySpec, parent: CompiledSession | None) -> None:
        layers = (spec, self._defaults)
        if parent is None and any(layer.sets("session") for layer in layers):
            return  # the session is at fault, and may well have had a runner
        if any(layer.sets(*RUNNER_KEYS) for layer in (*layers, parent.table if parent else spec)):
            return
        if spec.sets(*PROMPT_KEYS):
            fault = Invalid(
                "has a prompt, but nothing to send it to",
                'add agent = "claude" (or codex, or pi), or a command that reads a prompt '
                "on stdin, to the entry, its session or [defaults]",
            )
        else:
            fault = Invalid(
                "has nothing to run",
                'add command = "...", python = "module:function" or url = "https://..."',
            )
        spec.fault(self._report, None, fault)


def compile_in_session(spec: EntrySpec, session: Session) -> Schedule:
    """Compile an entry that takes no `[defaults]` but through its session, and reads no file.

    The spec must set its name, time and zone. If it cannot run there, it gets `NoRunner`.
    """
    inherited = {
        "timeout": session.timeout_ms,
        "retries": session.retries,
        "retry_delay": session.retry_delays_ms,
        "retry_on": session.retry_on,
        "context": "continue" if session.continues else "fresh",
        "model": session.model,
        "thinking": session.thinking,
    }
    session = session if session.runner else replace(session, runner=NoRunner())
    report = Report()
    compiler = Compiler(_NO_KEYS, _NO_INPUTS, report)
    schedule = compiler.compile(spec, CompiledSession(session, _NO_KEYS, inherited))
    assert schedule is not None
    return without_runner(schedule) if report.has_faults else schedule


def without_runner(schedule: Schedule) -> Schedule:
    """The same schedule, with each of its occurrences rejected on record."""
    return replace(schedule, job=replace(schedule.job, runner=NoRunner()))


def _built_in(prompt: Secret | None, session: Session | None) -> dict[str, Any]:
    cases = ("prompt",) if prompt else ()
    if session is None:
        return built_in_defaults(*cases)
    if session.per_schedule:
        return built_in_defaults(*cases, "session")
    return built_in_defaults(*cases, "session", "shared session")


def _rules(keys: Mapping[str, Any], job: Job) -> Rules:
    rules = Rules(
        overlap=keys["overlap"],
        catch_up=keys["catch_up"],
        catch_up_within_ms=keys.get("catch_up_within"),
        first_run="now" if _starts_at_once(keys["when"], keys.get("first_run"), job) else "next",
        jitter_ms=keys["jitter"],
        max_delay_ms=keys.get("max_delay", MAX_DELAY_MS + keys["jitter"]),
        retries=keys["retries"],
        retry_delays_ms=keys["retry_delay"],
        retry_on=keys["retry_on"],
    )
    return shared(rules)


def _starts_at_once(when: When, first_run: str | None, job: Job) -> bool:
    if not recurs(when):
        return False
    if first_run is not None:
        return first_run == "now"
    return job.mode == "read-only" if job.prompt else isinstance(when, Interval)


def _unknown_session(name: str, known: tuple[str, ...]) -> Invalid:
    if not (label := label_of("session", name)):
        return Invalid("is not the name of a session")
    guess = nearest(name, known)
    fix = f'did you mean "{guess}"?' if guess else f"declare it with [sessions.{name}]"
    return Invalid(f"there is no {label}", fix)
