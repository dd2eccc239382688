"""Builds what runs and where, from a session's or an entry's table laid over the defaults."""

import pickle
from base64 import b64decode
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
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
    Place,
    Python,
    RunIn,
    Runner,
    Secret,
    SharedPython,
    Url,
)

T = TypeVar("T")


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
        self._default_place: Place | None = None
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
        self._default_place = self._default_place or self._place(table)
        return self._default_place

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
            path = dict.fromkeys((*function.path, str(self._inputs.folder)))
            kind = functions.RUNNER_OF[run_in or "worker"]
            return shared(kind(function.target, shared(tuple(path))))
        if "url" in holder.values:
            return self._url(table, holder)
        if cli := holder.values.get("agent"):
            keys = self._defaults.values | table.values
            approve = keys.get("approve", ()) if cli == "claude" else ()
            return shared(Agent(cli, approve, worktree=keys.get("worktree", False)))
        return None

    def require_async(self, table: Table, runner: Runner | None, place: Place) -> None:
        if isinstance(runner, SharedPython) and self._inputs.is_sync(runner, place):
            fault = Invalid(f"{runner.target} {NOT_ASYNC}", NOT_ASYNC_FIX)
            table.fault(self._report, "python" if table.sets("python") else None, fault)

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
        deadlines = keys.get("expect_within"), keys.get("warn_after")
        if not (keys.get("notify") or keys.get("ping") or any(deadlines)):
            return None
        own = self.variables(table if environment else session)
        known = ChainMap(own, _variables_of(environment)) if environment else own

        def url(key: str, template: Secret, check: Callable[[str], None], which: str) -> Secret:
            text = ""
            try:
                check(text := self._inputs.expand(template, known).strip())
            except Invalid as fault:
                fault = Invalid(which + fault.message, fault.fix)
                holder = table if table.sets(key) else self.holder(session, key)
                holder.fault(self._report, key, fault)
            return Secret(text)

        templates = keys.get("notify", ())
        notify = dict.fromkeys(
            url("notify", template, check_notify_url, f"URL {number} " * (len(templates) > 1))
            for number, template in enumerate(templates, 1)
        )
        ping = keys.get("ping") and url("ping", keys["ping"], values.check_http_url, "")
        return shared(
            Alerts(tuple(notify), keys["notify_on"], keys["notify_output"], ping, *deadlines)
        )

    def _place(self, table: Table) -> Place:
        cwd = self._inputs.resolve(self.holder(table, "cwd").values.get("cwd", "."))
        variables = self.variables(table)
        named = self._expand(table, "env", variables)
        env, from_file = variables | named, tuple(sorted(variables.keys() - named.keys()))
        user = self.holder(table, "user").values.get("user")
        return shared(Place(str(cwd), tuple(sorted(env.items())), user, from_file))

    def variables(self, table: Table) -> dict[str, str]:
        holder = self.holder(table, "env_file")
        if name := holder.values.get("env_file"):
            return self.attempt(holder, "env_file", self._inputs.env_file, name) or {}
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
            name: self.attempt(layer, key, expand, template, variables) or ""
            for name, layer, template in templates.values()
        }

    def _url(self, table: Table, holder: Table) -> Url:
        variables = self.variables(table)
        url = self.attempt(holder, "url", self._inputs.expand, holder.values["url"], variables)
        if url is not None:
            self.attempt(holder, "url", values.check_http_url, url)
        headers = {k: v.strip() for k, v in self._expand(table, "headers", variables).items()}
        self.attempt(self.holder(table, "headers"), "headers", _check_headers, headers)
        pairs = tuple((name, Secret(value)) for name, value in sorted(headers.items()))
        return shared(Url(Secret(url or ""), shared(pairs), self._signing_key(table, variables)))

    def _signing_key(self, table: Table, variables: Mapping[str, str]) -> Secret | None:
        holder = self.holder(table, "signing_secret")
        if (template := holder.values.get("signing_secret")) is None:
            return None
        text = self.attempt(holder, "signing_secret", self._inputs.expand, template, variables)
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
