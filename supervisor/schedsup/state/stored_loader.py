"""Keeps in memory the stored entries that are due soon, and only those. The rest are rows."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

import trio

from schedsup.config.stored import StoredEntry
from schedsup.state.catalog import HORIZON_MS, Catalog
from schedsup.state.definitions import Definitions, from_rows
from schedsup.state.reading import Reading
from schedsup.state.tree import EDIT_SLICE, Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.messages import Await, Keep, Unload
from schedsup_actors.model.records import DueUpdate
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.policy.unloading import UNLOAD_SLICE
from schedsup_actors.store import Reader

# For each session, so that one with a backlog keeps no other's entries out of memory.
MAX_LOADED = 25_000
STAYING_S = HORIZON_MS / 1000 + 5
POLL_S = 1.0
MIN_AGE_S = 2.0
HOLD_S = 15.0
HOLD_POLL_S = 0.1
# After a look that an edit asked for, the next waits this many times as long as that one took.
_REST = 10


class StoredLoader:
    def __init__(self, catalog: Catalog, tree: Tree, reading: Reading, wall: WallClock) -> None:
        self.lock = trio.StrictFIFOLock()
        self._catalog = catalog
        self._tree = tree
        self._reading = reading
        self._wall = wall
        self._loaded_s: dict[str, float] = {}  # since when each has been seen in memory
        self._earliest_ms = NEVER_MS  # the least `due_ms` loaded, since `drain` last looked

    async def run(self) -> None:
        unloaded_s = trio.current_time()
        self._catalog.entries_due.set()
        while True:
            with trio.move_on_after(POLL_S):
                await self._catalog.entries_due.wait()
            began_s = trio.current_time()
            with suppress(Unavailable):
                if began_s >= unloaded_s + POLL_S:
                    unloaded_s = began_s
                    await self.unload(MIN_AGE_S)
                began_s = trio.current_time()
                await self.load_due()
            await trio.sleep(min(POLL_S, (trio.current_time() - began_s) * _REST))

    async def load_due(self, ahead_ms: int = HORIZON_MS) -> None:
        tree, catalog = self._tree, self._catalog
        if tree.engine is None or not tree.engine.has_timers or tree.stopping.is_set():
            return
        until_ms = int(self._wall()) + ahead_ms
        now_s = trio.current_time()
        self._loaded_s = {name: self._loaded_s.get(name, now_s) for name in catalog.loaded_entries}
        staying = sum(now_s - since_s > STAYING_S for since_s in self._loaded_s.values())

        def due(reader: Reader) -> list[tuple[str, str, int]]:
            # Those that stay because they are due so often are no backlog, and leave their room.
            frequent = max(0, staying - reader.count_open()[1]) if staying else 0
            return reader.due_entries(-NEVER_MS, until_ms, MAX_LOADED + frequent)

        rows = await self._reading.read(due)
        new = sorted(
            (due_ms, name)
            for name, session, due_ms in rows
            if name not in catalog.in_state and tree.would_hold(name, session)
        )
        await self._load([name for _, name in new])

    async def _load(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), EDIT_SLICE):
            some = names[start : start + EDIT_SLICE]
            async with self.lock:
                await self._tree.load(partial(self._read_to_load, some))

    async def _read(self, names: Collection[str]) -> dict[str, StoredEntry]:
        """Another source may have taken one of these names by now."""
        found = from_rows(await self._reading.read(lambda reader: reader.definitions(names)))
        return {name: entry for name, entry in found.items() if isinstance(entry, StoredEntry)}

    async def _read_to_load(self, names: Collection[str]) -> Definitions:
        found = await self._read(names)
        self._earliest_ms = min([self._earliest_ms, *(e.due_ms or 0 for e in found.values())])
        return found

    async def unload(self, min_age_s: float = 0, ahead_ms: int = HORIZON_MS) -> None:
        """Those that are not due soon become rows again, and one-shots that are over go."""
        count = UNLOAD_SLICE
        while count == UNLOAD_SLICE and self._catalog.loaded_entries:
            async with self.lock:
                count = await self._tree.unload(Unload(int(self._wall()) + ahead_ms, min_age_s))

    async def drain(self) -> None:
        """For a tick: returns once all that is due now has been run, however much that is."""
        now_ms = int(self._wall())
        await self.load_due(0)
        await self._tree.ask(Await("idle"))
        while True:
            self._earliest_ms = NEVER_MS
            await self.unload(ahead_ms=0)  # those that are due again soon make room too
            await self.load_due(0)
            await self._tree.ask(Await("idle"))
            if self._earliest_ms > now_ms:  # whichever task has done the loading
                return

    async def hold(self, names: Collection[str]) -> None:
        """Have these in force, here or on another replica, for a request that needs them so."""
        tree = self._tree
        with trio.move_on_after(HOLD_S):
            while entries := await self._make_due(names):
                if not (missing := set(await tree.not_held([entry.name for entry in entries]))):
                    return
                names = missing
                lacking = (entry for entry in entries if entry.name in missing)
                ours = [e.name for e in lacking if tree.would_hold(e.name, e.session or "")]
                await self._load(ours)
                if not await tree.not_held(missing):
                    return
                await trio.sleep(HOLD_POLL_S)
            return
        raise Unavailable("no replica takes the entry just now")

    async def _make_due(self, names: Collection[str]) -> list[StoredEntry]:
        """So that its replica loads it, and what a request leaves waiting outlives a crash."""
        async with self.lock:
            entries = list((await self._read(names)).values())
            if dues := [DueUpdate(e.name, e.revision, 0) for e in entries if e.due_ms is not None]:
                await self._tree.ask(Keep((), tuple(dues)))
        return entries
