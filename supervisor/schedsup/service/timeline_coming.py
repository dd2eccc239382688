"""One session's coming occurrences: reads what the forecast needs, within a bound on work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from schedsup.service import queries
from schedsup.service.session_index import SessionIndex, SessionKey
from schedsup.service.timeline_views import MAX_AHEAD_MS, Bucket, Collision, Coming, Coverage, Fate
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor, Record
from schedsup_actors.policy import disables, edits
from schedsup_actors.policy.forecast import (
    Foreseen,
    Subject,
    cannot_collide,
    forecast,
    place_in_line,
    usual_ms,
)
from schedsup_actors.policy.planning import NEVER_MS, series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import Interval, Series, format_duration

# Work is counted in steps, of which the forecast takes about one for each occurrence.
PAGE_STEPS = 9000
_SCHEDULE_STEPS = 5  # to read one
_HISTORY_STEPS = 6  # to read its latest records too
_LATEST_RECORDS = 10
_LATEST_RECORDS_AT_MOST = 100  # if those hold no run


class Window(NamedTuple):
    """A span of time, cut into equal buckets. It holds both of its ends."""

    from_ms: int
    until_ms: int
    bucket_ms: int

    def bucket_of(self, ms: int) -> int:
        """The last instant is in the last bucket, even where a new one would start."""
        return max(0, min(ms, self.until_ms - 1) - self.from_ms) // self.bucket_ms

    @property
    def edges(self) -> list[int]:
        starts = range(self.from_ms, max(self.until_ms, self.from_ms + 1), self.bucket_ms)
        return [*starts, self.until_ms + 1]


@dataclass
class Outlook:
    """What is coming in one session, in one window."""

    subjects: list[Subject]
    schedules: int  # that the session has
    counts: Counter[int]  # by bucket: all the occurrences
    foreseen: list[Foreseen]
    is_listed: bool  # `foreseen` has all that are counted
    coverage: Coverage
    steps: int

    def coming(self, chosen: Iterable[Foreseen]) -> list[Coming]:
        usual = {subject.schedule.name: subject.usual_ms for subject in self.subjects}
        return [
            Coming(
                one.schedule,
                one.fire_ms,
                usual[one.schedule],
                bool(one.behind),
                _fate(one),
                one.reason,
                one.start_ms if one.reason else None,
                one.behind,
            )
            for one in chosen
        ]

    def buckets(self, window: Window) -> list[Bucket]:
        fates = Counter(
            (window.bucket_of(o.instant_ms), _fate(o)) for o in self.foreseen if o.reason
        )
        return [
            Bucket(n, count, 0, fates[n, "skipped"] + fates[n, "rejected"], fates[n, "waits"])
            for n, count in sorted(self.counts.items())
        ]

    def collisions(self, session: str) -> list[Collision]:
        groups: dict[tuple[str, Fate, tuple[str, ...]], list[Foreseen]] = defaultdict(list)
        for one in self.foreseen:
            if one.behind:
                groups[one.schedule, _fate(one), one.behind].append(one)
        return by_severity(_collision(session, group) for group in groups.values())


def by_severity(collisions: Iterable[Collision]) -> list[Collision]:
    return sorted(collisions, key=lambda one: (one.fate == "waits", one.first_ms))


def _fate(one: Foreseen) -> Fate:
    if one.disposition == "skipped" or one.disposition == "rejected":
        return one.disposition
    return "waits" if one.reason else "on_time"


def _collision(session: str, group: list[Foreseen]) -> Collision:
    first, fate = group[0], _fate(group[0])
    wait_ms = max((one.start_ms or one.fire_ms) - one.fire_ms for one in group)
    others = ", ".join("its own last run" if n == first.schedule else n for n in first.behind)
    what = f"be {fate} behind"
    if fate == "waits":
        about = format_duration(max(1000, round(wait_ms, -3)))
        what = f"wait up to {about} for" if wait_ms else "wait for"
    words = f"{first.schedule} would {what} {others}"
    return Collision(
        first.schedule, session, first.behind, fate, len(group), first.fire_ms, wait_ms, words
    )


@dataclass(frozen=True)
class Forecaster:
    """For the sessions of one request."""

    reader: Reader
    index: SessionIndex
    window: Window
    now_ms: int
    open_records: dict[str, list[Record]]  # by session

    def outlooks(
        self, keys: Sequence[SessionKey], steps: int, most: int
    ) -> dict[SessionKey, Outlook]:
        """Each gets an equal share of the steps that are left; small ones go first, and leave more.

        Up to `most` occurrences of each are listed even if they plainly cannot collide.
        """
        found: dict[SessionKey, Outlook] = {}
        for key in sorted(keys, key=lambda k: (not k.is_private, len(self.index.residents(k)))):
            share = max(steps // (len(keys) - len(found)), 2 * _SCHEDULE_STEPS)
            found[key] = self._outlook(key, share, most)
            steps -= found[key].steps
        return found

    def _outlook(self, key: SessionKey, steps: int, most: int) -> Outlook:
        window, now_ms = self.window, self.now_ms
        open_records = self.open_records.get(key.name, [])
        is_past = window.until_ms < now_ms
        schedules, total, left_out, counts = self._schedules(key, steps // 2 // _SCHEDULE_STEPS)
        in_depth = not is_past and len(schedules) * _HISTORY_STEPS <= steps // 4 + _HISTORY_STEPS
        subjects = self._subjects(schedules, open_records, in_depth=in_depth)
        spent = len(schedules) * (_SCHEDULE_STEPS + in_depth * _HISTORY_STEPS)
        if is_past:
            return Outlook(subjects, total, Counter(), [], True, Coverage(), spent)
        timings = _Timings(subjects, now_ms)
        own, uncounted, counting = timings.by_bucket(window, steps)
        steps = max(steps - spent - counting // 4, steps // 4)
        is_plain = not left_out and cannot_collide(subjects, open_records)
        if is_plain and own.total() > min(most, steps):
            steps = min(most, steps) // 8  # the first few say what it is that is counted
        start_ms = self._start_ms(timings, own.total(), steps, is_plain=is_plain)
        limits = self.index.config.limits
        if start_ms > now_ms:
            open_records = []
        result = forecast(subjects, open_records, limits, start_ms, window.until_ms, steps)
        usual = {subject.schedule.name: subject.usual_ms or 0 for subject in subjects}
        foreseen = [
            one
            for one in result.occurrences
            if (one.start_ms or one.fire_ms) + usual[one.schedule] >= window.from_ms
        ]
        is_cut = result.until_ms < window.until_ms
        coverage = Coverage(
            until_ms=result.until_ms if is_cut and not is_plain else None,
            idle_at_ms=start_ms if start_ms > now_ms and not is_plain else None,
            left_out=left_out + uncounted,
            unmeasured=sum(s.usual_ms is None for s in timings.timed),
            steps=sum(schedule.after is not None for schedule in schedules),
        )
        spent += counting // 4 + result.steps
        is_listed = not (is_cut or counts.total())
        return Outlook(subjects, total, own + counts, foreseen, is_listed, coverage, spent)

    def _start_ms(self, timings: "_Timings", shown: int, steps: int, *, is_plain: bool) -> int:
        """Now, if the steps reach the window from there. Or else shortly before the window."""
        from_ms, lead_ms = self.window.from_ms, self.window.from_ms - self.now_ms
        longest_ms = max((subject.usual_ms or 0 for subject in timings.timed), default=0)
        if lead_ms <= 0 or is_plain:
            return max(self.now_ms, from_ms - longest_ms)
        room = max(steps * 3 // 4 - shown, steps // 4)
        if lead_ms <= MAX_AHEAD_MS and timings.count(self.now_ms, from_ms) <= room:
            return self.now_ms
        # Time for each schedule's run to get in the next one's way, as far as the steps allow.
        lead_ms = min(lead_ms, 2 * sum(subject.usual_ms or 0 for subject in timings.timed))
        while timings.count(from_ms - lead_ms, from_ms - 1) > room:
            lead_ms //= 4
        return from_ms - lead_ms

    def _schedules(
        self, key: SessionKey, most: int
    ) -> tuple[list[Schedule], int, int, Counter[int]]:
        """Up to `most`; how many it has; how many are left out; those by their next bucket."""
        reader, window, residents = self.reader, self.window, self.index.residents(key)
        if key.is_private:
            has_host = any(schedule.name == key.name for schedule in residents)
            own = [*([] if has_host else self.index.stored(reader, [key.name])), *residents]
            return own, len(own), 0, Counter()
        ranges, edges = reader.time_ranges(), window.edges
        before, *within, after = ranges.count_due(key.name, [-1, *edges, NEVER_MS + 1])
        total, due = len(residents) + before + sum(within) + after, before + sum(within)
        chosen = residents[: max(most - due, most // 2, 1)]
        room = max(0, most - len(chosen))
        # An entry that is next due before the window may recur in it. With too many, those that
        # are certainly in it matter more.
        rows = ranges.due(key.name, 0 if due <= room else edges[0], edges[-1], room)
        counts = Counter(dict(enumerate(within)) if due > room else {})
        counts -= Counter(window.bucket_of(due_ms) for _, due_ms in rows)
        counts = Counter({n: c for n, c in counts.items() if edges[n + 1] > self.now_ms})
        left_out = len(residents) - len(chosen) + max(0, due - len(rows))
        return [*chosen, *self.index.stored(reader, [n for n, _ in rows])], total, left_out, counts

    def _subjects(
        self, schedules: list[Schedule], open_records: list[Record], *, in_depth: bool
    ) -> list[Subject]:
        reader = self.reader
        cursors = reader.cursors({name for s in schedules for name in (s.name, *s.creators)})
        latest = reader.records([cursor.run_id for cursor in cursors.values() if cursor.run_id])
        runs = {record.schedule: [record] for record in latest}
        waiting = {record.schedule for record in open_records if record.state is None}
        subjects = []
        for schedule in schedules:
            name, history = schedule.name, []
            if in_depth and (name in runs or name in waiting):
                history = reader.history(name, _LATEST_RECORDS)
                if len(history) == _LATEST_RECORDS and usual_ms(history) is None:
                    history = reader.history(name, _LATEST_RECORDS_AT_MOST)
            if (held_ms := usual_ms(history)) is None:
                held_ms = usual_ms(runs.get(name, ()))
            in_force = edits.as_in_force(schedule, cursors)
            cursor = self._cursor(in_force, cursors.get(name))
            subjects.append(Subject(in_force, cursor, held_ms, place_in_line(schedule, history)))
        return subjects

    def _cursor(self, schedule: Schedule, stored: Cursor | None) -> Cursor:
        """As it would be if the definition were applied now, and after a disable that ends."""
        if (cursor := queries.current(schedule, stored, self.now_ms)) is None:
            return edits.first_cursor(schedule, self.now_ms)
        return disables.as_of(edits.reconcile(cursor, schedule, self.now_ms), schedule, NEVER_MS)


class _Timings:
    """Counts occurrences without going through them. Equal series are counted together."""

    def __init__(self, subjects: Sequence[Subject], now_ms: int) -> None:
        self.timed: list[Subject] = []  # those that have an occurrence to come
        self._series: dict[object, tuple[Series, int]] = {}  # with the instant that it is after
        self._weights: Counter[object] = Counter()
        for subject in subjects:
            schedule, cursor = subject.schedule, subject.cursor
            when, after_ms = schedule.when, max(cursor.floor_ms, now_ms - 1)
            series = series_of(schedule, cursor)
            if cursor.active and series.after(after_ms) is not None:
                phase_ms = cursor.anchor_ms % when.period_ms if type(when) is Interval else 0
                zone, until_ms = cursor.timezone, schedule.until_ms
                key = (when.text, zone, schedule.dst, cursor.period, until_ms, phase_ms, after_ms)
                self._series[key] = series, after_ms
                self._weights[key] += 1
                self.timed.append(subject)

    def count(self, after_ms: int, until_ms: int) -> int:
        return sum(
            self._weights[key] * series.count(max(after_ms, floor_ms), until_ms)
            for key, (series, floor_ms) in self._series.items()
        )

    def by_bucket(self, window: Window, steps: int) -> tuple[Counter[int], int, int]:
        """The counts; how many schedules the steps did not reach; and the steps taken."""
        counts: Counter[int] = Counter()
        edges, taken, uncounted = window.edges, 0, 0
        for key, weight in self._weights.most_common():
            series, after_ms = self._series[key]
            if taken > 2 * steps:
                uncounted += weight
                continue
            at_ms = series.after(max(after_ms, window.from_ms - 1))
            while at_ms is not None and at_ms <= window.until_ms:
                last_ms = edges[(index := window.bucket_of(at_ms)) + 1] - 1
                next_ms = series.after(at_ms)
                if next_ms is not None and next_ms <= last_ms:
                    counts[index] += weight * series.count(at_ms, last_ms)
                    next_ms = series.after(last_ms)
                counts[index] += weight
                at_ms, taken = next_ms, taken + 1
        return counts, uncounted, taken
