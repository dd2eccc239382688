"""The schedules in force, and how edits reach their cursors and whatever waits."""

from collections import deque
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from schedsup_actors.definitions import Origin, Schedule
from schedsup_actors.messages import Wake
from schedsup_actors.policy import edits
from schedsup_actors.policy.lanes import Lanes
from schedsup_actors.policy.ledger import Ledger, Undefined
from schedsup_actors.policy.overlap import Verdict
from schedsup_actors.policy.stance import Stance
from schedsup_actors.records import Cursor, Record


class Roster:
    def __init__(
        self, ledger: Ledger, lanes: Lanes, schedules: dict[str, Schedule], stance: Stance
    ) -> None:
        self.generations: dict[str, int] = {}
        self.generation = 0  # the latest of any schedule
        self.leaving: set[str] = set()  # they are defined only until their runs have ended
        self.any_watched = False  # some schedule has had alerts or guards
        self._schedules = schedules
        self._unclaimed: dict[str, list[Record]] = {}  # what waits for a definition
        self._removed: deque[tuple[int, str]] = deque()  # when, and which
        self._ledger = ledger
        self._lanes = lanes
        self._stance = stance

    def wake(self, name: str, needed_ms: int = 0) -> None:
        """Have the schedule planned again. Whatever it has armed is void from here on."""
        self.generation += 1
        self.generations[name] = self.generation
        schedule = None if name in self.leaving else self._schedules.get(name)
        wake = Wake(name, self.generation, schedule, self._ledger.cursors[name])
        self._ledger.wake(wake, needed_ms)

    def hold(self, record: Record) -> None:
        """Take a queued record from an earlier start."""
        self._unclaimed.setdefault(record.schedule, []).append(record)

    def define(self, schedules: Iterable[Schedule], *, boot: bool) -> None:
        waiting = [record for schedule in schedules for record in self._define(schedule, boot)]
        for record in sorted(waiting, key=lambda record: record.id):
            self._lanes.enqueue(self._schedules[record.schedule].lane, record)

    def _define(self, schedule: Schedule, boot: bool) -> list[Record]:
        """Returns the records that need a place in the schedule's lane."""
        ledger, name = self._ledger, schedule.name
        before = ledger.cursors.get(name)
        if before is None:
            cursor = edits.first_cursor(schedule, ledger.now_ms)
        else:
            self._close_if_breached(before, schedule)
            cursor = edits.reconcile(ledger.cursors[name], schedule, ledger.now_ms)
        if self._stance.source == "tick" and not self._stance.clock_held:
            cursor = edits.on_the_minute(schedule, cursor, ledger.now_ms)
        old = self._schedules.get(name)
        if boot and old is None:
            cursor = edits.on_boot(schedule, cursor, ledger.now_ms)
        if cursor != ledger.cursors.get(name):
            ledger.move(cursor)
        if old is None and before is not None and cursor.extra_ms != before.extra_ms:
            self._drop(schedule, edits.unfired_extra(before), "missed")
        self._drop(schedule, edits.lapsed_at(schedule, before, cursor, ledger.now_ms), "missed")
        is_moving = old is None or old.lane != schedule.lane or name in self._unclaimed
        moved = self._take_waiting(name) if is_moving and name not in self.leaving else []
        self._schedules[name] = schedule
        self.any_watched |= bool(schedule.alerts or schedule.guards)
        self.wake(name)
        return moved

    def pause(self, schedule: Schedule, paused: bool) -> None:
        cursor = self._ledger.cursors[schedule.name]
        if cursor.paused != paused:
            self._ledger.move(replace(cursor, paused=paused, failures=0))
            self.define([schedule], boot=False)

    def remove(self, name: str) -> None:
        if (cursor := self._ledger.cursors.get(name)) is None:
            return
        self._close_if_breached(cursor, None)
        if name not in self._schedules:
            self._drop(Undefined(name), edits.unfired_extra(cursor), "removed")
        cursor = self._ledger.cursors[name]
        absent_ms = self._ledger.now_ms
        self._ledger.move(replace(cursor, active=False, extra_ms=None, absent_ms=absent_ms))
        self._removed.append((absent_ms, name))
        self._undefine(name)

    def _undefine(self, name: str) -> None:
        if self._schedules.pop(name, None) is not None:
            self.wake(name)
            del self.generations[name]

    def forget_removed(self, before_ms: int) -> None:
        """As the journal does, or names that come and go would fill the memory."""
        cursors = self._ledger.cursors
        while self._removed and self._removed[0][0] < before_ms:
            absent_ms, name = self._removed.popleft()
            if name in cursors and cursors[name].absent_ms == absent_ms:
                del cursors[name]

    def note_absences(
        self, names: Iterable[str], complete: Collection[Origin], give_up_ms: int
    ) -> None:
        """Deal with the cursors that the start found no definition for.

        Those of a `complete` origin were removed. The others may yet be declared, and then catch
        up, unless they have been absent since before `give_up_ms`.
        """
        for cursor in filter(None, map(self._ledger.cursors.get, sorted(names))):
            expired = cursor.absent_ms is not None and cursor.absent_ms < give_up_ms
            if cursor.origin in complete or expired:
                if cursor.active or cursor.absent_ms is None or cursor.name in self._unclaimed:
                    self.remove(cursor.name)
            elif cursor.absent_ms is None:
                self._ledger.move(replace(cursor, absent_ms=self._ledger.now_ms))

    def _close_if_breached(self, cursor: Cursor, new: Schedule | None) -> None:
        """Give a record to each occurrence of the old definition that will now never run."""
        ledger, name = self._ledger, cursor.name
        if (reason := edits.breach(cursor, new)) is None:
            return
        for record in self._take_waiting(name):
            ledger.skip(record, reason)
        old = self._schedules.get(name)
        if old is not None and (overtaken := edits.undecided(old, cursor, ledger.now_ms)):
            self._drop(old, overtaken, reason)
            floor_ms = max(cursor.floor_ms, ledger.now_ms)
            ledger.move(replace(ledger.cursors[name], floor_ms=floor_ms, extra_ms=None))

    def _take_waiting(self, name: str) -> list[Record]:
        waiting = self._unclaimed.pop(name, [])
        if (schedule := self._schedules.get(name)) is not None:
            waiting += self._lanes.queues.remove_schedule(schedule.lane, name)
        return waiting

    def take_one_waiting(self, record_id: int) -> Record | None:
        """Out of its line, or out of those that wait for a definition."""
        queues = self._lanes.queues
        for lane, record in queues:
            if record.id == record_id:
                return queues.remove(lane, record)
        for waiting in self._unclaimed.values():
            for place, record in enumerate(waiting):
                if record.id == record_id:
                    return waiting.pop(place)
        return None

    def lane_of(self, name: str) -> str | None:
        return self._schedules[name].lane if name in self._schedules else None

    def wind_down(self, name: str) -> None:
        if name in self._schedules and name not in self.leaving:
            self._unclaimed[name] = self._take_waiting(name)
            self.leaving.add(name)
            self.wake(name)

    def let_go(self, name: str) -> None:
        """Forget it, and leave its cursor and what it has waiting as the journal has them."""
        self._take_waiting(name)
        self.leaving.discard(name)
        self._undefine(name)
        self._ledger.cursors.pop(name, None)

    def _drop(
        self, schedule: Schedule | Undefined, dropped: edits.Dropped | None, reason: str
    ) -> None:
        if dropped is not None:
            verdict = Verdict("skipped", reason)
            self._ledger.add(
                schedule, dropped.first_ms, self._stance.source, verdict, dropped.instants
            )
