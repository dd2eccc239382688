"""The runs that a launcher has prepared on a hint, before their launches come."""

from collections import OrderedDict
from collections.abc import Callable

from schedsup_actors.model.wire import Launch
from schedsup_actors.worker.command_run import CommandRun
from schedsup_actors.worker.link import now_ms

MAX_EXPECTED = 4096
MAX_UNCLAIMED_MS = 15_000  # from its instant: the launch may never come, or go to another launcher


class ExpectedRuns:
    def __init__(self, prepare: Callable[[Launch], CommandRun]) -> None:
        self._prepare = prepare
        self._runs: OrderedDict[int, CommandRun] = OrderedDict()  # by ID, oldest first

    def expect(self, launches: list[Launch]) -> None:
        for launch in launches[: MAX_EXPECTED - len(self._runs)]:
            self._runs[launch.id] = self._prepare(launch)

    def claim(self, launch: Launch) -> CommandRun:
        run = self._runs.pop(launch.id, None)
        return run if run is not None and run.launch == launch else self._prepare(launch)

    def forget_stale(self) -> None:
        """One that is far in the future shows that the clock has been set back."""
        earliest_ms, latest_ms = now_ms() - MAX_UNCLAIMED_MS, now_ms() + MAX_UNCLAIMED_MS
        while self._runs:
            run_id, run = next(iter(self._runs.items()))
            if earliest_ms <= run.launch.not_before_ms <= latest_ms:
                return
            del self._runs[run_id]
