"""What the board's filters find, in order. It reads names and counts, and builds no row.

Schedules that are always in memory are judged one by one, and searched by their rows' words. Stored
entries may be millions: the journal's indexes count and list them, by the start of their names.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from schedsup.entries import values
from schedsup.service import queries
from schedsup.service.attention import explain, read_evidence
from schedsup.service.outcomes import outcome_in_words
from schedsup.service.slow_results import SlowResults
from schedsup.state.catalog import is_resident
from schedsup_actors.model.definitions import Origin, Schedule
from schedsup_actors.model.records import Cursor, Mark, Record, view
from schedsup_actors.model.runners import runner_kind
from schedsup_actors.model.stored_filter import StoredFilter, StoredPart
from schedsup_actors.policy import attention, edits
from schedsup_actors.policy.attention import Cause
from schedsup_actors.store import Reader

MAX_HELD_BACK = 1000

FAILING: tuple[Cause, ...] = ("paused", "failed")
Search = Annotated[str, Meta(max_length=256)]


class BoardFilter(Struct, frozen=True):
    search: Search = ""  # words that must all be in the row; or the start of a stored entry's name
    source: Origin | None = None
    session: str | None = None
    show: Literal["all", "attention", "active", "disabled"] = "all"


class Section(NamedTuple):
    """Part of what a filter finds."""

    size: int
    names: Callable[[int, int], Sequence[str]]  # given an offset and a limit
    is_indexed: bool = False


class Survey(NamedTuple):
    """The schedules that are always in memory."""

    schedules: dict[str, Schedule]
    causes: dict[str, Cause]  # the failing first, and then by name
    disabled: set[str]


class Finder:
    """For one read of the journal."""

    def __init__(
        self, reader: Reader, schedules: Mapping[str, Schedule], kept: SlowResults, now_ms: int
    ) -> None:
        self._reader = reader
        self._kept = kept
        self._now_ms = now_ms
        self.survey = kept.get("survey", lambda: _survey(reader, schedules, now_ms))
        self.active = reader.active()

    def count(self, part: StoredPart) -> int:
        return self._stored(StoredFilter(part)).size

    def sections(self, wanted: BoardFilter, after: str | None = None) -> list[Section]:
        """What needs attention comes first. With `after`, each is by name, from there on."""
        survey, show = self.survey, wanted.show
        prefix = wanted.search.strip()
        has_stored = wanted.source in (None, "stored") and (not prefix or values.valid_name(prefix))

        def resident(names: Sequence[str]) -> list[Section]:
            return [_listed(self._passing(names, wanted), after)]

        def stored(part: StoredPart) -> list[Section]:
            of_part = StoredFilter(part, prefix, wanted.session, after)
            return [self._stored(of_part)] if has_stored else []

        if show == "active":
            names = self._in_order(self.active.keys() & survey.schedules.keys())
            others = self._active_others(wanted, prefix) if has_stored else []
            return [*resident(names), _listed(others, after)]
        if show == "disabled":
            return [*resident(self._in_order(survey.disabled)), *stored("disabled")]
        found = [*resident(list(survey.causes)), *stored("attention")]
        if show == "all":
            by_name = self._kept.get("names", lambda: sorted(survey.schedules))
            rest = [n for n in by_name if n not in survey.causes and n in survey.schedules]
            found += [*resident(rest), *stored("untroubled"), *(stored("gone") if prefix else ())]
        return found

    def _in_order(self, names: set[str]) -> list[str]:
        causes = self.survey.causes
        return [name for name in causes if name in names] + sorted(names - causes.keys())

    def _stored(self, wanted: StoredFilter) -> Section:
        reader, now_ms = self._reader, self._now_ms
        names = partial(reader.list_stored, wanted, now_ms)
        size = self._kept.get(wanted, lambda: reader.count_listed(wanted, now_ms))
        return Section(size, names, is_indexed=True)

    def _active_others(self, wanted: BoardFilter, prefix: str) -> list[str]:
        """Stored entries, and schedules that were removed during a run."""
        known = self.survey.schedules
        names = sorted(n for n in self.active if n not in known and n.startswith(prefix))
        if wanted.source is None and wanted.session is None:
            return names
        rows = (row for row in self._reader.definitions(names) if row.origin == "stored")
        return sorted(row.name for row in rows if wanted.session in (None, row.session))

    def _passing(self, names: Sequence[str], wanted: BoardFilter) -> Sequence[str]:
        schedules = self.survey.schedules
        if wanted.source is not None:
            names = [name for name in names if schedules[name].origin == wanted.source]
        if wanted.session is not None:
            names = [name for name in names if schedules[name].session_name == wanted.session]
        if names and (words := set(wanted.search.casefold().split())):
            texts = self._kept.get("texts", lambda: dict(self._texts()))
            for word in words:
                names = [name for name in names if word in texts.get(name, name)]
        return names

    def _texts(self) -> Iterator[tuple[str, str]]:
        schedules = list(self.survey.schedules.values())
        for start in range(0, len(schedules), queries.MAX_NAMED):
            some = schedules[start : start + queries.MAX_NAMED]
            cursors = self._reader.cursors([schedule.name for schedule in some])
            evidence = read_evidence(self._reader, cursors.values())
            for schedule in some:
                words = self._words(schedule, cursors.get(schedule.name), evidence)
                yield schedule.name, " ".join(filter(None, words)).casefold()

    def _words(
        self, schedule: Schedule, cursor: Cursor | None, evidence: Mapping[int, Record]
    ) -> Iterator[str | None]:
        """All that its row shows, but for times."""
        yield from (schedule.name, schedule.origin, runner_kind(schedule.job.runner).name)
        yield from (schedule.session_name, schedule.when_text, queries.in_words(schedule))
        yield schedule.timezone
        cursor = queries.current(schedule, cursor, self._now_ms)
        if disable := queries.disable_of(schedule, cursor):
            is_paused = schedule.enabled or disable.reason
            yield from ("paused" if is_paused else "disabled in its definition", disable.reason)
        if mark := self.active.get(schedule.name):
            yield "running" if mark == Mark.RUNNING else "queued waiting"
        if cursor and (found := explain(cursor, schedule, evidence, self._now_ms)):
            yield found.words
        last = evidence.get(cursor.last_id) if cursor else None
        yield outcome_in_words(view(last)) if last else "no runs yet"


def page_of(sections: Sequence[Section], offset: int, limit: int) -> list[str]:
    names: list[str] = []
    for section in sections:
        if offset < section.size and len(names) < limit:
            names += section.names(offset, limit - len(names))
        offset = max(0, offset - section.size)
    return list(dict.fromkeys(names))  # one may have moved between two reads


def _listed(names: Sequence[str], after: str | None) -> Section:
    if after is not None:
        names = sorted(name for name in names if name > after)
    return Section(len(names), lambda offset, limit: names[offset : offset + limit])


def _survey(reader: Reader, known: Mapping[str, Schedule], now_ms: int) -> Survey:
    schedules = {s.name: s for s in list(known.values()) if is_resident(s)}
    held_back = reader.ahead(now_ms + edits.FLOOR_AHEAD_MS, MAX_HELD_BACK)
    suspects = {*reader.troubled(), *(cursor.name for cursor in held_back)} & schedules.keys()
    suspects.update(name for name, s in schedules.items() if attention.depends_on_time(s))
    cursors = reader.cursors(suspects)
    latest = {
        r.id: r for r in reader.records([c.last_id for c in cursors.values() if not c.run_id])
    }
    causes: dict[str, Cause] = {}
    for name, stored in cursors.items():
        cursor = queries.current(schedules[name], stored, now_ms) or stored
        cursor = attention.with_latest(cursor, latest.get(cursor.last_id))
        if cause := attention.cause_of(cursor, schedules[name], now_ms):
            causes[name] = cause
    in_order = sorted(causes, key=lambda name: (causes[name] not in FAILING, name))
    disabled = {name for name, schedule in schedules.items() if not schedule.enabled}
    disabled.update(schedules.keys() & reader.paused())
    return Survey(schedules, {name: causes[name] for name in in_order}, disabled)
