"""What a crontab's variables mean for the lines below them."""

from dataclasses import dataclass

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup.entries.spec import ShellEnvironment

# Each job holds its whole environment, so every change between two jobs costs a copy.
MAX_COPIED_VARIABLES = 5_000_000


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Environment(ShellEnvironment):
    """Lines with no change between them share one, which compares by identity."""

    timezone: str | None
    home: str | None


class Variables:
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
