"""How the daemon, a tick and a command with no supervisor differ: they are one runtime."""

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.definitions import Origin
from schedsup_actors.records import Source


class Stance(Struct, frozen=True):
    """The ways in which one start of the engine differs from another."""

    source: Source = "timer"
    boot: bool = True  # @reboot schedules fire
    timers: bool = True  # without them, nothing starts but on request
    clock_held: bool = False
    complete: frozenset[Origin] = frozenset({"config"})  # a schedule not given was removed

    def restarted(self) -> "Stance":
        return replace(self, boot=False)
