"""Operations on stored entries."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import trio
from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from schedsup.config.stored import Draft, Drafter, StoredEntry, locked_keys, to_schedule
from schedsup.entries import values
from schedsup.entries.keys import CONTENT_KEYS, SECRET_KEYS
from schedsup.entries.problems import Invalid
from schedsup.service import queries
from schedsup.service.backend import Operations
from schedsup.service.views import PageSize, RecordView
from schedsup.state.definitions import from_rows
from schedsup.state.idempotency import Claim
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError, unknown_schedule
from schedsup_actors.model.records import Record, view
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.store import Reader
from schedsup_actors.timing import format_instant

if TYPE_CHECKING:  # it loads the engine
    from schedsup.state.stored_editor import Saved

MAX_BATCH = 1000
_CHECKED_AT_ONCE = 100  # nothing else runs meanwhile, timers included

# The titles name their schemas, which follow from the table of keys.
EntryInput = Annotated[dict[str, Any], Meta(title="EntryInput")]
EntryChanges = Annotated[dict[str, Any], Meta(title="EntryChanges")]
NamedEntryInput = Annotated[dict[str, Any], Meta(title="NamedEntryInput")]
EntryView = Annotated[dict[str, Any], Meta(title="Entry")]  # its keys, and an `EntryState`


class EntryState(Struct, frozen=True, omit_defaults=True):
    """What an answer has beside an entry's keys. A request may hold it too, and it is ignored."""

    etag: str
    created_at: str
    updated_at: str
    next_at: str | None
    last: RecordView | None = None
    locked: tuple[str, ...] = ()  # the keys that a bearer may set, but not change in this one
    anchor_at: str | None = None  # what an `every` counts from, unless it has a `start`


class Conditions(Struct, frozen=True):
    """`If-Match` and `If-None-Match: *`."""

    etags: tuple[str, ...] | None = None  # as answers have them; `*` stands for any
    if_absent: bool = False


class EntryBatch(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    put: Annotated[list[NamedEntryInput], Meta(max_length=MAX_BATCH)] = []
    delete: Annotated[list[str], Meta(max_length=MAX_BATCH)] = []

    def __repr__(self) -> str:
        return "EntryBatch()"


class BatchResult(Struct, frozen=True):
    created: int
    replaced: int
    deleted: int  # a name that had no entry is not counted, and is no error


class PutResult(NamedTuple):
    entry: EntryView
    created: bool


class EntryOperations(Operations):
    async def entries(
        self,
        prefix: Annotated[str, Meta(max_length=128)] = "",
        session: str | None = None,
        limit: PageSize = 100,
        after: Annotated[str, Meta(max_length=128)] | None = None,
    ) -> list[EntryView]:
        """By name, without their prompts and payloads."""
        catalog = await self._catalog()
        session_id = None if session is None else catalog.sessions.resolve(session).id
        found = await self._stored_page(prefix, session_id, limit, after)
        return await self._show(found, CONTENT_KEYS)

    async def _stored_page(
        self, prefix: str, session_id: str | None, limit: int, after: str | None
    ) -> list[StoredEntry]:
        if prefix and not values.valid_name(prefix):
            return []
        start = (after or "").encode("ascii", "replace").decode().partition("\0")[0]
        rows = await self._read(lambda r: r.stored_entries(prefix, session_id, limit, start))
        return [entry for entry in from_rows(rows).values() if isinstance(entry, StoredEntry)]

    async def entry(self, name: str) -> EntryView:
        """With its prompt and payload."""
        if (found := await self._stored(name)) is None:
            raise RequestError("no stored entry has that name", code="schedule_not_found")
        return (await self._show([found], ()))[0]

    async def _stored(self, name: str) -> StoredEntry | None:
        names = [name] if values.valid_name(name) == name else []
        found = from_rows(await self._read(lambda reader: reader.definitions(names))).get(name)
        return found if isinstance(found, StoredEntry) else None

    async def _schedule_named(self, name: str) -> Schedule:
        """Of any source, whether or not it is in memory."""
        catalog = await self._catalog()
        if (known := catalog.schedules.get(name)) and known.origin != "stored":
            return known
        if (entry := await self._stored(name)) is None:
            raise unknown_schedule(name, *catalog.rejection)
        return to_schedule(entry, catalog.config)

    async def _in_force(self, name: str) -> str:
        """Its name, once some engine has it."""
        if (await self._schedule_named(name)).origin == "stored":
            await self._supervisor.stored_loader.hold([name])
        return name

    async def _show(self, entries: Sequence[StoredEntry], hidden: Sequence[str]) -> list[EntryView]:
        config, now_ms = self._backend.catalog().config, self._now_ms()

        def query(reader: Reader) -> list[EntryView]:
            cursors, last = queries.cursors_and_last(reader, [entry.name for entry in entries])
            views = []
            for entry in entries:
                cursor = cursors.get(entry.name)
                next_ms = queries.next_start_ms(to_schedule(entry, config), cursor, now_ms)
                views.append(_view(entry, hidden, next_ms, last.get(entry.name)))
            return views

        return await self._read(query)

    async def put_entry(
        self,
        name: str,
        keys: EntryInput,
        key: str | None = None,
        conditions: Conditions | None = None,
    ) -> PutResult:
        """Create or replace one, with only the keys that a bearer may set."""
        if keys.get("name", name) != name:
            raise _invalid("name: is not the one in the path")
        named = _without_state(keys) | {"name": _checked(name, "name")}
        draft = self._drafter(by_bearer=True).draft(named)
        saved = await self._edit([draft], (), Claim.of("put", name, key, keys), conditions)
        assert saved.entry is not None
        next_ms = _upcoming_ms(saved.entry, draft.schedule)
        return PutResult(_view(saved.entry, CONTENT_KEYS, next_ms), bool(saved.created))

    async def amend_entry(
        self,
        name: str,
        changes: EntryChanges,
        key: str | None = None,
        conditions: Conditions | None = None,
    ) -> EntryView:
        """Set these keys, remove those that are null, and keep all others, secret or not."""
        if changes.get("name", name) != name:
            raise _invalid("name: is not the one in the path")
        claim = Claim.of("amend", _checked(name, "name"), key, changes)
        conditions = conditions or Conditions()
        while True:
            try:
                entry = await self._amend(name, _without_state(changes), claim, conditions)
            except RequestError as error:
                if error.code != "revision_conflict" or conditions != Conditions():
                    raise
            else:
                schedule = to_schedule(entry, self._backend.catalog().config)
                return _view(entry, CONTENT_KEYS, _upcoming_ms(entry, schedule))

    async def _amend(
        self, name: str, changes: EntryChanges, claim: Claim | None, conditions: Conditions
    ) -> StoredEntry:
        """Refused if another edit comes between its read and its write."""
        old, etags = await self._stored(name), conditions.etags
        if old is None or (etags is not None and {_etag(old), "*"}.isdisjoint(etags)):
            saved = await self._replay(name, claim)
        else:
            draft = self._drafter(by_bearer=old.by_bearer).amend(old, changes)
            as_read = replace(conditions, etags=(_etag(old),))
            saved = await self._edit([draft], (), claim, as_read, must_exist=True)
        assert saved.entry is not None
        return saved.entry

    async def _replay(self, name: str, claim: Claim | None) -> "Saved":
        from schedsup.state.stored_editor import EntryEdit

        edit = EntryEdit(claim=claim, if_revision=(), must_exist=True, only_replays=name)
        return await self._supervisor.stored_editor.edit(edit)

    async def delete_entry(
        self, name: str, key: str | None = None, conditions: Conditions | None = None
    ) -> None:
        """A run in progress goes on."""
        claim = Claim.of("delete entry", name, key, None)
        await self._edit((), [_checked(name, "name")], claim, conditions, must_exist=True)

    async def edit_entries(self, batch: EntryBatch, key: str | None = None) -> BatchResult:
        """All or nothing, with only the keys that a bearer may set."""
        return await self._edit_many(batch, self._drafter(by_bearer=True), key)

    async def store_entries(
        self, batch: EntryBatch, key: str | None = None, conditions: Conditions | None = None
    ) -> BatchResult:
        """As `edit_entries`, with any keys: only for one who could edit the config as well."""
        if conditions is not None and len(batch.put) + len(batch.delete) != 1:
            raise _invalid("a condition is for a batch of one")
        return await self._edit_many(batch, self._drafter(by_bearer=False), key, conditions)

    def _drafter(self, *, by_bearer: bool) -> Drafter:
        return Drafter(self._backend.catalog().config, self._now_ms(), by_bearer=by_bearer)

    async def _edit_many(
        self,
        batch: EntryBatch,
        drafter: Drafter,
        key: str | None,
        conditions: Conditions | None = None,
    ) -> BatchResult:
        if (size := len(batch.put) + len(batch.delete)) > MAX_BATCH:
            raise _invalid(f"a batch holds up to {MAX_BATCH:,} items, in put and delete together")
        delete = [_checked(name, f"delete[{index}]") for index, name in enumerate(batch.delete)]
        put = []
        for index, keys in enumerate(batch.put):
            if index % _CHECKED_AT_ONCE == _CHECKED_AT_ONCE - 1:
                await trio.lowlevel.checkpoint()
            try:
                put.append(drafter.draft(_without_state(keys)))
            except RequestError as error:
                raise _invalid(f"put[{index}]: {error}") from None
        if len(names := Counter([*delete, *(draft.entry.name for draft in put)])) < size:
            raise _invalid(f"name: {names.most_common(1)[0][0]!r} is in the batch twice")
        saved = await self._edit(put, delete, Claim.of("batch", "", key, batch), conditions)
        return BatchResult(saved.created, saved.replaced, saved.deleted)

    async def _edit(
        self,
        put: Sequence[Draft],
        delete: Sequence[str],
        claim: Claim | None,
        conditions: Conditions | None,
        *,
        must_exist: bool = False,
        renew: bool = False,
    ) -> "Saved":
        from schedsup.state.stored_editor import EntryEdit

        edit = EntryEdit(put, delete, claim, must_exist=must_exist, renew=renew)
        if conditions is not None:
            edit.if_absent = conditions.if_absent
            if conditions.etags is not None:
                edit.if_revision = [etag.strip('"') for etag in conditions.etags]
        return await self._supervisor.stored_editor.edit(edit)


def _invalid(message: str) -> RequestError:
    return RequestError(message, code="invalid_schedule")


def _checked(name: str, place: str) -> str:
    try:
        if values.name(name) == name:
            return name
    except Invalid as fault:
        raise _invalid(f"{place}: {fault.message}; {fault.fix}") from None
    raise _invalid(f"{place}: has a space at its start or end")


def _without_state(keys: dict[str, Any]) -> dict[str, Any]:
    if keys.keys().isdisjoint(ignored := EntryState.__struct_fields__):
        return keys
    return {key: value for key, value in keys.items() if key not in ignored}


def _upcoming_ms(entry: StoredEntry, schedule: Schedule) -> int | None:
    """As of its edit, so that a replay gives the same."""
    if entry.due_ms == NEVER_MS:
        return None
    if schedule.when.text != entry.keys["when"]:  # a replayed `in` has been resolved anew
        return entry.due_ms
    stored = replace(
        schedule, edited_ms=entry.edited_ms, anchor_ms=entry.anchor_ms, disable=entry.disable
    )
    return queries.next_start_ms(stored, None, entry.updated_ms)


def _etag(entry: StoredEntry) -> str:
    return f'"{entry.revision}"'


def _view(
    entry: StoredEntry, hidden: Sequence[str], next_ms: int | None, last: Record | None = None
) -> EntryView:
    shown = {k: v for k, v in entry.keys.items() if k not in hidden and k not in SECRET_KEYS}
    state = EntryState(
        _etag(entry),
        format_instant(entry.created_ms),
        format_instant(entry.updated_ms),
        None if next_ms is None else format_instant(next_ms),
        None if last is None else view(last),
        locked_keys(entry),
        format_instant(entry.anchor_ms) if entry.keys["when"].startswith("every") else None,
    )
    return {"name": entry.name, **shown, **to_builtins(state)}
