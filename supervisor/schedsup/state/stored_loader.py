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

# For each session, so that one with a backlog keeps no other's entries out of memory.
MAX_LOADED = 25_000
POLL_S = 1.0
MIN_AGE_S = 2.0
HOLD_S = 15.0
# After a look that an edit asked for, the next waits this many times as long as that one took.
_REST = 10


class StoredLoader:
    def __init__(self, catalog: Catalog, tree: Tree, reading: Reading, wall: WallClock) -> None:
        # Held for edits too, or a row could be read, replaced, and then put in force as it was.
        self.lock = trio.StrictFIFOLock()
        self._catalog = catalog
        self._tree = tree
        self._reading = reading
        self._wall = wall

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

    async def load_due(self, due_by_ms: int = NEVER_MS) -> bool:
        """Returns whether it loaded any that was due by then."""
        tree, catalog = self._tree, self._catalog
        if tree.engine is None or not tree.engine.has_timers or tree.stopping.is_set():
            return False
        until_ms = int(self._wall()) + HORIZON_MS
        rows = await self._reading.read(lambda r: r.due_entries(-NEVER_MS, until_ms, MAX_LOADED))
        new = sorted(
            (due_ms, name)
            for name, session, due_ms in rows
            if name not in catalog.in_state and tree.would_hold(name, session)
        )
        await self._load([name for _, name in new])
        return bool(new) and new[0][0] <= due_by_ms

    async def _load(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), EDIT_SLICE):
            some = names[start : start + EDIT_SLICE]
            async with self.lock:
                await self._tree.load(partial(self._read, some))

    async def _read(self, names: Collection[str]) -> Definitions:
        return from_rows(await self._reading.read(lambda reader: reader.definitions(names)))

    async def unload(self, min_age_s: float = 0) -> None:
        """Those that are not due soon become rows again, and one-shots that are over go."""
        count = UNLOAD_SLICE
        while count == UNLOAD_SLICE and self._catalog.loaded_entries:
            async with self.lock:
                count = await self._tree.unload(Unload(int(self._wall()) + HORIZON_MS, min_age_s))

    async def drain(self) -> None:
        """For a tick: returns once all that is due now has been run, however much that is."""
        now_ms = int(self._wall())
        await self.load_due()
        while True:
            await self._tree.ask(Await("idle"))
            await self.unload()
            if not await self.load_due(now_ms):
                return

    async def hold(self, names: Collection[str]) -> None:
        """Have these in force, here or on another replica, for a request that needs them so."""
        with trio.move_on_after(HOLD_S):
            while missing := await self._tree.not_held(names):
                found = (await self._read(missing)).values()
                entries = [entry for entry in found if isinstance(entry, StoredEntry)]
                if not entries:
                    return
                # First, so that whatever the request leaves waiting is found after a crash.
                dues = (DueUpdate(e.name, e.revision, 0) for e in entries if e.due_ms is not None)
                await self._tree.ask(Keep((), tuple(dues)))
                ours = [e.name for e in entries if self._tree.would_hold(e.name, e.session or "")]
                await self._load(ours)
                if len(ours) < len(entries) or await self._tree.not_held(ours):
                    await trio.sleep(0.1)
            return
        raise Unavailable("no replica takes the entry just now")
