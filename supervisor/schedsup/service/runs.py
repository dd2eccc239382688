"""Operations on runs and their records: start one, cancel one, and read what they did."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Annotated
from weakref import WeakValueDictionary

import trio
from msgspec import Meta, msgpack
from msgspec.structs import replace

from schedsup.entries.problems import ConfigError
from schedsup.entries.requests import is_same_request, read_narrowing
from schedsup.entries.self_schedules import check_enforceable
from schedsup.entries.values import valid_name
from schedsup.service.backend import at_holder
from schedsup.service.backfills import as_past, digest_of, find_instants, read_period, unrecorded
from schedsup.service.entries import EntryOperations
from schedsup.service.history_filters import read_filter
from schedsup.service.output_notices import CLEANED_UP, NONE_IS_KEPT, missing_output
from schedsup.service.streaks import read_streaks
from schedsup.service.views import (
    HistoryPage,
    HistoryRow,
    OutputChunk,
    PageSize,
    RecordView,
    RunRequest,
    TranscriptChunk,
)
from schedsup.state.idempotency import KEY_LIFE_MS, key_conflict
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.model.jobs import Narrowing
from schedsup_actors.model.messages import Cancel, Trigger
from schedsup_actors.model.records import (
    RECEIPT,
    Cursor,
    Item,
    Outcome,
    Record,
    RecordFilter,
    mark_of,
    record_id,
    view,
)
from schedsup_actors.policy.authority import narrow
from schedsup_actors.policy.backfills import instants_of
from schedsup_actors.policy.graph import missing_upstream, root_of
from schedsup_actors.store import Reader
from schedsup_actors.store.transcripts import decode_events, transcript_name
from schedsup_actors.system.threads import in_thread
from schedsup_actors.timing import format_instant

Offset = Annotated[int, Meta(ge=0, le=2**53)]

MAX_LOOK_BACK = 1000  # records, for a schedule's latest run
MAX_OPEN_ROWS = 10


class RunOperations(EntryOperations):
    def _is_defined(self, reader: Reader, name: str) -> bool:
        is_stored = valid_name(name) == name and reader.definitions([name])
        return bool(is_stored) or name in self._backend.catalog().schedules

    async def _locate_schedule(self, name: str, *_: object) -> str:
        return await self._in_force(name)

    @at_holder(_locate_schedule)
    async def trigger(
        self, name: str, request: RunRequest | None = None, key: str | None = None
    ) -> RecordView:
        """Run it now, under its overlap policy. Follow the record by its ID, with `run`.

        With `at` or `since` it is a backfill, and the answer lists its `occurrences`.
        A `key` that has been used for this schedule gives that run's record, and starts nothing.
        """
        schedule, narrowed = self._backend.catalog().get(name), None
        request = request or RunRequest()
        asked = (request.mode, request.scope, request.allowlist, request.payload)
        if any(value is not None for value in asked):
            narrowed = read_narrowing(*asked)
            check_enforceable(narrow(schedule.job, narrowed))
        if key is None or request.dry_run:
            return await self._start(schedule, request, narrowed, None)
        now_ms = self._now_ms()
        receipt = Item(RECEIPT, f"{name} {key}", None, now_ms + KEY_LIFE_MS)
        async with self._key_locks.setdefault(receipt.key, trio.Lock()):
            found = await self._read(lambda r: _by_key(r, receipt.key, now_ms))
            if found is None:
                with trio.CancelScope(shield=True):  # a retry must find what a hang-up left
                    return await self._start(schedule, request, narrowed, receipt)
        assert found is not None
        first, current = found
        digest = first.backfill.digest if first.backfill else ""
        is_same = (digest, first.only) == (digest_of(request), request.only)
        if not is_same or not is_same_request(first.narrowed, narrowed):
            raise key_conflict()
        return self._answer(first, current)

    @cached_property
    def _key_locks(self) -> WeakValueDictionary[str, trio.Lock]:
        return WeakValueDictionary()

    async def _start(
        self,
        schedule: Schedule,
        request: RunRequest,
        narrowed: Narrowing | None,
        receipt: Item | None,
    ) -> RecordView:
        name, past, now_ms = schedule.name, None, self._now_ms()
        schedules = self._backend.catalog().schedules
        if missing := missing_upstream(schedule, schedules):
            message = f"{name!r} comes after {missing!r}, which no running program declares"
            raise RequestError(message, code="pipeline_invalid")
        if (period := read_period(request)) is not None:
            root = root_of(schedule, schedules)
            instants = await self._read(
                lambda reader: find_instants(reader, name, root, period, request.failed, now_ms)
            )
            if request.dry_run or not instants:
                steps = () if request.only else self._steps_after(name)
                return replace(unrecorded(schedule, instants, now_ms), steps=steps)
            past = as_past(instants, request)
        record = await self._supervisor.tree.ask(
            Trigger(name, narrowed, receipt, past, request.only)
        )
        return self._answer(record, record)

    def _answer(self, first: Record, current: Record) -> RecordView:
        if first.backfill is None:
            return view(current)
        occurrences = tuple(map(format_instant, instants_of(first)))
        steps = () if first.only else self._steps_after(first.schedule)
        return replace(view(current), occurrences=occurrences, steps=steps)

    def _steps_after(self, name: str) -> tuple[str, ...]:
        return tuple(self._backend.catalog().graph.descendants(name))

    async def _locate_open_run(self, reference: str) -> str:
        await self._backend.refresh()
        record = await self._read(lambda r: _find_open(r, reference, self._is_defined))
        if not record.is_open:
            raise RequestError("that run has already ended", code="run_ended")
        return record.schedule

    @at_holder(_locate_open_run)
    async def cancel(self, reference: str) -> RecordView:
        """Answers once the run has been told to end. An occurrence that waits is dropped.

        A schedule's name stands for its backfills, if it has any: their run, and all that waits.
        """
        record = await self._read(lambda r: _find_open(r, reference, self._is_defined))
        name = reference if reference == record.schedule else None
        return view(await self._supervisor.tree.ask(Cancel(record.id, name)))

    async def history(
        self,
        schedule: str | None = None,
        limit: PageSize = 50,
        before: str | None = None,
        state: Outcome | None = None,
        reason: str | None = None,
        session: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> list[RecordView]:
        """Newest first. `before` is the ID of the last record of the page before.

        `schedule` is a name, or a glob with `*` and `?`. `reason` also finds an `error_code`.
        `since` and `until` bound `observed_at`: each is an instant, or a duration before now.
        """
        wanted, before_id = await self._filter(
            schedule, before, state, reason, session, since, until
        )
        return await self._read(
            lambda reader: _with_deliveries(reader, self._records(reader, wanted, limit, before_id))
        )

    async def history_rows(
        self,
        schedule: str | None = None,
        limit: PageSize = 50,
        before: str | None = None,
        state: Outcome | None = None,
        reason: str | None = None,
        session: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> HistoryPage:
        """As `history`, with each streak of skips as one row, unless `state` or `reason` is set."""
        wanted, before_id = await self._filter(
            schedule, before, state, reason, session, since, until
        )

        def query(reader: Reader) -> HistoryPage:
            read, folds = partial(self._records, reader, wanted), not (state or reason)
            streaks, has_more = read_streaks(read, limit, before_id, folds=folds)
            views = _with_deliveries(reader, [streak.newest for streak in streaks])
            rows = [
                HistoryRow(newest)
                if streak.oldest is streak.newest
                else HistoryRow(replace(newest, count=streak.occurrences), view(streak.oldest))
                for newest, streak in zip(views, streaks, strict=True)
            ]
            is_one = schedule and not wanted.is_glob
            opened = sorted(reader.open_records(schedule) if is_one else (), key=mark_of)
            older = str(streaks[-1].oldest.id) if has_more else None
            return HistoryPage([view(record) for record in opened[:MAX_OPEN_ROWS]], rows, older)

        return await self._read(query)

    async def _filter(
        self, schedule: str | None, before: str | None, state: Outcome | None, *rest: str | None
    ) -> tuple[RecordFilter, int | None]:
        await self._backend.refresh()  # a name with no records may be another replica's new one
        before_id = None if before is None else record_id(before)
        if before is not None and before_id is None:
            raise RequestError("`before` takes the ID of a record", code="invalid_query")
        reason, session, since, until = rest
        wanted = read_filter(schedule, state, reason, session, since, until, self._now_ms())
        return wanted, before_id

    def _records(
        self, reader: Reader, wanted: RecordFilter, limit: int, before: int | None
    ) -> list[Record]:
        name = None if wanted.is_glob else wanted.names
        if wanted == RecordFilter(name):
            records = reader.history(name, limit, before)
        else:
            records = reader.search(wanted, limit, before)
        if name and not (records or reader.cursors([name]) or self._is_defined(reader, name)):
            raise unknown_schedule(name)
        return records

    async def run(self, reference: str) -> RecordView:
        """By ticket or record ID, or a schedule's latest by its name."""
        await self._backend.refresh()

        def query(reader: Reader) -> RecordView:
            return _with_deliveries(reader, [_find_run(reader, reference, self._is_defined)])[0]

        return await self._read(query)

    async def output(self, ticket: str, offset: Offset = 0) -> OutputChunk:
        record, kept = await self._kept(ticket, offset, str)
        notice = missing_output(record, kept.offset)
        if notice == CLEANED_UP and (await self._kept(ticket, 0, transcript_name))[1].offset:
            notice = None  # an agent that printed nothing: what it had kept is its transcript
        if record.ticket and not kept.offset and not record.has_output:
            with suppress(ConfigError):  # output can be read under a broken config
                if not self._backend.catalog().config.limits.output_run_bytes:
                    notice = NONE_IS_KEPT
        return replace(kept, notice=notice)

    async def transcript(self, ticket: str, offset: Offset = 0) -> TranscriptChunk:
        """An agent's messages, tool calls and usage. Any other run has no events."""
        _, kept = await self._kept(ticket, offset, transcript_name)
        events = await in_thread(decode_events, kept.data)
        return TranscriptChunk(events, kept.offset, kept.done, kept.dropped > 0, kept.private)

    async def _kept(
        self, ticket: str, offset: int, name_of: Callable[[str], str]
    ) -> tuple[Record, OutputChunk]:
        def query(reader: Reader) -> tuple[Record, OutputChunk]:
            record = _by_ticket(reader, ticket)  # first, as a schedule may be named "7"
            record = record or _find_run(reader, ticket, self._is_defined)
            name = record.ticket and name_of(record.ticket)
            data, end = reader.output(name, offset) if name else (b"", offset)
            dropped = end - len(data) - offset
            return record, OutputChunk(data, end, not record.is_open, record.private, dropped)

        return await self._read(query)


def _by_key(reader: Reader, key: str, now_ms: int) -> tuple[Record, Record] | None:
    """As it was at first, and as it stands now if the history still has it."""
    for item in reader.items(RECEIPT, now_ms, key):
        record = msgpack.decode(item.body or b"", type=Record)
        return record, next(iter(reader.records([record.id])), record)
    return None


def _by_ticket(reader: Reader, reference: str) -> Record | None:
    """Or by ID, which an occurrence that waits has before it has a ticket."""
    number = record_id(reference)
    found = [] if number is None else reader.records([number])
    return next((r for r in found if reference in (r.ticket, str(r.id))), None)


def _find_run(reader: Reader, reference: str, is_defined: Callable[[Reader, str], bool]) -> Record:
    cursor = reader.cursors([reference]).get(reference)
    if cursor is None and (record := _by_ticket(reader, reference)):
        return record
    if record := next(_runs(reader, reference, cursor), None):
        return record
    if cursor is not None or is_defined(reader, reference):
        raise RequestError(f"{reference!r} has no run on record", code="run_not_found")
    raise RequestError(f"there is no schedule or ticket {reference!r}", code="run_not_found")


def _runs(reader: Reader, name: str, cursor: Cursor | None) -> Iterator[Record]:
    """What a schedule's name may stand for, best first. The last is a precheck that skipped."""
    yield from (record for record in reader.open_records(name) if record.state)
    yield from (r for r in reader.records([cursor.run_id] if cursor else []) if r.state)
    history = reader.history(name, MAX_LOOK_BACK)
    yield from (record for record in history if record.state)
    yield from (record for record in history if record.ticket)


def _find_open(reader: Reader, reference: str, is_defined: Callable[[Reader, str], bool]) -> Record:
    """What `cancel` means: a run, or a schedule's run, or else what that schedule has waiting."""
    if not (is_defined(reader, reference) or reader.cursors([reference])):
        return _find_run(reader, reference, is_defined)
    if records := reader.open_records(reference):
        return next((record for record in records if record.ticket), records[0])
    raise RequestError(f"nothing of {reference!r} runs or waits", code="run_ended")


def _with_deliveries(reader: Reader, records: Sequence[Record]) -> list[RecordView]:
    found = reader.deliveries([record.id for record in records])
    return [replace(view(r), deliveries=tuple(found.get(r.id, ()))) for r in records]
