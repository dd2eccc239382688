"""The runs that a worker has prepared on a hint, before their launches come."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from schedsup_actors.model.wire import Launch
from schedsup_actors.worker.link import now_ms

MAX_EXPECTED = 4096
MAX_UNCLAIMED_MS = 15_000  # from its instant: the launch may never come, or go to another worker


class _Run(Protocol):
    @property
    def launch(self) -> Launch: ...


R = TypeVar("R", bound=_Run)


class ExpectedRuns(Generic[R]):
    """`drop` undoes `prepare`, for a run that is not claimed."""

    def __init__(
        self,
        prepare: Callable[[Launch], R],
        drop: Callable[[R], object] = lambda run: None,
        capacity: int = MAX_EXPECTED,
    ) -> None:
        self._prepare = prepare
        self._drop = drop
        self._capacity = capacity
        self._runs: OrderedDict[int, R] = OrderedDict()  # by ID, oldest first

    def expect(self, launches: list[Launch]) -> None:
        for launch in launches[: self._capacity - len(self._runs)]:
            self._runs[launch.id] = self.claim(launch)

    def claim(self, launch: Launch) -> R:
        if (run := self._runs.pop(launch.id, None)) is not None:
            if run.launch == launch:
                return run
            self._drop(run)
        return self._prepare(launch)

    def clear(self) -> None:
        while self._runs:
            self._drop(self._runs.popitem()[1])

    def forget_stale(self) -> None:
        """One that is far in the future shows that the clock has been set back."""
        earliest_ms, latest_ms = now_ms() - MAX_UNCLAIMED_MS, now_ms() + MAX_UNCLAIMED_MS
        while self._runs:
            run_id, run = next(iter(self._runs.items()))
            if earliest_ms <= run.launch.not_before_ms <= latest_ms:
                return
            self._drop(self._runs.pop(run_id))
