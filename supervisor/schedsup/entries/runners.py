"""Builds what runs and where, from a session's or an entry's table laid over the defaults."""

import os
import pickle
import re
from base64 import b64decode
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from schedsup.entries import functions, values
from schedsup.entries.alerts import check_notify_url
from schedsup.entries.inputs import Inputs
from schedsup.entries.keys import PLACE_KEYS, RUNNER_KEYS
from schedsup.entries.problems import Invalid, Report
from schedsup.entries.spec import EntrySpec, ShellEnvironment
from schedsup.entries.tables import Table
from schedsup_actors.model.definitions import Alerts
from schedsup_actors.model.jobs import (
    NOT_ASYNC,
    NOT_ASYNC_FIX,
    Agent,
    AppPython,
    Command,
    Job,
    Place,
    Python,
    RunIn,
    Runner,
    Secret,
    SharedPython,
    Url,
)

T = TypeVar("T")

# The start of a URL whose scheme and host are written out.
_HOST = re.compile(r"\w+://(?:[^/?#@]*@)?[^/?#@$]+(?:[/?#]|$)")


def shared(value: T) -> T:
    """One object for equal values, which keeps a large config small."""
    return cast(T, _first_seen(cast(Hashable, value)))


@lru_cache(maxsize=4096, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


class Runners:
    """A fault is reported against the table that holds it, and leaves a gap in the result."""

    def __init__(self, defaults: Table, inputs: Inputs, report: Report) -> None:
        self._defaults = defaults
        self._inputs = inputs
        self._report = report
        self._default_places: dict[Path | None, Place] = {}
        self._places_under: dict[tuple[ShellEnvironment, Place], Place] = {}

    def attempt(
        self, table: Table, key: str | None, make: Callable[..., T], *args: Any
    ) -> T | None:
        try:
            return make(*args)
        except Invalid as fault:
            table.fault(self._report, key, fault)
            return None

    def holder(self, table: Table, *keys: str) -> Table:
        """The table that decides on these keys: this one if it sets any, else the defaults."""
        return table if table.sets(*keys) else self._defaults

    def place(self, table: Table) -> Place:
        if table.sets(*PLACE_KEYS):
            return self._place(table)
        if (folder := table.folder) not in self._default_places:
            self._default_places[folder] = self._place(table)
        return self._default_places[folder]

    def place_under(self, environment: ShellEnvironment, place: Place) -> Place:
        """The place, with its variables laid over the shell's."""
        if (key := (environment, place)) not in self._places_under:
            pairs = environment.pairs
            pairs = tuple(dict(pairs + place.env).items()) if place.env else pairs
            self._places_under[key] = replace(place, env=pairs)
        return self._places_under[key]

    def runner(self, table: Table, run_in: RunIn | None) -> Runner | None:
        holder = self.holder(table, *RUNNER_KEYS)
        if "command" in holder.values:
            return shared(Command(holder.values["command"]))
        if function := holder.values.get("python"):
            if isinstance(function, AppPython) and run_in != "app":
                holder.fault(self._report, "python", functions.NOT_IMPORTABLE)
            folders = filter(None, (holder.folder, self._inputs.folder))
            path = dict.fromkeys((*function.path, *map(str, folders)))
            kind = functions.RUNNER_OF[run_in or "worker"]
            return shared(kind(function.target, shared(tuple(path))))
        if "url" in holder.values:
            return self._url(table, holder)
        if cli := holder.values.get("agent"):
            keys = self._defaults.values | table.values
            approve = keys.get("approve", ()) if cli == "claude" else ()
            if cli == "codex" and keys.get("skills") is False:
                fault = Invalid("cannot be false for codex, which always loads them", "remove it")
                self.holder(table, "skills").fault(self._report, "skills", fault)
            given = {key: keys[key] for key in ("worktree", "mcp", "skills") if key in keys}
            return shared(Agent(cli, approve, **given))
        return None

    def require_async(self, table: Table, runner: Runner | None, place: Place) -> None:
        if isinstance(runner, SharedPython) and self._inputs.is_sync(runner, place):
            fault = Invalid(f"{runner.target} {NOT_ASYNC}", NOT_ASYNC_FIX)
            table.fault(self._report, "python" if table.sets("python") else None, fault)

    def keep_from_includes(self, table: Table, job: Job) -> None:
        """No sandbox can keep an agent from adding a file to the folder that it works in."""
        if not isinstance(job.runner, Agent) or job.mode in ("read-only", "yolo"):
            return
        for folder in self._inputs.include_folders:
            if Path(os.path.realpath(job.place.cwd)).is_relative_to(os.path.realpath(folder)):
                fault = Invalid(
                    f"its agent works within {folder}, where a new file would join the config",
                    "give it a cwd outside that folder, or include files by name, with no wildcard",
                )
                table.fault(self._report, None, fault)

    def with_arguments(self, runner: Python, table: EntrySpec) -> Python:
        if isinstance(runner, AppPython):  # they stay in its process, as they are
            return runner
        if table.arguments:
            return shared(replace(runner, arguments=table.arguments))
        args = self.holder(table, "args").values.get("args", ())
        kwargs = self._defaults.values.get("kwargs", {}) | table.values.get("kwargs", {})
        if not args and not kwargs:
            return runner
        pickled = self.attempt(table, "args" if args else "kwargs", _pickle, args, kwargs)
        return shared(replace(runner, arguments=pickled or b""))

    def alerts(
        self,
        keys: Mapping[str, Any],
        table: Table,
        session: Table,
        environment: ShellEnvironment | None = None,
    ) -> Alerts | None:
        """`session` is the table of a shared session, else `table` again."""
        if (
            isinstance(table, EntrySpec)
            and table.values.get("notify_answer")
            and "notify" not in (*keys, *table.bad, *session.bad, *self._defaults.bad)
        ):
            fault = Invalid("has nowhere to send an answer", 'add notify = "https://..."')
            table.fault(self._report, "notify_answer", fault)
        deadlines = keys.get("expect_within"), keys.get("warn_after")
        if not (keys.get("notify") or keys.get("ping") or any(deadlines)):
            return None
        own = self.variables(table if environment else session)
        known = ChainMap(own, _variables_of(environment)) if environment else own

        def url(key: str, template: Secret, check: Callable[[str], None], which: str) -> Secret:
            text = ""
            holder = table if table.sets(key) else self.holder(session, key)
            try:
                check(text := self._inputs.expand(template, known, holder.folder).strip())
            except Invalid as fault:
                holder.fault(self._report, key, Invalid(which + fault.message, fault.fix))
            return Secret(text)

        templates = keys.get("notify", ())
        notify = dict.fromkeys(
            url("notify", template, check_notify_url, f"URL {number} " * (len(templates) > 1))
            for number, template in enumerate(templates, 1)
        )
        ping = keys.get("ping") and url("ping", keys["ping"], values.check_http_url, "")
        alerts = Alerts(tuple(notify), keys["notify_on"], keys["notify_output"], ping, *deadlines)
        return shared(replace(alerts, answer=keys["notify_answer"]))

    def _place(self, table: Table) -> Place:
        holder = self._defaults if self._defaults.sets("cwd") and not table.sets("cwd") else table
        cwd = self._inputs.resolve(holder.values.get("cwd", "."), holder.folder)
        variables = self.variables(table)
        named = self._expand(table, "env", variables)
        env, from_file = variables | named, tuple(sorted(variables.keys() - named.keys()))
        user = self.holder(table, "user").values.get("user")
        return shared(Place(str(cwd), tuple(sorted(env.items())), user, from_file))

    def variables(self, table: Table) -> dict[str, str]:
        holder = self.holder(table, "env_file")
        if name := holder.values.get("env_file"):
            return (
                self.attempt(holder, "env_file", self._inputs.env_file, name, holder.folder) or {}
            )
        return {}

    def _expand(self, table: Table, key: str, variables: Mapping[str, str]) -> dict[str, str]:
        """The pairs under `key`: those of the defaults, overridden name by name."""
        fold = str.lower if key == "headers" else str
        templates = {
            fold(name): (name, layer, template)
            for layer in (self._defaults, table)
            for name, template in layer.values.get(key, {}).items()
        }
        expand = partial(self._inputs.expand, secret=key != "env")
        return {
            name: self.attempt(layer, key, expand, template, variables, layer.folder) or ""
            for name, layer, template in templates.values()
        }

    def _expand_text(self, holder: Table, key: str, variables: Mapping[str, str]) -> str | None:
        template = holder.values[key]
        return self.attempt(holder, key, self._inputs.expand, template, variables, holder.folder)

    def _url(self, table: Table, holder: Table) -> Url:
        variables = self.variables(table)
        url = self._expand_text(holder, "url", variables)
        if url is not None:
            self.attempt(holder, "url", values.check_http_url, url)
        headers = {k: v.strip() for k, v in self._expand(table, "headers", variables).items()}
        self.attempt(self.holder(table, "headers"), "headers", _check_headers, headers)
        pairs = tuple((name, Secret(value)) for name, value in sorted(headers.items()))
        key, host = self._signing_key(table, variables), _HOST.match(holder.values["url"].text)
        return shared(Url(Secret(url or ""), shared(pairs), key, host is None))

    def _signing_key(self, table: Table, variables: Mapping[str, str]) -> Secret | None:
        holder = self.holder(table, "signing_secret")
        if holder.values.get("signing_secret") is None:
            return None
        text = self._expand_text(holder, "signing_secret", variables)
        return None if text is None else self.attempt(holder, "signing_secret", _read_key, text)


@lru_cache(maxsize=1)
def _variables_of(environment: ShellEnvironment) -> dict[str, str]:
    return dict(environment.pairs)


def _pickle(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    try:
        return pickle.dumps((args, kwargs), protocol=5)
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise Invalid(
            f"cannot be pickled for the worker process ({type(error).__name__})",
            "pass plain data, and open files and connections inside the function",
        ) from None


def _read_key(text: str) -> Secret:
    """A Standard Webhooks secret: `whsec_`, which may be left out, and the key in base64."""
    encoded = text.strip().removeprefix("whsec_").rstrip("=")
    encoded += "=" * (-len(encoded) % 4)
    try:
        size = len(b64decode(encoded, validate=True))
    except ValueError:
        size = 0
    if not 24 <= size <= 64:
        raise Invalid(
            "must be whsec_ and then 24 to 64 bytes in base64",
            "make one with: echo whsec_$(openssl rand -base64 32)",
        )
    return Secret(encoded)


def _check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Invalid(f"{name} holds a line break, or a character that is not printable ASCII")
