"""The records of the occurrences that wait, in one queue for each lane."""

from collections import Counter, OrderedDict
from collections.abc import Iterator

from schedsup_actors.model.records import Record
from schedsup_actors.policy.limits import CATCH_UP


class LaneQueues:
    """A schedule has one place in its lane's line, and one more for each catch-up or retry."""

    def __init__(self) -> None:
        self.lines: dict[str, OrderedDict[str | int, Record]] = {}
        self.catching_up: Counter[str] = Counter()  # by schedule: the occurrences in those

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        return ((lane, record) for lane, line in self.lines.items() for record in line.values())

    def push(self, lane: str, record: Record, *, front: bool = False) -> Record | None:
        """Returns the occurrence that this one coalesced with; the newer of the two is kept.

        It inherits the older one's place. Sent to the back, a frequent schedule would starve.
        """
        if (line := self.lines.get(lane)) is None:
            line = self.lines[lane] = OrderedDict()
        key = _key(record)
        if key == record.id:
            self.catching_up[record.schedule] += record.count or 1
        other = line.get(key)
        if other is not None and other.id > record.id:
            record, other = other, record
        line[key] = record
        if front:
            line.move_to_end(key, last=False)
        return other

    def first(self, lane: str) -> Record:
        return next(iter(self.lines[lane].values()))

    def has_retry(self, lane: str) -> bool:
        return lane in self.lines and self.first(lane).retry is not None

    def remove(self, lane: str, record: Record) -> Record:
        line, key = self.lines[lane], _key(record)
        del line[key]
        if not line:
            del self.lines[lane]
        if key == record.id:
            self.catching_up[record.schedule] -= record.count or 1
            if not self.catching_up[record.schedule]:
                del self.catching_up[record.schedule]
        return record

    def remove_schedule(self, lane: str, name: str) -> list[Record]:
        if (line := self.lines.get(lane)) is None:
            return []
        if name in self.catching_up:
            found = [record for record in line.values() if record.schedule == name]
        else:
            found = [line[name]] if name in line else []
        return [self.remove(lane, record) for record in found]


def in_waiting_order(records: list[Record]) -> list[Record]:
    """Schedules by their oldest record, and each one's own by their instants."""
    first_ids = {r.schedule: r.id for r in sorted(records, key=lambda record: -record.id)}
    return sorted(records, key=lambda r: (first_ids[r.schedule], r.scheduled_ms, r.id))


def _key(record: Record) -> str | int:
    return record.id if record.reason == CATCH_UP or record.retry else record.schedule
