"""The promises that a simulation checks as it goes: when runs start, and how many are in doubt."""

import math
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from schedsup_actors import clock
from schedsup_actors.model.wire import MAX_LEAD_MS
from schedsup_actors.policy import due_queue
from simulated_runners import KINDS


@contextmanager
def staging_small_bursts():
    """Two runs make a burst, and the clock gives notice of one although it has just sent many."""
    with (
        patch.object(due_queue, "MIN_STAGED", 2),
        patch.multiple(clock, MIN_STAGED=2, MIN_BURST=math.inf),
    ):
        yield


class Starts:
    def __init__(self, rig, retired, max_running):
        self.tally = Counter()
        self._rig = rig
        self._retired = retired
        self._max_running = max_running
        self._audited = 0  # attempts
        self._tickets = set()
        self._prepared = rig.workers.prepared
        self._steps = []  # of the clock: (the first attempt after it, the wall's second before it)
        self._in_doubt = defaultdict(set)  # by the engine that was lost
        self._claim, rig.store.claim = rig.store.claim, self._note_claim

    def _note_claim(self, fence):
        snapshot = self._claim(fence)
        self.tally.update(f"staged runs found {run.state}" for run in snapshot.staged)
        return snapshot

    def note_commit(self, batch):
        for record in batch.records:
            if record.error_code == "supervisor_lost":
                self._in_doubt[record.engine].add(record.id)

    def note_clock(self):
        """Before it steps."""
        self._steps.append((len(self._rig.workers.attempts), self._rig.wall.seconds()))

    def audit(self):
        """Of what has happened since the last call."""
        workers = self._rig.workers
        yield from workers.broken_promises
        for engine, runs in self._in_doubt.items():
            if len(runs) > self._max_running:
                yield "more than max_running are in doubt", (engine, runs)
        retired = dict(sorted(self._retired, key=lambda pair: -pair[1]))
        attempts, first = workers.attempts[self._audited :], self._audited
        self._audited += len(attempts)
        for place, attempt in enumerate(attempts, first):
            launch = attempt.launch
            is_new = launch.ticket not in self._tickets
            self._tickets.add(launch.ticket)
            if is_new and place >= retired.get(launch.job.runner, math.inf):
                yield "an old or disabled definition fired", launch
            if attempt.start_s < attempt.due_s and not self._had_come(place, attempt.due_s):
                yield "started before its instant", attempt
            kind = KINDS[type(launch.job.runner)]
            if kind == "app" and attempt.was_staged:
                yield "a run in the app was staged", launch
            self.tally[f"{kind} runs"] += 1
            self.tally["staged runs"] += attempt.was_staged
            self.tally["prepared runs"] += is_new and launch.ticket in self._prepared

    def _had_come(self, place, due_s):
        """A clock that is set back after a run's commit counts as set back after its start."""
        shown = (wall_s for first, wall_s in self._steps if first <= place)
        return any(due_s <= wall_s + MAX_LEAD_MS / 1000 for wall_s in shown)
