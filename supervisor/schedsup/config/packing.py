"""`Packed`: the entries of a parsed document, kept small until they are compiled."""

import pickle
from collections.abc import Iterator


class Packed:
    """A list of plain data, of which only a batch at a time exists as objects.

    The objects take several times the room. And Python returns memory only in arenas of 1 MiB, so
    schedules that kept their names from among them would hold on to nearly all of it.
    """

    def __init__(self) -> None:
        self._pickles = bytearray()  # one block, which the allocator can return whole
        self._starts: list[int] = []
        self._length = 0

    def extend(self, batch: list[object]) -> None:
        self._starts.append(len(self._pickles))
        self._pickles += pickle.dumps(batch)
        self._length += len(batch)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[object]:
        for start in self._starts:
            yield from pickle.loads(memoryview(self._pickles)[start:])
