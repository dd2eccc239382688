"""Reading a run's two pipes in the order in which they were written to.

epoll and kqueue list pipes in the order in which they became readable, so it is enough to empty
each in turn. But a pipe that has been listed keeps its place until a poll finds it empty.
"""

from schedsup_actors.worker.platform import system


class ReadOrder:
    """Keeps the pipe that was read last ahead of the other: what it still has is likely older."""

    def __init__(self, selector: system.Selector) -> None:
        self.last: int | None = None
        self._selector = selector

    def note(self, pipe: int) -> None:
        """Call it for each pipe that the selector lists. `last` must be registered, or None."""
        if self.last is not None and self.last != pipe:
            key = self._selector.unregister(self.last)
            self._selector.register(self.last, key.events, key.data)
        self.last = pipe
