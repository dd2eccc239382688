"""Operations that disable and enable schedules of every source, by name or by glob."""

from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

import trio
from msgspec import Meta, Struct
from msgspec.structs import replace

from schedsup.config.stored import Draft, StoredEntry, to_schedule
from schedsup.contract.resource import edit_of
from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup.service import queries
from schedsup.service.backend import at_holder
from schedsup.service.board import BoardOperations
from schedsup.service.board_search import BoardFilter
from schedsup.service.entries import EntryOperations
from schedsup.service.resources import ResourceOperations
from schedsup.state.catalog import is_resident
from schedsup.state.definitions import from_rows
from schedsup_actors.model.definitions import Disable, Schedule
from schedsup_actors.model.errors import Outage, RequestError, Unavailable, one_error
from schedsup_actors.model.messages import Define
from schedsup_actors.model.records import Cursor, RecordFilter
from schedsup_actors.policy import disables
from schedsup_actors.timing import TimingError, format_instant, parse_duration, parse_instant

PAGE = 1000  # names that one request looks at
MAX_GLOB_CHARACTERS = 256
_RETRIES = 2
_AT_ONCE = 8  # schedules that share a commit
_COMPILED_AT_ONCE = 20  # nothing else runs meanwhile, timers included


class EnableRequest(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    names: str  # a name, or a glob with `*` and `?`
    after: Annotated[str, Meta(max_length=MAX_GLOB_CHARACTERS)] | None = None
    found_by: BoardFilter | None = None  # of a glob's matches, only those that the board finds


class DisableRequest(EnableRequest, frozen=True):
    until: str | None = None  # an instant, or a duration from now
    reason: str | None = None


class Switched(Struct, frozen=True, omit_defaults=True):
    matched: int
    changed: int  # the rest were so already, or have `enabled = false` in a config or in code
    until: str | None = None  # as an instant
    next: str | None = None  # more names may match: ask again, with this as `after`


async def switch_all(
    operation: Callable[..., Awaitable[Switched]], request: EnableRequest
) -> Switched:
    """Repeat `disable` or `enable` until it has looked at every name."""
    matched = changed = 0
    while True:
        page = await operation(request)
        matched, changed = matched + page.matched, changed + page.changed
        if page.next is None:
            return Switched(matched, changed, page.until)
        request = replace(request, after=page.next)
        if page.until is not None:
            request = replace(request, until=page.until)


class DisableOperations(ResourceOperations, EntryOperations, BoardOperations):
    async def disable(self, request: DisableRequest) -> Switched:
        """An `until` lifts only this disable: what was disabled for longer stays so."""
        until_ms = None if request.until is None else _read_until(request, self._now_ms())
        done = await self._switch_page(request, Disable(until_ms, _read_reason(request.reason)))
        return replace(done, until=None if until_ms is None else format_instant(until_ms))

    async def enable(self, request: EnableRequest) -> Switched:
        return await self._switch_page(request, None)

    async def _switch_page(self, request: EnableRequest, disable: Disable | None) -> Switched:
        glob, after = _read_glob(request.names), request.after
        if not glob.is_glob:
            return Switched(1, await self._switch_named(request.names, disable))
        catalog = await self._catalog()
        if request.found_by is not None:
            page = await self._found_after(request.found_by, _read_after(after), PAGE)
            others = {s.name: s for s in map(catalog.schedules.get, page) if s and is_resident(s)}
        else:
            others = {
                s.name: s for s in await catalog.select(is_resident, PAGE, after, glob.prefix)
            }
            stored = await self._stored_page(glob.prefix, None, PAGE, after)
            page = sorted({*others, *(entry.name for entry in stored)})[:PAGE]
        names = [name for name in page if fnmatchcase(name, request.names)]
        changed = await self._switch_stored([n for n in names if n not in others], disable)
        changed += await self._switch_others([others[n] for n in names if n in others], disable)
        self._board_cache.clear()
        return Switched(len(names), changed, next=page[-1] if len(page) == PAGE else None)

    async def _switch_named(self, name: str, disable: Disable | None) -> int:
        schedule = await self._schedule_named(name)
        if schedule.origin == "stored":
            changed = await self._switch_stored([name], disable)
        elif disable is None and not schedule.enabled and schedule.origin != "resource":
            message = f"{name!r} has enabled = false in its definition: change it there"
            raise RequestError(message, code="schedule_read_only")
        else:
            changed = int(await self._switch(schedule, disable))
        self._board_cache.clear()
        return changed

    async def _switch_others(self, schedules: Sequence[Schedule], disable: Disable | None) -> int:
        left, changed = iter(schedules), list[bool]()

        async def work() -> None:
            for schedule in left:
                try:
                    changed.append(await self._switch(schedule, disable))
                except RequestError as error:
                    if error.code != "schedule_not_found":  # it has been removed meanwhile
                        raise

        with one_error():
            async with trio.open_nursery() as nursery:
                for _ in range(_AT_ONCE):
                    nursery.start_soon(work)
        return sum(changed)

    async def _switch(self, schedule: Schedule, disable: Disable | None) -> bool:
        """A resource's own `enabled` has no room for an end or a reason: those make a pause."""
        name, is_edited = schedule.name, False
        if schedule.origin == "resource":
            resource = self._backend.catalog().resources.get(name)
            if disable == Disable():
                await self.edit(edit_of(resource, "disable"))
                return resource.enabled
            if is_edited := disable is None and not resource.enabled:
                await self.edit(edit_of(resource, "enable"))
        cursor = (await self._read(lambda reader: reader.cursors([name]))).get(name)
        cursor = queries.current(schedule, cursor, self._now_ms())
        old = disables.standing(cursor) if cursor else None
        if old == (disable and disables.combined(old, disable)):
            return is_edited
        for _ in range(_RETRIES):  # to repeat it is safe, and it may be moving between replicas
            try:
                await self._pause(name, disable)
                return True
            except Unavailable as error:
                if isinstance(error, Outage):
                    raise
        await self._pause(name, disable)
        return True

    async def _locate_named(self, name: str, *_: object) -> str:
        return await self._in_force(name)

    @at_holder(_locate_named)
    async def _pause(self, name: str, disable: Disable | None) -> None:
        schedule = self._backend.catalog().get(name)
        request = Define((schedule,), paused=disable is not None, disable=disable)
        await self._supervisor.tree.ask(request)

    async def _switch_stored(self, names: Sequence[str], disable: Disable | None) -> int:
        """An edit of their rows, so that they need not be in memory."""
        rows, cursors = await self._read(lambda r: (r.definitions(names), r.cursors(names)))
        put = []
        for index, entry in enumerate(from_rows(rows).values()):
            if index % _COMPILED_AT_ONCE == 0:
                await trio.lowlevel.checkpoint()
            if isinstance(entry, StoredEntry):
                put.append(self._switched(entry, cursors.get(entry.name), disable))
        if not (drafts := list(filter(None, put))):
            return 0
        try:
            await self._edit(drafts, (), None, None, renew=True)
        except RequestError as error:
            if error.code != "revision_conflict":
                raise
            # In halves, so that entries which keep changing do not hold up the rest.
            half = len(names) // 2
            return sum(
                [await self._switch_stored(n, disable) for n in (names[:half], names[half:])]
            )
        # The journal finds a pause by its cursor, which only an engine brings up to date.
        edited = filter(None, (cursors.get(draft.entry.name) for draft in drafts))
        if paused := [c.name for c in edited if c.paused and disables.end_ms(c) is None]:
            await self._supervisor.stored_loader.hold(paused)
        return len(drafts)

    def _switched(
        self, entry: StoredEntry, cursor: Cursor | None, disable: Disable | None
    ) -> Draft | None:
        """None if it stays as it is."""
        schedule = to_schedule(entry, self._backend.catalog().config)
        old = queries.disable_of(schedule, queries.current(schedule, cursor, self._now_ms()))
        new = disable and disables.combined(old, disable)
        if new == old and not (disable == Disable() and schedule.enabled):  # not by a mere pause
            return None
        enabled = new is None or new.until_ms is not None
        entry = replace(entry, keys=entry.keys | {"enabled": enabled}, disable=new)
        return Draft(entry, replace(schedule, enabled=enabled))


def _read_glob(text: str) -> RecordFilter:
    if len(text) > MAX_GLOB_CHARACTERS:
        raise _invalid(f"a name or a glob has at most {MAX_GLOB_CHARACTERS} characters")
    if not (text and text.isprintable()) or "[" in text:
        raise _invalid("give a name, or a glob whose only wildcards are * and ?")
    return RecordFilter(text)


def _read_after(text: str | None) -> str:
    if text and not values.valid_name(text):
        raise _invalid("after is the `next` of an earlier answer")
    return text or ""


def _read_until(request: DisableRequest, now_ms: int) -> int:
    text = request.until or ""
    try:
        until_ms = now_ms + parse_duration(text)
    except TimingError:
        try:
            until_ms = parse_instant(text)
        except TimingError:
            raise _invalid(
                "a disable lasts for a duration such as 2h, or until an instant"
            ) from None
    if until_ms <= now_ms and request.after is None:  # it may end before its last page
        raise _invalid("the disable would be over already")
    return until_ms


def _read_reason(text: str | None) -> str | None:
    try:
        return None if text is None else values.description(text)
    except Invalid as fault:
        raise _invalid(f"the reason {fault.message}; {fault.fix}") from None


def _invalid(message: str) -> RequestError:
    return RequestError(message, code="invalid_schedule")
