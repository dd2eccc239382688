"""A program that puts and deletes stored entries all through a simulation, and what it is owed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

import trio

from rig import entry
from schedsup.service.entries import EntryBatch
from schedsup.state.definitions import from_rows
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.timing import format_instant
from simulated_runners import label_of, stored_runner_keys

# These are only ever replaced with the same timing. The first never leaves the memory.
STEADY = {"stored-7s": "every 7s", "stored-45s": "every 45s", "stored-minute": "* * * * *"}
EDITED = tuple(f"stored-{number}" for number in range(12))
CRONS = ("every 2s", "every 33s", "* * * * *")
AHEAD_S = (1, 2, 3, 5, 10, 29, 31, 45, 90)  # on both sides of the horizon


@cache
def _runner(label, version):
    return entry("any", "manual", **stored_runner_keys(label, version)).job.runner


@dataclass
class Edit:
    label: str | None  # each put has its own; None is a delete
    instant_ms: int | None  # of a one-shot
    made_ms: float
    acknowledged: bool = False


class Client:
    def __init__(self, rig, chance, retired):
        self.is_done = False
        self.tally = Counter()
        self._rig = rig
        self._chance = chance
        self._retired = retired
        self._edits = defaultdict(list)  # by name

    async def put_steady(self):
        """Yields each one's schedule and first cursor."""
        for name in STEADY:
            await self._edit(name)
        for stored in from_rows(self._rig.store.definitions(STEADY)).values():
            schedule = self._rig.catalog.compile(stored)
            yield schedule, first_cursor(schedule, 0)

    async def run(self):
        rig, chance = self._rig, self._chance
        while not self.is_done:
            name = chance.choice([*STEADY, *EDITED])
            instant_ms = self._edits[name][-1].instant_ms if name in self._edits else None
            wait_s = chance.random() * 3
            if instant_ms and 0 < instant_ms - rig.wall() < 4000:  # to race with its start
                wait_s = (instant_ms - rig.wall()) / 1000 + chance.choice([-0.3, -0.001, 0.001])
            await trio.sleep(max(0, wait_s))
            if rig.ready.is_set() and not self.is_done:
                await self._edit(name)

    def _draw(self, name):
        """A `when`, or None for a delete; and a one-shot's instant, which no other has had."""
        chance, kind = self._chance, self._chance.choice(["at", "at", "at", "cron", "delete"])
        if name in STEADY or kind != "at":
            return STEADY.get(name) or (chance.choice(CRONS) if kind == "cron" else None), None
        instant_ms = (int(self._rig.wall()) // 1000 + chance.choice(AHEAD_S)) * 1000
        while any(edit.instant_ms == instant_ms for edit in self._edits[name]):
            instant_ms += 1000
        return f"at {format_instant(instant_ms)}", instant_ms

    async def _edit(self, name):
        rig, chance, earlier = self._rig, self._chance, list(self._edits[name])
        when, instant_ms = self._draw(name)
        edit = Edit(when and f"{name}-v{len(earlier)}", instant_ms, rig.wall())
        self._edits[name].append(edit)
        rig.workers.takes_s[name] = chance.choice([0, 0, 1.5, 9])
        keys = {"name": name, "when": when, **stored_runner_keys(edit.label, len(earlier))}
        keys["catch_up"] = chance.choice(["skip", "once", 3])
        try:
            await rig.service.store_entries(EntryBatch([keys]) if when else EntryBatch([], [name]))
            edit.acknowledged = True
        except Unavailable:  # it may or may not have been written
            return
        finally:
            edit.made_ms = min(edit.made_ms, rig.wall())
            self.tally["stored edits" if edit.acknowledged else "stored edits in doubt"] += 1
        for version, old in enumerate(earlier):
            if old.label:
                self._retired.append((_runner(old.label, version), len(rig.workers.attempts)))

    def audit(self, records):
        """Once every one-shot is long past."""
        store, by_occurrence = self._rig.store, defaultdict(list)
        for record in records:
            by_occurrence[record.schedule, record.scheduled_ms].append(record)
        rows = from_rows(store.stored_entries("", None, 1000, ""))
        if store.count_stored() != len(rows):
            yield "the count of stored entries is wrong", store.count_stored()
        for name, edits in self._edits.items():
            last, label = edits[-1], label_of(rows[name].keys) if name in rows else None
            if last.acknowledged and label != (None if last.instant_ms else last.label):
                yield "a stored entry is not as its last edit left it", name
            for edit, following in zip(edits, [*edits[1:], None], strict=True):
                if not (edit.acknowledged and edit.instant_ms):
                    continue
                own = by_occurrence[name, edit.instant_ms]
                is_owed = following is None or following.made_ms >= edit.instant_ms
                if any(record.is_open for record in own) or (is_owed and not own):
                    yield "an acknowledged one-shot was lost", (name, edit, own)
