"""The effects of one turn of admission: what to commit, and what may follow the commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.messages import Event, PoolOrder, Replan, Replans
from schedsup_actors.model.records import (
    ID_SLOTS,
    Batch,
    Cursor,
    DefinitionRow,
    Disposition,
    DueUpdate,
    Item,
    Record,
    Snapshot,
    Source,
)
from schedsup_actors.policy import attention
from schedsup_actors.policy.planning import NEVER_MS

_ID_EPOCH_MS = 1_767_225_600_000  # 2026
_IDS_PER_MS = 1024 * ID_SLOTS
_EVENTS = {
    "queued": "trigger.queued",
    "skipped": "trigger.skipped",
    "rejected": "trigger.rejected",
}


class Verdict(Struct, frozen=True, gc=False):
    """What becomes of an occurrence, as its record will say."""

    disposition: Disposition
    reason: str | None = None


START = Verdict("admitted")
MISSED = Verdict("skipped", "missed")


class Turn(Struct, frozen=True):
    """A batch to commit, and its effects. None may be acted on before its batch is durable."""

    batch: Batch
    orders: list[PoolOrder]
    replans: Replans
    events: list[Event]


class Undefined(Struct, frozen=True):
    """Stands in for a schedule of which only the cursor is left. Its session is not known."""

    name: str
    session: None = None
    host: None = None
    guards: None = None


class TurnBuilder:
    """Collects the turn in progress, and holds the time and the cursors that it starts from."""

    def __init__(self, snapshot: Snapshot, owner: str) -> None:
        self.cursors = snapshot.cursors
        self.owner = owner
        self.now_ms = 0
        self.monotonic_s = 0.0
        self.not_before_ms = 0  # for the runs that are launched now
        slot, next_id = snapshot.slot, snapshot.next_id
        self._ids = count(next_id) if slot is None else self._shared_ids(next_id, slot)
        self._reset()

    def _shared_ids(self, least: int, slot: int) -> Iterator[int]:
        """IDs that no other engine gives, and that sort by time among theirs."""
        while True:
            least = max(least, (self.now_ms - _ID_EPOCH_MS) * _IDS_PER_MS)
            least += (slot - least) % ID_SLOTS
            yield least
            least += 1

    def _reset(self) -> None:
        self.orders: list[PoolOrder] = []
        self.events: list[Event] = []
        self.answers: dict[int, Secret] = {}  # of the agents' runs that have ended, by ID
        self.followed = 0  # how many of the events have had their consequences
        self.records: dict[int, Record] = {}
        self._cursors: dict[str, Cursor] = {}
        self._items: dict[tuple[str, str], Item] = {}
        self.definitions: dict[str, DefinitionRow] = {}
        self.dues: list[DueUpdate] = []
        self._replans: list[Replan] = []
        self._needed_ms = NEVER_MS

    def take(self) -> Turn:
        batch = Batch(
            [*self.records.values()],
            [*self._cursors.values()],
            [*self._items.values()],
            [*self.definitions.values()],
            self.dues,
        )
        turn = Turn(batch, self.orders, Replans(self._replans, self._needed_ms), self.events)
        self._reset()
        return turn

    @contextmanager
    def ahead(self, instant_ms: int) -> Iterator[None]:
        """Decide as at an instant that is about to come. The workers wait for it."""
        now_ms, self.now_ms, self.not_before_ms = self.now_ms, instant_ms, instant_ms
        yield
        self.now_ms, self.not_before_ms = now_ms, 0

    def restore_cursor(self, name: str, stored: Cursor | None) -> None:
        """Take one back into memory. It may have been written, and let go, in this very turn."""
        if cursor := self._cursors.get(name) or stored:
            self.cursors.setdefault(name, cursor)

    def move_cursor(self, cursor: Cursor) -> None:
        self.cursors[cursor.name] = self._cursors[cursor.name] = cursor

    def put_item(self, item: Item) -> None:
        self._items[item.kind, item.key] = item

    def replan(self, request: Replan, needed_ms: int) -> None:
        self._replans.append(request)
        if needed_ms < self._needed_ms:
            self._needed_ms = needed_ms

    def open_record(
        self,
        schedule: Schedule | Undefined,
        scheduled_ms: int,
        source: Source,
        verdict: Verdict,
        count: int | None = None,
        floor_ms: int | None = None,
    ) -> Record:
        """Open the record of an occurrence, and move the floor with it if one is given."""
        record = self.new_record(schedule, scheduled_ms, source, verdict, count)
        # A precheck may yet find that it is no run.
        self.append(record, floor_ms, is_run=verdict is START and schedule.guards is None)
        if verdict is not START:
            self.write(record, _EVENTS[verdict.disposition])
        return record

    def new_record(
        self,
        schedule: Schedule | Undefined,
        scheduled_ms: int,
        source: Source,
        verdict: Verdict,
        count: int | None = None,
        at_ms: int | None = None,
    ) -> Record:
        """The schedule's next one, if no other is appended before it."""
        name, started = schedule.name, verdict is START
        cursor = self.cursors[name]
        return Record(
            next(self._ids),
            cursor.last_id,
            cursor.seq + 1,
            name,
            schedule.session or schedule.host or name,
            scheduled_ms,
            self.now_ms if at_ms is None else at_ms,
            source,
            verdict.disposition,
            "running" if started else None,
            self.owner if started else None,
            verdict.reason,
            count,
        )

    def append(self, record: Record, floor_ms: int | None, *, is_run: bool = True) -> None:
        """Add a new record to its schedule's history."""
        cursor = self.cursors[record.schedule]
        self.cursors[cursor.name] = self._cursors[cursor.name] = replace(
            cursor,
            last_id=record.id,
            seq=record.seq,
            floor_ms=cursor.floor_ms if floor_ms is None else floor_ms,
            run_id=record.id if is_run else cursor.run_id,  # here, to save `end` a write
        )
        self.records[record.id] = record

    def notice(self, schedule: Schedule, instant_ms: int, reason: str) -> Record:
        """For an alert that concerns no occurrence: a record that is not in the history."""
        cursor = self.cursors[schedule.name]
        return Record(
            cursor.last_id,
            0,
            cursor.seq,
            schedule.name,
            schedule.session_name,
            instant_ms,
            self.now_ms,
            "timer",
            "skipped",
            reason=reason,
        )

    def write(self, record: Record, event: str | None = None) -> Record:
        self.records[record.id] = record
        if event is not None:
            self.events.append((event, record, None))
            if not record.is_open and (cursor := self.cursors.get(record.schedule)):
                self._note(cursor, record)
        return record

    def _note(self, cursor: Cursor, closed: Record) -> None:
        if (noted := attention.after(cursor, closed)) is not cursor:
            self.move_cursor(noted)

    def amend(self, record: Record, *, quietly: bool = False) -> Record:
        """Add to the record that has just been opened, and to its event, unless that is to go."""
        event = None if record.state else self.events.pop()[0]
        return self.write(record, None if quietly else event)

    def end(self, run: Record) -> Record:
        """Close a run's record, which is its schedule's latest."""
        if (cursor := self.cursors.get(run.schedule)) is not None:
            if cursor.run_id != run.id:
                self.move_cursor(cursor := replace(cursor, run_id=run.id))
            if run.state != "completed" or cursor.failing or cursor.missed_id:  # a burst's shortcut
                self._note(cursor, run)
        self.records[run.id] = run
        self.events.append(("run.finished", run, None))
        return run

    def skip(self, record: Record, reason: str) -> Record:
        return self.drop(record, Verdict("skipped", reason))

    def drop(self, record: Record, verdict: Verdict) -> Record:
        """Close the record of an occurrence that was waiting, or of a run between attempts."""
        if (retry := record.retry) is not None:
            run = replace(record, retry=None, waited_ms=record.waited_ms - retry.wait_ms)
            if verdict.reason == "cancelled":
                return self.end(
                    replace(run, state="failed", error_code="cancelled", exit_code=None)
                )
            return self.end(replace(run, state=retry.outcome, reason=verdict.reason))
        record = replace(record, disposition=verdict.disposition, reason=verdict.reason)
        return self.write(record, _EVENTS[verdict.disposition])
