"""The schedules in force, and how edits reach their cursors and whatever waits."""

from collections import deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from schedsup_actors.model.definitions import Disable, Origin, Schedule
from schedsup_actors.model.jobs import Job
from schedsup_actors.model.messages import Replan
from schedsup_actors.model.records import Cursor, Record
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy import disables, edits
from schedsup_actors.policy.dispatcher import Dispatcher
from schedsup_actors.policy.graph import Graph, missing_upstream
from schedsup_actors.policy.limits import Limiter
from schedsup_actors.policy.queues import in_waiting_order
from schedsup_actors.policy.turn import TurnBuilder, Undefined, Verdict
from schedsup_actors.timing import Reboot


class ScheduleTable:
    def __init__(
        self,
        turn: TurnBuilder,
        dispatcher: Dispatcher,
        limiter: Limiter,
        schedules: dict[str, Schedule],
        run_mode: RunMode,
    ) -> None:
        self.generations: dict[str, int] = {}
        self.generation = 0  # the latest of any schedule
        self.draining: set[str] = set()  # they are defined only until their runs have ended
        self.any_alerts_or_guards = False  # in any schedule, ever
        self.newly_held_back: list[Schedule] = []  # by a floor ahead of the clock
        self.stored: dict[str, float] = {}  # the stored entries in memory, and since when
        self.may_be_idle: dict[str, None] = {}  # those of them that have changed, in order
        self.graph = Graph()
        self.on_defined: Callable[[Schedule], None]
        self._awaiting_root: dict[str, None] = {}  # steps whose records are held for that
        self._held_back: set[str] = set()
        self._highest_ms = 0  # that the clock has shown since the floors were last looked at
        self._self_schedules: set[str] = set()
        self._schedules = schedules
        self._awaiting_definition: dict[str, list[Record]] = {}  # queued, by schedule
        self._removed: deque[tuple[int, str]] = deque()  # when, and which
        self._turn = turn
        self._dispatcher = dispatcher
        self._limiter = limiter
        self._run_mode = run_mode

    def replan(self, name: str, needed_ms: int = 0) -> None:
        """Have the schedule planned again. Its earlier plan is void from here on."""
        self._settle(name)
        turn, generation = self._turn, self.generation + 1
        self.generation = self.generations[name] = generation
        schedule = None if name in self.draining else self._schedules.get(name)
        turn.replan(Replan(name, generation, schedule, turn.cursors[name]), needed_ms)

    def _settle(self, name: str) -> None:
        if (schedule := self._schedules.get(name)) is not None:
            self._dispatcher.settle(schedule)

    def jobs_at_once(self, names: Iterable[str]) -> list[Job]:
        """Of these schedules: one for each lane, as its runs exclude one another."""
        found = filter(None, map(self._schedules.get, names))
        return list({schedule.lane: schedule.job for schedule in found}.values())

    def hold(self, record: Record) -> None:
        """Take a record that waits from an earlier start."""
        self._awaiting_definition.setdefault(record.schedule, []).append(record)
        cursor = self._turn.cursors.get(record.schedule)
        # A stored entry is about to be loaded, whereas one in code may never be declared again.
        if record.retry is not None and cursor is not None and cursor.origin == "stored":
            self._dispatcher.retries.hold_lane(record.id, record.retry)

    def requeue(self, record: Record) -> None:
        """Take a run that now waits for its next attempt, or a step's new occurrence."""
        if record.schedule in self.draining or record.schedule not in self._schedules:
            self.hold(record)
        else:
            self._enqueue(record)

    def _enqueue(self, record: Record) -> None:
        schedule = self._schedules[record.schedule]
        if missing_upstream(schedule, self._schedules):
            self._awaiting_root[schedule.name] = None
            self.hold(record)
        else:
            self._dispatcher.enqueue(schedule, record)

    def _take_rooted(self) -> list[Record]:
        """What steps have held while their root was undefined, if it no longer is."""
        waiting: list[Record] = []
        for name in [*self._awaiting_root]:
            step = None if name in self.draining else self._schedules.get(name)
            if step is None or not missing_upstream(step, self._schedules):
                del self._awaiting_root[name]
                waiting += self._take_waiting(name) if step else []
        return waiting

    def define(
        self, schedules: Iterable[Schedule], *, boot: bool, seen_ms: int | None = None
    ) -> None:
        """`seen_ms` is given at a start: since then nothing has run, and edits have gone unseen."""
        waiting: list[Record] = []
        defined = set()
        for schedule in schedules:
            waiting += self._define(schedule, boot, seen_ms)
            defined.add(schedule.name)
        for schedule in self._created_by(defined):
            waiting += self._define(schedule, False, seen_ms)
        for record in in_waiting_order(waiting + self._take_rooted()):
            self._enqueue(record)

    def _created_by(self, names: set[str]) -> list[Schedule]:
        found = (self._schedules[name] for name in sorted(self._self_schedules))
        return [schedule for schedule in found if not names.isdisjoint(schedule.creators)]

    def hosts(self) -> set[str | None]:
        """Of the self-schedules."""
        return {self._schedules[name].host for name in self._self_schedules}

    def keep_loaded(self, names: Iterable[str]) -> None:
        """These stored entries count as just loaded, since a request for them is on its way."""
        self.stored.update((name, self._turn.monotonic_s) for name in names if name in self.stored)

    def _counts_from_ms(self, name: str, origin: Origin, seen_ms: int | None) -> int:
        edited_ms = None if seen_ms is None else self._run_mode.edited_ms(name, origin)
        return edits.counts_from_ms(edited_ms, seen_ms, self._turn.now_ms)

    def _define(self, schedule: Schedule, boot: bool, seen_ms: int | None) -> list[Record]:
        """Returns the records that need a place in the schedule's lane."""
        turn, name = self._turn, schedule.name
        self._settle(name)
        before, old = turn.cursors.get(name), self._schedules.get(name)
        edited_ms = schedule.edited_ms or self._counts_from_ms(name, schedule.origin, seen_ms)
        cursor = self._edited_cursor(edits.as_in_force(schedule, turn.cursors), edited_ms)
        is_moving = old is None or (old.lane, old.session) != (schedule.lane, schedule.session)
        is_moving = is_moving or name in self._awaiting_definition
        moved = self._take_waiting(name) if is_moving and name not in self.draining else []
        # A command may have any TZ, and a stretch that waits was counted in the old zone.
        if self._run_mode.timers and old is None and not any(record.count for record in moved):
            cursor = edits.in_hosts_zone(schedule, cursor, min(seen_ms or edited_ms, edited_ms))
        if boot and old is None:
            cursor = edits.on_boot(schedule, cursor, turn.now_ms)
        if cursor.after != schedule.after:
            cursor = replace(cursor, after=schedule.after)
        self.graph.set(name, schedule.after)
        known = turn.cursors.get(name)
        if cursor != known:
            turn.move_cursor(cursor)
        if old is None and known is not None and cursor.extra_ms != known.extra_ms:
            self._drop(schedule, edits.unfired_extra(known), "missed")
        self._drop(schedule, edits.lapsed_at(schedule, before, cursor, edited_ms), "missed")
        self._schedules[name] = schedule
        if schedule.origin == "stored" and not isinstance(schedule.when, Reboot):
            self.stored.setdefault(name, turn.monotonic_s)
            self.may_be_idle[name] = None
        elif self.stored:
            self.stored.pop(name, None)
        if schedule.per_schedule:
            self._limiter.set_concurrency(schedule)
        if schedule.creators:
            self._self_schedules.add(name)
        self.any_alerts_or_guards |= bool(schedule.alerts or schedule.guards)
        self._check_floor(schedule)
        self.on_defined(schedule)
        self.replan(name)
        return moved

    def _edited_cursor(self, schedule: Schedule, edited_ms: int) -> Cursor:
        turn = self._turn
        if (before := turn.cursors.get(schedule.name)) is None:
            cursor = edits.first_cursor(schedule, turn.now_ms, edited_ms)
        else:
            self._drop_if_outdated(before, schedule, edited_ms)
            cursor = edits.reconcile(turn.cursors[schedule.name], schedule, edited_ms)
        is_new_grid = before is None or before.anchor_ms != cursor.anchor_ms
        is_ticking = self._run_mode.source == "tick" and not self._run_mode.clock_held
        if is_new_grid and is_ticking and schedule.anchor_ms is None:
            return edits.on_the_minute(schedule, cursor)
        return cursor

    def watch_clock(self) -> None:
        """Look at the floors again once the clock has gone far back."""
        now_ms = self._turn.now_ms
        if now_ms < self._highest_ms - edits.FLOOR_AHEAD_MS:
            self._highest_ms = now_ms
            for schedule in self._schedules.values():
                if self._check_floor(schedule):
                    self.replan(schedule.name)
        self._highest_ms = max(self._highest_ms, now_ms)

    def _check_floor(self, schedule: Schedule) -> bool:
        turn, cursor = self._turn, self._turn.cursors[schedule.name]
        if self._run_mode.clock_held or not edits.is_held_back(schedule, cursor, turn.now_ms):
            return False
        self._held_back.add(schedule.name)
        if cursor.reported_floor_ms != cursor.floor_ms:
            turn.move_cursor(replace(cursor, reported_floor_ms=cursor.floor_ms))
            self.newly_held_back.append(schedule)
        return True

    def floor_ahead_ms(self, now_ms: int) -> int | None:
        cursors, schedules = self._turn.cursors, self._schedules
        floors = {name: cursors[name] for name in self._held_back if name in schedules}
        limit_ms = now_ms + edits.FLOOR_AHEAD_MS
        self._held_back = {name for name, c in floors.items() if c.active and c.floor_ms > limit_ms}
        return max((floors[name].floor_ms for name in self._held_back), default=None)

    def pause(self, schedule: Schedule, paused: bool, disable: Disable | None = None) -> None:
        cursor = self._turn.cursors[schedule.name]
        old = disables.standing(cursor)
        if (new := disables.combined(old, disable or Disable()) if paused else None) != old:
            self._turn.move_cursor(replace(cursor, paused=paused, disable=new, failures=0))
            self.define([schedule], boot=False)

    def remove(self, name: str, seen_ms: int | None = None) -> None:
        self._settle(name)
        if (cursor := self._turn.cursors.get(name)) is None:
            return
        self._drop_if_outdated(cursor, None, self._counts_from_ms(name, cursor.origin, seen_ms))
        cursor = self._turn.cursors[name]
        absent_ms = self._turn.now_ms
        self._turn.move_cursor(
            replace(cursor, active=False, extra_ms=None, absent_ms=absent_ms, after=None)
        )
        self.graph.set(name, None)
        self._undefine(name)
        if cursor.origin == "stored":  # there may be millions
            del self._turn.cursors[name]
        else:
            self._removed.append((absent_ms, name))

    def withdraw(self, name: str) -> None:
        """As at a start that finds no definition: it catches up if it is declared again."""
        self._settle(name)
        if name in self._schedules:
            if waiting := self._take_waiting(name):
                self._awaiting_definition[name] = waiting
            self._turn.move_cursor(replace(self._turn.cursors[name], absent_ms=self._turn.now_ms))
            self._undefine(name)
            for step in filter(None, map(self._schedules.get, self.graph.descendants(name))):
                if missing_upstream(step, self._schedules):
                    for record in in_waiting_order(self._take_waiting(step.name)):
                        self.requeue(record)

    def _undefine(self, name: str) -> None:
        if self._schedules.pop(name, None) is not None:
            self.replan(name)
            del self.generations[name]
            self._self_schedules.discard(name)
            self.stored.pop(name, None)

    def forget_removed(self, before_ms: int) -> None:
        """As the journal does, or names that come and go would fill the memory."""
        cursors = self._turn.cursors
        while self._removed and self._removed[0][0] < before_ms:
            absent_ms, name = self._removed.popleft()
            if name in cursors and cursors[name].absent_ms == absent_ms:
                del cursors[name]

    def note_absences(self, names: Iterable[str], give_up_ms: int, seen_ms: int | None) -> None:
        """Deal with the cursors that the start found no definition for.

        Those of a `complete` origin were removed. The others may yet be declared, and then catch
        up, unless they have been absent since before `give_up_ms`.
        """
        for cursor in filter(None, map(self._turn.cursors.get, sorted(names))):
            self.graph.set(cursor.name, cursor.after)
            expired = cursor.absent_ms is not None and cursor.absent_ms < give_up_ms
            if cursor.origin in self._run_mode.complete or expired:
                if (
                    cursor.active
                    or cursor.absent_ms is None
                    or cursor.name in self._awaiting_definition
                ):
                    self.remove(cursor.name, seen_ms)
            elif cursor.absent_ms is None:
                self._turn.move_cursor(replace(cursor, absent_ms=self._turn.now_ms))

    def _drop_if_outdated(self, cursor: Cursor, new: Schedule | None, edited_ms: int) -> None:
        """Give a record to each occurrence of the old definition that will now never run."""
        turn, name = self._turn, cursor.name
        if (reason := edits.drop_reason(cursor, new)) is None:
            return
        for record in self._take_waiting(name):
            turn.skip(record, reason)
        old = self._schedules.get(name)
        if old is None and cursor.origin == "stored":  # what was due has been loaded for the edit
            return
        # One that has yet to be defined may be a self-schedule, whose cursor does not show its end.
        known = old or (new if cursor.origin == "self" else None)
        if overtaken := edits.undecided(known, cursor, edited_ms):
            self._drop(old or new or Undefined(name), overtaken, reason)
            floor_ms = max(cursor.floor_ms, edited_ms)
            turn.move_cursor(replace(turn.cursors[name], floor_ms=floor_ms, extra_ms=None))

    def _take_waiting(self, name: str) -> list[Record]:
        waiting = self._awaiting_definition.pop(name, [])
        if (schedule := self._schedules.get(name)) is not None:
            waiting += self._dispatcher.queues.remove_schedule(schedule.lane, name)
        for record in waiting:
            self._dispatcher.retries.end(record.id)
        return waiting

    def take_one_waiting(self, record_id: int) -> Record | None:
        """Out of its line, or out of those that wait for a definition."""
        self._dispatcher.retries.end(record_id)
        queues = self._dispatcher.queues
        for lane, record in queues:
            if record.id == record_id:
                return queues.remove(lane, record)
        for waiting in self._awaiting_definition.values():
            for place, record in enumerate(waiting):
                if record.id == record_id:
                    return waiting.pop(place)
        return None

    def has_waiting(self, name: str) -> bool:
        queues = self._dispatcher.queues
        in_line = name in queues.lines.get(self._schedules[name].lane, ())
        in_order = name in queues.catching_up or name in queues.backfilling
        return in_line or in_order or name in self._awaiting_definition

    def take_backfills(self, name: str) -> list[Record]:
        """Out of its line, or out of those that wait for a definition."""
        held, queues = self._awaiting_definition.get(name, []), self._dispatcher.queues
        taken = [record for record in held if record.backfill]
        held[:] = [record for record in held if not record.backfill]
        if name in queues.backfilling:
            lane = self._schedules[name].lane
            taken += [queues.remove(lane, r) for r in queues.of_schedule(lane, name) if r.backfill]
        for record in taken:
            self._dispatcher.retries.end(record.id)
        return taken

    def count_waiting(self, step: str, *, backfills: bool) -> int:
        queues, held = self._dispatcher.queues, self._awaiting_definition.get(step, ())
        return (queues.backfilling if backfills else queues.catching_up)[step] + len(held)

    def lease_key_of(self, name: str) -> str | None:
        return self._schedules[name].lease_key if name in self._schedules else None

    def drain(self, name: str) -> None:
        if name in self._schedules and name not in self.draining:
            self._awaiting_definition[name] = self._take_waiting(name)
            self.draining.add(name)
            self.replan(name)

    def forget(self, name: str) -> None:
        """Forget it, and leave its cursor and what it has waiting as the journal has them."""
        self._take_waiting(name)
        self.draining.discard(name)
        self.graph.set(name, None)
        self._undefine(name)
        self._turn.cursors.pop(name, None)

    def _drop(
        self, schedule: Schedule | Undefined, dropped: edits.Dropped | None, reason: str
    ) -> None:
        if dropped is not None:
            verdict = Verdict("skipped", reason)
            self._turn.open_record(
                schedule, dropped.first_ms, self._run_mode.source, verdict, dropped.instants
            )
