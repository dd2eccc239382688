"""The pool of launchers, or of callers. It sends a run to the worker that has prepared it."""

from collections import defaultdict
from weakref import WeakKeyDictionary

from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.runners import PoolSpec
from schedsup_actors.model.wire import Launch, Prepare, Report
from schedsup_actors.pools.shared_pool import PlainPool, SharedWorker
from schedsup_actors.pools.worker_process import PoolContext

# To send a token blocks once a worker's socket is full: at 8 KiB on macOS, and at about 270 writes.
MAX_UNSTARTED = 2048
MAX_UNANSWERED = 128  # batches


class PreparingPool(PlainPool):
    """A launch that has an instant skips the window, so that no start waits for the supervisor."""

    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None:
        super().__init__(spec, context, limits)
        self._max_running = limits.max_running
        self._timed: list[Launch] = []  # since the last dispatch
        self._unanswered = WeakKeyDictionary[SharedWorker, int]()

    def prepare(self, launches: list[Launch]) -> None:
        for worker, share in self._shares(launches).items():
            connections = min(self._max_running // len(self._available()), self._capacity)
            worker.process.send([Prepare(share, connections)])

    def launch(self, launches: list[Launch]) -> None:
        super().launch(launches)
        self._timed += (launch for launch in launches if launch.not_before_ms)

    def dispatch(self) -> None:
        timed, self._timed = [x for x in self._timed if x.id in self._backlog], []
        for worker, share in self._shares(timed).items():
            room = min(self._capacity - len(worker.runs), MAX_UNSTARTED - worker.unstarted)
            if room > 0 and (batches := self._unanswered.get(worker, 0)) < MAX_UNANSWERED:
                self._unanswered[worker] = batches + 1
                worker.give([self._backlog.pop(launch.id) for launch in share[:room]])
        super().dispatch()

    async def _take(self, worker: SharedWorker, reports: list[Report]) -> None:
        self._unanswered.pop(worker, None)
        await super()._take(worker, reports)

    def _shares(self, launches: list[Launch]) -> dict[SharedWorker, list[Launch]]:
        """If the workers change after a `Prepare`, the runs only lose their head start."""
        shares = defaultdict(list)
        if workers := self._available():
            for launch in launches:
                shares[workers[hash(launch.schedule) % len(workers)]].append(launch)
        return shares
