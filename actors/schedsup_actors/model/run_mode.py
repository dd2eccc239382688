"""`RunMode`: whether an engine runs as the daemon, as a tick, or for one command."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import Origin
from schedsup_actors.model.records import Source


class RunMode(Struct, frozen=True):
    """The ways in which one start of the engine differs from another."""

    source: Source = "timer"
    boot: bool = True  # @reboot schedules fire
    timers: bool = True  # without them, nothing starts but on request
    clock_held: bool = False
    replaces: bool = False  # among replicas, its config may take the place of another project's
    complete: frozenset[Origin] = frozenset({"config"})  # a schedule not given was removed
    # When a definition, of this name and origin, was written or removed, if that is known.
    edited_ms: Callable[[str, Origin], int | None] = lambda name, origin: None

    def restarted(self) -> "RunMode":
        return replace(self, boot=False)
