"""Gives a job its authority and its guards, and refuses a limit that would not hold."""

from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal

from msgspec.structs import replace

from schedsup.entries.keys import in_group
from schedsup.entries.problems import Invalid, Report
from schedsup.entries.runners import shared
from schedsup.entries.scopes import caveats_of, to_scope
from schedsup.entries.spec import EntrySpec
from schedsup.entries.tables import Table
from schedsup_actors.model.definitions import Guards, Session
from schedsup_actors.model.jobs import Agent, Command, Job, Narrowing, NoRunner, Runner
from schedsup_actors.policy.authority import ENFORCED, cuts, narrow, unenforceable, withheld_tools

_REPORTS_COST = ("claude", "pi")
_GUARD_KEYS = in_group("guard")
_NO_GUARDS = Guards()


class Grants:
    """A default that is meant for prompts passes over a job that has none."""

    def __init__(self, defaults: Table, report: Report) -> None:
        self._defaults = defaults
        self._caveats = caveats_of(defaults.values)
        self._report = report

    @cached_property
    def _has_mcp(self) -> bool:
        """Without it, an agent would go on without the tool, and say nothing."""
        return find_spec("mcp") is not None

    def alone(self, job: Job, table: Table, prompted: bool) -> Job:
        """The job of a session, or of an entry that has a private one."""
        job = self._with_enforces(job, table)
        caveats = self._default_caveats(job, prompted) | caveats_of(table.values)
        by_default = prompted and self._defaults.values.get("schedule_self", False)
        schedule_self = table.values.get("schedule_self", by_default)
        if job.mode == "read-only" and table.values.get("approve") and not table.bad:
            fault = Invalid("has no effect on a read-only run", 'set mode = "ask", or remove it')
            table.fault(self._report, "approve", fault)
        if schedule_self and isinstance(job.runner, Agent) and not self._has_mcp:
            fault = Invalid("needs the MCP SDK", "install it with: pip install 'schedsup[mcp]'")
            holder = table if "schedule_self" in table.values else self._defaults
            holder.fault(self._report, "schedule_self", fault)
        if caveats or schedule_self:
            job = replace(job, scope=shared(to_scope(caveats)), schedule_self=schedule_self)
            self._check_scope(job, table)
        return job

    def within(self, job: Job, table: EntrySpec, session: Session, above: Table, own: bool) -> Job:
        """An entry's job in a shared session. `own` says that it brings its runner."""
        held = replace(job, mode=session.mode, schedule_self=session.schedule_self)
        if own:
            held = self._with_enforces(held, table, *([] if session.runner else [above]))
            defaults = self._default_caveats(held, job.prompt is not None)
            held = replace(held, scope=to_scope(defaults | caveats_of(above.values)))
        elif session.scope or session.enforces:
            held = replace(held, scope=session.scope, enforces=session.enforces)
        asked = Narrowing(job.mode, to_scope(caveats_of(table.values)))
        is_same = asked.scope is None and asked.mode == held.mode
        granted = held if is_same else narrow(held, asked)
        if not (is_same or above.bad or table.lenient):
            self._check_narrower(asked, granted, table, session.name)
        if own or asked.scope:
            self._check_scope(granted, table, table.lenient)
        return granted

    def budget(self, runner: Runner | None, table: Table, prompted: bool) -> Guards | None:
        """The limits of a session, shared or private."""
        defaults = self._defaults.values
        daily_usd = table.values.get("daily_usd", defaults.get("daily_usd") if prompted else None)
        max_usd = table.values.get("max_usd", defaults.get("max_usd") if prompted else None)
        self._check_cost(runner, "daily_usd", daily_usd, table)
        if runner is not None:  # or else each of its entries is checked with its own
            self._check_cost(runner, "max_usd", max_usd, table)
        daily_runs = table.values.get("daily_runs", defaults.get("daily_runs"))
        return _unless_empty(Guards(daily_runs=daily_runs, daily_usd=daily_usd, max_usd=max_usd))

    def guards(
        self, job: Job, table: Table, keys: Mapping[str, Any], session: Session | None
    ) -> Guards | None:
        if not (session and session.guards) and keys.keys().isdisjoint(_GUARD_KEYS):
            return None
        prompted = job.prompt is not None
        found = session.guards if session else self.budget(job.runner, table, prompted)
        budget = found or _NO_GUARDS
        if session and prompted and job.runner != session.runner:
            self._check_cost(job.runner, "daily_usd", budget.daily_usd, table)
        inherited_usd = (budget.max_usd or keys.get("max_usd")) if prompted else None
        max_usd = table.values.get("max_usd", inherited_usd)
        if session and (job.runner != session.runner or max_usd != budget.max_usd):
            self._check_cost(job.runner, "max_usd", max_usd, table)
        precheck, verify = (keys.get(key) and Command(keys[key]) for key in ("precheck", "verify"))
        failures = keys.get("pause_after_failures")
        guards = Guards(precheck, verify, failures, budget.daily_runs, budget.daily_usd)
        return _unless_empty(replace(guards, max_usd=max_usd, input=self._input(table)))

    def _input(self, table: Table) -> Command | Literal["upstream"] | None:
        command = table.values.get("input")
        if "input_from" not in table.values:
            return Command(command) if command else None
        if command:
            fault = Invalid("cannot stand beside input", "keep one of them")
            table.fault(self._report, "input_from", fault)
        elif not table.sets("after"):
            fault = Invalid("applies only to a step", 'add after = "NAME", or remove it')
            table.fault(self._report, "input_from", fault)
        return "upstream"

    def _with_enforces(self, job: Job, *tables: Table) -> Job:
        if not isinstance(job.runner, Agent):
            for table in (*tables, self._defaults):
                if "enforces" in table.values:
                    return replace(job, enforces=table.values["enforces"])
        return job

    def _default_caveats(self, job: Job, prompted: bool) -> dict[str, Any]:
        kept = ("until", *job.enforces)
        return {key: value for key, value in self._caveats.items() if prompted or key in kept}

    def _check_narrower(self, asked: Narrowing, granted: Job, table: Table, name: str) -> None:
        # A default mode is lowered without complaint: it was not written for this session.
        if "mode" in table.values and asked.mode != granted.mode:
            fault = Invalid(
                f'asks for {asked.mode}, but session "{name}" allows only {granted.mode}',
                f'lower it, or set mode = "{asked.mode}" in [sessions.{name}]',
            )
            table.fault(self._report, "mode", fault)
        for cut in cuts(Narrowing(scope=asked.scope), granted) if asked.scope else ():
            message = f'asks for more than session "{name}" allows. {cut}'
            fault = Invalid(message, f"narrow it, or widen the scope of [sessions.{name}]")
            table.fault(self._report, _scope_key(table), fault)

    def _check_scope(self, job: Job, table: Table, lenient: bool = False) -> None:
        # The entries of a session that has no runner are each checked with their own.
        if job.scope is None or isinstance(job.runner, NoRunner):
            return
        if "enforces" not in (*table.bad, *self._defaults.bad) and (fault := _scope_fault(job)):
            table.fault(self._report, _scope_key(table), fault)
        if not (table.bad or lenient) and (fault := _idle_fault(job, caveats_of(table.values))):
            table.fault(self._report, _scope_key(table), fault)

    def _check_cost(self, runner: Runner | None, key: str, usd: float | None, table: Table) -> None:
        reports = isinstance(runner, Agent) and runner.cli in _REPORTS_COST
        if usd is not None and not reports and not table.bad:
            fault = Invalid(
                f"needs a runner that reports its cost: {' or '.join(_REPORTS_COST)}",
                f'use daily_runs; {key} = "none" lifts a default',
            )
            table.fault(self._report, key, fault)


def _scope_fault(job: Job) -> Invalid | None:
    keys = unenforceable(job)
    if not isinstance(job.runner, Agent):
        quoted = ", ".join(f'"{key}"' for key in (*job.enforces, *keys))
        fix = f"if the runner itself honours that, say so with enforces = [{quoted}]"
        return Invalid(f"nothing would enforce {', '.join(keys)}", fix) if keys else None
    cli = job.runner.cli
    if keys:
        fix = f"a scope for {cli} may hold only {', '.join((*ENFORCED[cli], 'until'))}"
        return Invalid(f"{cli} cannot enforce {', '.join(keys)}", fix)
    if job.scope and any("(" in tool for tool in job.scope.tools or ()):
        fix = 'name the tool alone; claude takes a rule such as "Bash(npm *)" in approve'
        return Invalid(f"{cli} cannot limit a tool's arguments here", fix)
    return None


def _idle_fault(job: Job, named: Mapping[str, Any]) -> Invalid | None:
    """Only the table's own caveats count: a session's or a default was not named for this mode."""
    if "tools" in named and (idle := withheld_tools(job)):
        return Invalid(
            f"names {', '.join(idle)}, which mode {job.mode} does not allow",
            "a scope only narrows: raise the mode, or leave that out",
        )
    is_claude = isinstance(job.runner, Agent) and job.runner.cli == "claude"
    if named.get("hosts") and is_claude and job.mode == "read-only":
        return Invalid(
            "names hosts, but mode read-only has no tool that fetches",
            'a scope only narrows: set mode = "ask" and approve = ["WebFetch"], or leave them out',
        )
    return None


def _scope_key(table: Table) -> str:
    return "allowlist" if "allowlist" in table.values and "scope" not in table.values else "scope"


def _unless_empty(guards: Guards) -> Guards | None:
    return None if guards == _NO_GUARDS else shared(guards)
