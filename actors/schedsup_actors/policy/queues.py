"""The records of the occurrences that wait, in one queue for each lane."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import chain

from schedsup_actors.model.records import Record
from schedsup_actors.policy.limits import CATCH_UP

_Line = OrderedDict[str | int, Record]


class LaneQueues:
    """A schedule has one place in its lane's line, and more for catch-ups, retries and passes.

    Backfills wait behind the line. A lane that has only those has an empty one.
    """

    def __init__(self) -> None:
        self.lines: dict[str, _Line] = {}
        self.catching_up: Counter[str] = Counter()  # by schedule: the occurrences in those
        self.backfilling: Counter[str] = Counter()  # likewise
        self._backfills: dict[str, _Line] = {}

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        lines = chain(self.lines.items(), self._backfills.items())
        return ((lane, record) for lane, line in lines for record in line.values())

    def push(self, lane: str, record: Record, *, front: bool = False) -> Record | None:
        """Returns the occurrence that this one coalesced with; the newer of the two is kept.

        It inherits the older one's place. Sent to the back, a frequent schedule would starve.
        """
        if (line := self.lines.get(lane)) is None:
            line = self.lines[lane] = OrderedDict()
        if _goes_last(record):
            line = self._backfills.setdefault(lane, OrderedDict())
        key = _key(record)
        if key == record.id:
            self._counts(record)[record.schedule] += record.count or 1
        other = line.get(key)
        if other is not None and other.id > record.id:
            record, other = other, record
        line[key] = record
        if front:
            line.move_to_end(key, last=False)
        return other

    def first(self, lane: str) -> Record:
        return next(iter((self.lines[lane] or self._backfills[lane]).values()))

    def _counts(self, record: Record) -> Counter[str]:
        return self.catching_up if record.backfill is None else self.backfilling

    def has_retry(self, lane: str) -> bool:
        return lane in self.lines and self.first(lane).retry is not None

    def remove(self, lane: str, record: Record) -> Record:
        key = _key(record)
        if _goes_last(record):
            del self._backfills[lane][key]
            if not self._backfills[lane]:
                del self._backfills[lane]
        else:
            del self.lines[lane][key]
        if not self.lines[lane] and lane not in self._backfills:
            del self.lines[lane]
        if key == record.id:
            counts = self._counts(record)
            counts[record.schedule] -= record.count or 1
            if not counts[record.schedule]:
                del counts[record.schedule]
        return record

    def of_schedule(self, lane: str, name: str) -> list[Record]:
        if (line := self.lines.get(lane)) is None:
            return []
        if name in self.catching_up or name in self.backfilling:
            records = chain(line.values(), self._backfills.get(lane, {}).values())
            return [record for record in records if record.schedule == name]
        return [line[name]] if name in line else []

    def remove_schedule(self, lane: str, name: str) -> list[Record]:
        return [self.remove(lane, record) for record in self.of_schedule(lane, name)]


def in_waiting_order(records: list[Record]) -> list[Record]:
    """Schedules by their oldest record, and each one's own by their instants."""
    first_ids = {r.schedule: r.id for r in sorted(records, key=lambda record: -record.id)}
    return sorted(records, key=lambda r: (first_ids[r.schedule], r.due_ms, r.id))


def _goes_last(record: Record) -> bool:
    """Between attempts, a backfill's run holds its lane as any other does."""
    return record.backfill is not None and record.retry is None


def _key(record: Record) -> str | int:
    if record.backfill is not None or record.upstream is not None:
        return record.id
    return record.id if record.reason == CATCH_UP or record.retry else record.schedule
