"""The timeline, with a lane for each session, and the forecast of collisions in all of them."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import trio

from schedsup.service.backend import Backend, Operations
from schedsup.service.session_index import SessionIndex, SessionKey
from schedsup.service.slow_results import SlowResults
from schedsup.service.timeline_coming import PAGE_STEPS, Forecaster, Outlook, Window, by_severity
from schedsup.service.timeline_past import SAMPLE, History, by_session
from schedsup.service.timeline_views import (
    MAX_AHEAD_MS,
    Coverage,
    ForecastQuery,
    ForecastView,
    Timeline,
    TimelineLane,
    TimelineQuery,
)
from schedsup.state.catalog import is_resident
from schedsup_actors.model.records import Record, view
from schedsup_actors.store import Reader

Q = TypeVar("Q")
T = TypeVar("T")

MAX_MARKS = 300  # of the past, and of what is coming, in one lane; more are put into buckets
PAGE_MARKS = 1500  # likewise, in all the lanes of a page
MAX_OPEN = 10_000
MAX_NAMES = 6
MAX_COLLISIONS = 20  # in a lane
MAX_FORECAST_SESSIONS = 200
THOROUGH = 20  # times the work


class TimelineOperations(Operations):
    @cached_property
    def _pacer(self) -> "_Pacer":
        return _Pacer(self._backend)

    async def timeline(self, query: TimelineQuery) -> Timeline:
        return await self._pacer.answer(timeline, query)

    async def forecast(self, query: ForecastQuery) -> ForecastView:
        return await self._pacer.answer(collisions, query)


class _Pacer(Operations):
    """Makes one answer at a time: each thread that computes makes timers wait for the GIL."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._lock = trio.Lock()
        self._kept = SlowResults(quick_s=0.05, max_kept_s=5, clock=time.thread_time)

    async def answer(self, make: Callable[[Reader, SessionIndex, Q, int], T], query: Q) -> T:
        async with self._lock:
            catalog, now_ms = await self._catalog(), self._now_ms()
            config, schedules = catalog.config, list(catalog.schedules.values())

            def read(reader: Reader) -> T:
                index = SessionIndex(config, filter(is_resident, schedules))
                return make(reader, index, query, now_ms)

            return await self._read(lambda reader: self._kept.get(query, lambda: read(reader)))


def timeline(reader: Reader, index: SessionIndex, query: TimelineQuery, now_ms: int) -> Timeline:
    from_ms, until_ms = query.from_ms, max(query.from_ms, query.until_ms)
    window = Window(from_ms, until_ms, max(1, -((from_ms - until_ms) // query.buckets)))
    ahead = window._replace(until_ms=min(until_ms, max(from_ms, now_ms) + MAX_AHEAD_MS))
    open_records = _open_records(reader)  # before the closed ones, or one that ends would be lost
    history = History(reader, window, index.config.limits, now_ms)
    shared, private, unlisted = index.search(reader, query.search)
    # A one-shot is deleted once it has run, and any schedule can be. Its failure is still shown.
    words, listed = query.search.lower().split(), {*shared, *private}
    others = history.failed_sessions().union(open_records) - listed
    others = {name for name in others if all(word in name.lower() for word in words)}
    declared = {name for name in others if index.config.session_with_id(name)}
    shared, private = sorted([*shared, *declared]), [*sorted(others - declared), *private]
    names = [*shared, *private][query.offset : query.offset + query.limit]
    keys = [SessionKey(n >= len(shared), name) for n, name in enumerate(names, query.offset)]
    most = min(MAX_MARKS, 2 * query.buckets, PAGE_MARKS // max(1, len(keys)))
    outlooks = Forecaster(reader, index, ahead, now_ms, open_records).outlooks(
        keys, PAGE_STEPS, most
    )

    def lane(key: SessionKey, outlook: Outlook) -> TimelineLane:
        cursors = [subject.cursor for subject in outlook.subjects]
        still_open = open_records.get(key.name, []) if from_ms <= now_ms else []
        past = history.of(key.name, cursors, still_open, most)
        is_listed = outlook.is_listed and len(outlook.foreseen) <= most
        return TimelineLane(
            session=key.name,
            shared=not key.is_private,
            schedules=outlook.schedules,
            left_out=outlook.coverage.left_out,
            past=[view(record) for record in past.records],
            coming=outlook.coming(outlook.foreseen[: most if is_listed else SAMPLE]),
            from_ms=history.whole_from_ms(cursors),
            until_ms=ahead.until_ms,
            names=[cursor.name for cursor in cursors[:MAX_NAMES]],
            past_buckets=past.buckets,
            coming_buckets=[] if is_listed else outlook.buckets(ahead),
            collisions=outlook.collisions(key.name)[:MAX_COLLISIONS],
            coverage=outlook.coverage,
        )

    lanes = [lane(key, outlooks[key]) for key in keys]
    return Timeline(now_ms, len(shared) + len(private), lanes, window.bucket_ms, unlisted)


def collisions(
    reader: Reader, index: SessionIndex, query: ForecastQuery, now_ms: int
) -> ForecastView:
    scale = THOROUGH if query.thorough else 1
    shared, private, unlisted = index.search(reader, query.search)
    most = MAX_FORECAST_SESSIONS * scale
    keys = [SessionKey(False, name) for name in shared[:most]]
    keys += [SessionKey(True, name) for name in private[: most - len(keys)]]
    window = Window(now_ms, now_ms + query.within_ms, query.within_ms)
    forecaster = Forecaster(reader, index, window, now_ms, _open_records(reader))
    outlooks = forecaster.outlooks(keys, PAGE_STEPS * scale, 0)
    return ForecastView(
        now_ms,
        window.until_ms,
        by_severity(one for key in keys for one in outlooks[key].collisions(key.name)),
        sessions=len(keys),
        unchecked=len(shared) + len(private) - len(keys) + unlisted,
        coverage={k.name: outlooks[k].coverage for k in keys if outlooks[k].coverage != Coverage()},
    )


def _open_records(reader: Reader) -> dict[str, list[Record]]:
    return by_session(reader.open_records(limit=MAX_OPEN))
