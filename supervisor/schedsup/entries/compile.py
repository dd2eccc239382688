"""Builds sessions and schedules with every default filled in. Entries of any source pass here."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from schedsup.config.crontab.environment import Environment
from schedsup.config.crontab.reader import Line
from schedsup.config.crontab.user_column import UserColumn
from schedsup.entries import values
from schedsup.entries.authority import Grants
from schedsup.entries.external import Sources, Uses
from schedsup.entries.keys import (
    CRONTAB_KEYS,
    ENTRY_KEYS,
    GRANT_KEYS,
    INHERITED_KEYS,
    PLACE_KEYS,
    RUNNER_KEYS,
    SESSION_KEYS,
    Table,
    read_table,
)
from schedsup.entries.problems import Address, Invalid, Report, nearest
from schedsup.entries.runners import Runners, shared
from schedsup_actors.model.definitions import Alerts, Origin, Rules, Schedule, Session
from schedsup_actors.model.jobs import (
    Agent,
    Command,
    Job,
    NoRunner,
    Place,
    Python,
    Runner,
    Secret,
    Url,
)
from schedsup_actors.timing import Cron, Interval, When

PROMPT_TIMEOUT_MS = 3_600_000
MAX_DELAY_MS = 300_000

# A shared session decides on these.
_PRIVATE_KEYS = ("url", "agent", "headers", *GRANT_KEYS)
_RUNNERS_OF: dict[str, tuple[str, Callable[[Runner | None], bool]]] = {
    "args": ("a python runner", lambda runner: isinstance(runner, Python)),
    "kwargs": ("a python runner", lambda runner: isinstance(runner, Python)),
    "headers": ("a url runner", lambda runner: isinstance(runner, Url)),
    "approve": ("claude", lambda runner: isinstance(runner, Agent) and runner.cli == "claude"),
    "context": ("an agent", lambda runner: isinstance(runner, Agent)),
    "enforces": ("a command, python or url runner", lambda runner: not isinstance(runner, Agent)),
    "schedule_self": ("a session that has a runner", lambda runner: runner is not None),
}


class Basis(Struct, frozen=True):
    """All that an entry depends on besides its own keys."""

    folder: Path
    environ: Mapping[str, str]
    defaults: Table
    sessions: dict[str, tuple[Session, Table]]
    uses: Uses

    def __repr__(self) -> str:
        return f"Basis({self.folder!r})"


class Builder:
    """Faults go to the report. What is built may be used only if that stays empty."""

    def __init__(self, basis: Basis, report: Report) -> None:
        self.sources = Sources(basis.folder, basis.environ, basis.uses)
        self._defaults = basis.defaults
        self._sessions = basis.sessions
        self._report = report
        self._runners = Runners(basis.defaults, self.sources, report)
        self._grants = Grants(basis.defaults, report)
        self._place_under = cache(_place_under)
        self._variables_of = lru_cache(1)(lambda environment: dict(environment.pairs))

    @cached_property
    def _user_column(self) -> UserColumn:
        return UserColumn()

    def declare_session(self, name: str, raw: object) -> Session:
        """Add a session to the basis, for the entries that follow."""
        label = _label("session", name) or "a session"
        table = read_table(raw, SESSION_KEYS, ("sessions", name), label, self._report)
        self._runners.attempt(table, None, values.name, name)
        keys = self._defaults.values | table.values
        place, runner = self._runners.place(table), self._runners.runner(table)
        job = Job(runner or NoRunner(), place, mode=table.values.get("mode", "read-only"))
        job = self._grants.alone(job, table, prompted=runner is not None)
        session = Session(
            id=keys.get("id", name),
            name=name,
            place=place,
            runner=runner,
            timeout_ms=keys.get("timeout", PROMPT_TIMEOUT_MS),
            per_schedule=keys.get("per_schedule", False),
            mode=job.mode,
            model=keys.get("model"),
            thinking=keys.get("thinking"),
            scope=job.scope,
            enforces=job.enforces,
            continues=keys.get("context", "continue") == "continue",
            schedule_self=job.schedule_self,
            guards=self._grants.budget(runner, table, prompted=runner is not None),
            retries=keys.get("retries", 0),
            alerts=self._session_alerts(table, keys) if runner else None,
        )
        self._check_runner_keys(table, session.runner)
        self._sessions[name] = session, table
        return session

    def _session_alerts(self, table: Table, keys: Mapping[str, Any]) -> Alerts | None:
        """A `ping` stands for one schedule, so resources get none."""
        return self._runners.alerts(
            [table], {**keys, "ping": None}, lambda: self._runners.variables(table)
        )

    def entry(
        self, raw: object, address: Address, origin: Origin, line: Line | None = None
    ) -> Schedule | None:
        """A crontab's entry comes with its `line`, and keeps its own place in a session."""
        environment = line.environment if line else None
        name = raw.get("name") if isinstance(raw, Mapping) else None
        label = _label("entry", name) or _numbered(address)
        table = read_table(
            raw, CRONTAB_KEYS if environment else ENTRY_KEYS, address, label, self._report
        )
        self._require(table, "name", 'name = "nightly-backup"')
        self._require(table, "when", 'when = "30 9 * * mon-fri"')
        session, session_table = self._session(table, own_place=environment is not None)
        inherited = session_table.values if session_table else {}
        keys = self._defaults.values | {k: v for k, v in inherited.items() if k in INHERITED_KEYS}
        keys |= table.values
        job = self._job(table, keys, session, session_table, line)
        timezone = keys.get("timezone") or self._host_zone(table)
        if job is None or timezone is None or "name" not in keys or "when" not in keys:
            return None
        return Schedule(
            name=keys["name"],
            when=keys["when"],
            timezone=shared(timezone),
            dst=shared(keys.get("dst", "literal" if job.prompt else "once")),
            rules=_rules(keys, job, session),
            job=job,
            session=session.id if session else None,
            per_schedule=session.per_schedule if session else False,
            enabled=keys.get("enabled", True),
            origin=origin,
            zone_is_hosts="timezone" not in keys,
            guards=self._grants.guards(job, table, keys, session),
            alerts=self._runners.alerts(
                [table, session_table or table],
                keys,
                lambda: self._variables(table, session_table, environment),
            ),
        )

    def _variables(
        self, table: Table, session_table: Table | None, environment: Environment | None
    ) -> Mapping[str, str]:
        if environment:
            return ChainMap(self._runners.variables(table), self._variables_of(environment))
        return self._runners.variables(session_table or table)

    def _require(self, table: Table, key: str, example: str) -> None:
        if not table.sets(key) and not self._defaults.sets(key):
            table.fault(self._report, key, Invalid("is missing", f"add a line such as {example}"))

    def _host_zone(self, table: Table) -> str | None:
        if table.sets("timezone") or self._defaults.sets("timezone"):
            return None
        return self._runners.attempt(self._defaults, "timezone", lambda: self.sources.zone)

    def _session(self, table: Table, own_place: bool) -> tuple[Session, Table] | tuple[None, None]:
        # An entry's own URL or agent needs a private session.
        holder = self._runners.holder(table, "session", "url", "agent")
        name = holder.values.get("session")
        if name is None:
            return None, None
        if name not in self._sessions:
            holder.fault(self._report, "session", _unknown_session(name, tuple(self._sessions)))
            return None, None
        keys = _PRIVATE_KEYS if table.sets(*RUNNER_KEYS) else (*_PRIVATE_KEYS, "enforces")
        for key in filter(table.values.__contains__, keys if own_place else (*keys, *PLACE_KEYS)):
            fault = Invalid("is decided by the entry's session", f"move it to [sessions.{name}]")
            table.fault(self._report, key, fault)
        return self._sessions[name]

    def _job(
        self,
        table: Table,
        keys: Mapping[str, Any],
        session: Session | None,
        session_table: Table | None,
        line: Line | None,
    ) -> Job | None:
        prompt = self._prompt(table)
        place = session.place if session and not line else self._runners.place(table)
        own = session is None or table.sets(*RUNNER_KEYS)
        runner = session.runner if session and not own else self._runners.runner(table)
        if runner is None:
            self._report_no_runner(table, session_table)
            return None
        self._check_runner_keys(table, runner)
        if line and isinstance(runner, Command):
            runner = Command(runner.command, line.environment.shell, line.detaches)
            place = self._place_under(line.environment, place)
            self._runners.attempt(table, None, self._user_column.refuse, line.job, place)
        if isinstance(runner, Python):
            runner = self._runners.with_arguments(runner, table)
        timeout_ms = keys.get("timeout", PROMPT_TIMEOUT_MS if prompt else None)
        mode, model = keys.get("mode", "read-only"), keys.get("model")
        job = Job(runner, place, prompt, timeout_ms, mode, model, keys.get("thinking"))
        if isinstance(runner, Agent):
            self._require_prompt(table)
            context = keys.get("context", "continue" if session else "fresh")
            job = replace(job, continues=context == "continue")
        if session and session_table:
            return shared(self._grants.within(job, table, session, session_table, own))
        return shared(self._grants.alone(job, table, prompted=prompt is not None))

    def _require_prompt(self, table: Table) -> None:
        if not any(layer.sets("prompt", "prompt_file") for layer in (table, self._defaults)):
            fault = Invalid("has an agent, but no prompt", 'add prompt = "..." or prompt_file')
            table.fault(self._report, None, fault)

    def _prompt(self, table: Table) -> Secret | None:
        holder = self._runners.holder(table, "prompt", "prompt_file")
        if name := holder.values.get("prompt_file"):
            return self._runners.attempt(holder, "prompt_file", self.sources.prompt, name)
        return holder.values.get("prompt")

    def _check_runner_keys(self, table: Table, runner: Runner | None) -> None:
        if table.values.keys().isdisjoint(_RUNNERS_OF):
            return
        for key, (runners, fits) in _RUNNERS_OF.items():
            if key in table.values and not fits(runner) and not table.bad:
                table.fault(self._report, key, Invalid(f"applies only to {runners}", "remove it"))

    def _report_no_runner(self, table: Table, session_table: Table | None) -> None:
        layers = (table, self._defaults)
        if session_table is None and any(layer.sets("session") for layer in layers):
            return  # the session is at fault, and may well have had a runner
        if any(layer and layer.sets(*RUNNER_KEYS) for layer in (*layers, session_table)):
            return
        if table.sets("prompt", "prompt_file"):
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
        table.fault(self._report, None, fault)


def _place_under(environment: Environment, place: Place) -> Place:
    pairs = tuple(dict(environment.pairs + place.env).items()) if place.env else environment.pairs
    return replace(place, env=pairs)


def _rules(keys: Mapping[str, Any], job: Job, session: Session | None) -> Rules:
    queues = job.prompt is not None or (session is not None and not session.per_schedule)
    jitter_ms = keys.get("jitter", 0)
    rules = Rules(
        overlap=keys.get("overlap", "queue-one" if queues else "skip"),
        catch_up=keys.get("catch_up", "once"),
        catch_up_within_ms=keys.get("catch_up_within"),
        first_run="now" if _starts_at_once(keys["when"], keys.get("first_run"), job) else "next",
        jitter_ms=jitter_ms,
        max_delay_ms=keys.get("max_delay", MAX_DELAY_MS + jitter_ms),
        retries=keys.get("retries", 0),
    )
    return shared(rules)


def _starts_at_once(when: When, first_run: str | None, job: Job) -> bool:
    if not isinstance(when, Cron | Interval):
        return False
    if first_run is not None:
        return first_run == "now"
    return job.mode == "read-only" if job.prompt else isinstance(when, Interval)


def _label(kind: str, name: object) -> str | None:
    valid = values.valid_name(name)
    return valid and f'{kind} "{valid}"'


def _numbered(address: Address) -> str:
    return f"entry {int(address[-1]) + 1}" if address else "entry"


def _unknown_session(name: str, known: tuple[str, ...]) -> Invalid:
    if not (label := _label("session", name)):
        return Invalid("is not the name of a session")
    guess = nearest(name, known)
    fix = f'did you mean "{guess}"?' if guess else f"declare it with [sessions.{name}]"
    return Invalid(f"there is no {label}", fix)
