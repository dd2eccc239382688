"""Runs on request. One that is asked for again, with the same key, is not started again."""

from weakref import WeakValueDictionary

import trio
from msgspec import msgpack

from schedsup.state.reading import Reading
from schedsup.state.resource_editor import KEY_LIFE_MS, key_conflict
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.jobs import Narrowing
from schedsup_actors.model.messages import Trigger
from schedsup_actors.model.records import RECEIPT, Item, Record
from schedsup_actors.store import Reader


class ManualRuns:
    def __init__(self, tree: Tree, reading: Reading, wall: WallClock) -> None:
        self._tree = tree
        self._reading = reading
        self._wall = wall
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    async def start(self, name: str, narrowed: Narrowing | None, key: str | None) -> Record:
        if key is None:
            return await self._ask(Trigger(name, narrowed))
        now_ms = int(self._wall())
        receipt = Item(RECEIPT, f"{name} {key}", None, now_ms + KEY_LIFE_MS)
        async with self._locks.setdefault(receipt.key, trio.Lock()):
            with trio.CancelScope(shield=True):  # a retry must find what a hang-up left
                first = await self._reading.read(lambda r: _first(r, receipt.key, now_ms))
                record = first or await self._ask(Trigger(name, narrowed, receipt))
        if record.narrowed != narrowed:
            raise key_conflict()
        return record

    async def _ask(self, trigger: Trigger) -> Record:
        record: Record = await self._tree.ask(trigger)
        return record


def _first(reader: Reader, key: str, now_ms: int) -> Record | None:
    """As it stands now, if the history still has it."""
    for item in reader.items(RECEIPT, now_ms, key):
        record = msgpack.decode(item.body or b"", type=Record)
        return next(iter(reader.records([record.id])), record)
    return None
