"""The methods that every class of the library has, written once, under trio."""

import secrets
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any, Unpack

from schedsup.entries.keys import EntryKeys
from schedsup.entries.problems import ConfigError, Invalid, Problem
from schedsup.library.access import Access
from schedsup.library.storing import Unstorable, read_timing, refusal, to_stored
from schedsup.service.core import Service
from schedsup.service.costs import ScheduleCost
from schedsup.service.disables import DisableRequest, EnableRequest, Switched, switch_all
from schedsup.service.entries import BatchResult, EntryBatch
from schedsup.service.history_filters import HistoryFilters, Moment, as_arguments, as_text
from schedsup.service.views import RecordView, RunRequest, ScheduleView, StatusView, TranscriptEvent
from schedsup_actors.clock import system_clock
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import RecordFilter
from schedsup_actors.timing import When


class Operations:
    """As they are for a `Client`, which has only stored entries."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def add(
        self,
        name: str,
        when: str | Sequence[str] | When | datetime | None = None,
        *,
        stored: bool | None = None,
        **keys: Unpack[EntryKeys],
    ) -> None:
        """Create or replace an entry. A stored one is on disk when this returns.

        A one-shot is stored unless `stored` is false. A `Client` stores every entry.
        """
        if stored is False:
            fault = Invalid("cannot be false for a Client", "declare it in a BackgroundScheduler")
            raise refusal(name, "stored", fault)
        try:
            entry = to_stored(name, read_timing(name, when, int(system_clock())), keys)
        except Unstorable as fault:
            fix = f"{fault.fix}; or add it to a BackgroundScheduler, with stored=False"
            raise refusal(name, fault.key, Invalid(fault.message, fix)) from None
        await self._store(entry)

    async def _store(self, entry: dict[str, Any]) -> None:
        batch, key = EntryBatch([entry]), _new_key()

        async def store(service: Service) -> BatchResult:
            edit = service.store_entries if self._access.is_trusted else service.edit_entries
            return await edit(batch, key)

        try:
            await self._access.call("edit", store)
        except RequestError as error:
            if error.code != "invalid_schedule":
                raise
            raise ConfigError([Problem(message=str(error).removeprefix("put[0]: "))]) from None

    async def remove(self, name: str) -> None:
        """Take away an entry that `add` made. A run in progress goes on.

        One that is gone but has a history, as a one-shot that is over, is no error.
        """
        try:
            await self._remove(name)
        except RequestError as error:
            if error.code != "schedule_not_found" or not await self._has_history(name):
                raise

    async def _has_history(self, name: str) -> bool:
        return any(record.schedule == name for record in await self.history(name, 1))

    async def _remove(self, name: str) -> None:
        key = _new_key()
        await self._access.call("edit", lambda service: service.delete_entry(name, key))

    async def run_now(self, name: str, *, payload: object = None, only: bool = False) -> RecordView:
        """Start a run, under the entry's overlap policy. It does not wait for the run's end."""
        return await self._trigger(name, RunRequest(payload=payload, only=only))

    async def backfill(
        self,
        name: str,
        *,
        at: Moment | date | None = None,
        since: Moment | date | None = None,
        until: Moment | date | None = None,
        failed: bool = False,
        only: bool = False,
        dry_run: bool = False,
        payload: object = None,
    ) -> RecordView:
        """Run past occurrences, which the answer lists. It does not wait for their end."""
        if at is None and since is None:
            raise RequestError("a backfill needs since or at", code="invalid_backfill")
        request = RunRequest(
            payload=payload,
            at=_day_or_time(at),
            since=_day_or_time(since),
            until=_day_or_time(until),
            failed=failed,
            only=only,
            dry_run=dry_run,
        )
        return await self._trigger(name, request)

    async def _trigger(self, name: str, request: RunRequest) -> RecordView:
        key = _new_key()
        return await self._access.call("run", lambda service: service.trigger(name, request, key))

    async def enable(self, name: str) -> ScheduleView:
        """Lift a `disable`, or a pause after failures."""
        return await self._access.call("edit", lambda service: service.control(name, "enable"))

    async def disable(
        self, name: str, *, until: Moment | None = None, reason: str | None = None
    ) -> ScheduleView:
        """Stop it from firing until `enable`, or else until a time or the end of a duration."""
        await self.disable_matching(_one_name(name), until=until, reason=reason)
        return await self._access.call("read", lambda service: service.schedule(name))

    async def enable_matching(self, glob: str) -> int:
        """As `enable`, for every name that matches. Returns how many it changed."""
        return await self._switch_all(EnableRequest(glob))

    async def disable_matching(
        self, glob: str, *, until: Moment | None = None, reason: str | None = None
    ) -> int:
        """As `disable`, for every name that matches. Returns how many it changed."""
        text = f"{until // timedelta(milliseconds=1)}ms" if isinstance(until, timedelta) else until
        return await self._switch_all(DisableRequest(glob, until=as_text(text), reason=reason))

    async def _switch_all(self, request: EnableRequest) -> int:
        async def switch_page(page: EnableRequest) -> Switched:
            if isinstance(page, DisableRequest):
                return await self._access.call("edit", lambda service: service.disable(page))
            return await self._access.call("edit", lambda service: service.enable(page))

        return (await switch_all(switch_page, request)).changed

    async def cancel(self, run: str) -> RecordView:
        """End a run, or drop one that waits: by its ticket, its ID or its entry's name."""
        return await self._access.call("cancel", lambda service: service.cancel(run))

    async def output(self, run: str) -> str:
        """What a run has written so far: by its ticket or ID, or an entry's latest by its name."""

        async def read(service: Service) -> str:
            record, data, offset = await service.run(run), bytearray(), 0
            while (chunk := await service.output(record.ticket or str(record.id), offset)).data:
                data += chunk.data
                offset = chunk.offset
            return data.decode(errors="replace")

        return await self._access.call("read", read)

    async def transcript(self, run: str) -> list[TranscriptEvent]:
        """What an agent has said and done so far. `run` is as for `output`."""
        return (await self._access.call("read", lambda service: service.transcript(run))).events

    async def cost(self, since: Moment | None = None) -> list[ScheduleCost]:
        """Runs, tokens and dollars by schedule, the dearest first."""
        return await self._access.call("read", lambda service: service.cost(as_text(since)))

    async def status(self) -> StatusView:
        """What runs and waits, the next wake, and any problems."""
        return await self._access.call("read", lambda service: service.status())

    async def schedules(
        self, limit: int = 1000, after: str | None = None, *, prefix: str | None = None
    ) -> list[ScheduleView]:
        """A page of schedules, by name, each with its next run and its latest record."""
        return await self._access.call("read", lambda s: s.timetable(limit, after, prefix))

    async def history(
        self, name: str | None = None, limit: int = 50, **filters: Unpack[HistoryFilters]
    ) -> list[RecordView]:
        """Decisions, newest first. `name` may be a glob."""
        given = as_arguments(filters)
        return await self._access.call("read", lambda s: s.history(name, limit, **given))

    async def _disconnect(self) -> None:
        await self._access.aclose()


def _day_or_time(given: Moment | date | None) -> str | None:
    if isinstance(given, datetime) or not isinstance(given, date):
        return as_text(given)
    return given.isoformat()


def _one_name(name: str) -> str:
    if RecordFilter(name).is_glob:
        message = f"{name!r} is a glob: give it to `disable_matching`"
        raise RequestError(message, code="schedule_not_found")
    return name


def _new_key() -> str:
    """An idempotency key, so that to repeat a request whose answer was lost changes nothing."""
    return secrets.token_hex(16)
