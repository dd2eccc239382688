"""Edits of stored entries. Those that arrive during one commit all go into the next."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import trio
from msgspec import Struct, msgpack
from msgspec.structs import replace

from schedsup.config.stored import Draft, StoredEntry, revise
from schedsup.entries.keys import CONTENT_KEYS, SECRET_KEYS
from schedsup.state.catalog import HORIZON_MS, ORIGINS, Catalog
from schedsup.state.definitions import Change, Definition, from_rows
from schedsup.state.idempotency import Claim
from schedsup.state.reading import Reading
from schedsup.state.stored_loader import StoredLoader
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable
from schedsup_actors.model.records import CONVERSATION, TIMED_DISABLE, Item
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.policy.planning import MAX_CATCH_UP, NEVER_MS, series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import DAY_MS, At

MAX_GROUP = 1000  # entries in one commit, which timers wait for


class Saved(Struct, frozen=True, array_like=True):
    """What a request did. It is kept for a replay, so it holds no prompt or payload."""

    created: int
    replaced: int
    deleted: int
    entry: StoredEntry | None = None  # of a request that put just one


class EntryEdit(Struct, eq=False):
    """One request, all or nothing."""

    put: Sequence[Draft] = ()
    delete: Sequence[str] = ()
    claim: Claim | None = None
    # These are for a request that names one entry.
    if_revision: Sequence[str] | None = None  # it has one of these; "*" stands for any
    if_absent: bool = False
    must_exist: bool = False
    # The drafts are entries as they were read, but for a disable. Their timing starts afresh.
    renew: bool = False
    # It changes nothing: it gets the first answer if it is a replay, and is refused otherwise.
    only_replays: str | None = None  # the entry's name
    # The editor's own.
    is_held: bool = False
    outcome: "Saved | SchedsupError | _Overdue | None" = None

    @property
    def names(self) -> list[str]:
        if self.only_replays is not None:
            return [self.only_replays]
        return [*self.delete, *(draft.entry.name for draft in self.put)]


class _Overdue(Struct):
    """These have occurrences that no engine has seen. One must, to record what the edit drops."""

    names: list[str]


def entry_not_found() -> RequestError:
    return RequestError("no stored entry has that name", code="schedule_not_found")


class StoredEditor:
    def __init__(
        self, catalog: Catalog, tree: Tree, reading: Reading, loader: StoredLoader, wall: WallClock
    ) -> None:
        self._catalog = catalog
        self._tree = tree
        self._reading = reading
        self._loader = loader
        self._wall = wall
        self._lock = loader.lock if tree.edits_exclude_loads else trio.StrictFIFOLock()
        self._waiting: list[EntryEdit] = []

    async def edit(self, edit: EntryEdit) -> Saved:
        """Answers once it is on disk, and no older definition can fire."""
        with trio.CancelScope(shield=True):  # others' edits may be in its commit
            self._waiting.append(edit)
            async with self._lock:
                while edit.outcome is None:
                    await self._write_waiting()
        if isinstance(outcome := edit.outcome, _Overdue):
            await self._loader.hold(outcome.names)
            return await self.edit(replace(edit, is_held=True, outcome=None))
        if isinstance(outcome, SchedsupError):
            raise outcome
        assert outcome is not None
        return outcome

    async def _write_waiting(self) -> None:
        group, size = [], 0
        while self._waiting and size < MAX_GROUP:
            group.append(edit := self._waiting.pop(0))
            size += len(edit.put) + len(edit.delete)
        try:
            replayed = [name for edit in group if edit.claim for name in edit.names]
            outcomes = await self._tree.write(lambda: self._check(group), *replayed)
        except SchedsupError as error:
            outcomes = [error] * len(group)
        except BaseException:
            for edit in group:
                edit.outcome = Unavailable("a fault in schedsup: see its log")
            raise
        for edit, outcome in zip(group, outcomes, strict=True):
            edit.outcome = outcome

    async def _check(self, group: list[EntryEdit]) -> Change[list[Any]]:
        now_ms, holds = int(self._wall()), self._tree.holds
        work = await self._reading.read(lambda reader: _Group(reader, group, now_ms, holds))
        outcomes: list[Any] = []
        for edit in group:
            try:
                outcomes.append(work.apply(edit, self._catalog))
            except RequestError as error:
                outcomes.append(error)
        return Change(outcomes, work.edited, tuple(work.items))


class _Group:
    """The rows that some edits concern, as each of those in turn leaves them."""

    def __init__(
        self, reader: Reader, edits: list[EntryEdit], now_ms: int, holds: Callable[[str], bool]
    ) -> None:
        self.edited: dict[str, Definition | None] = {}
        self.items: list[Item] = []
        self._now_ms = now_ms
        self._holds = holds
        self._rows = from_rows(reader.definitions({n for edit in edits for n in edit.names}))
        self._count = reader.count_stored()
        self._answers = {e.claim.key: e.claim.read(reader, now_ms) for e in edits if e.claim}
        self._decided = _decided_instants(reader, [d for e in edits for d in e.put], now_ms)

    def apply(self, edit: EntryEdit, catalog: Catalog) -> Saved | _Overdue:
        """Raises RequestError, having changed nothing."""
        if edit.claim and (first := self._answers[edit.claim.key]) is not None:
            return msgpack.decode(edit.claim.answer_in(first), type=Saved)
        old = {name: self._stored(name, catalog) for name in edit.names}
        _check_conditions(edit, next(iter(old.values()), None))
        if edit.renew and not all(_is_as_read(draft.entry, old) for draft in edit.put):
            raise RequestError("an entry has changed meanwhile", code="revision_conflict")
        if not edit.is_held and (overdue := self._overdue(old)):
            return _Overdue(overdue)
        revision = secrets.token_hex(8)
        put = [self._revise(d, old[d.entry.name], revision, edit.renew, catalog) for d in edit.put]
        # A one-shot that has been decided is over as soon as it is put.
        over = {e.name for e in put if (e.name, e.keys["when"]) in self._decided}
        over -= {e.name for e in put if (o := old[e.name]) and o.edited_ms == e.edited_ms}
        deleted = [name for name in edit.delete if old[name]]
        changes: dict[str, Definition | None] = {e.name: e for e in put if e.name not in over}
        created = sum(old[name] is None for name in changes)
        changes |= {name: None for name in (*deleted, *over) if old[name]}
        self._make_room(created - sum(new is None for new in changes.values()), catalog)
        self._rows |= changes
        self.edited |= changes
        self.items += (Item(CONVERSATION, "/" + n, None) for n in deleted if _may_converse(old[n]))
        for name, new in changes.items():
            if (end_ms := _disable_end_ms(new)) != _disable_end_ms(old[name]):
                self.items.append(Item(TIMED_DISABLE, name, b"" if end_ms else None, end_ms))
        only = _without_content(put[0], bool(over)) if len(put) == 1 else None
        saved = Saved(created, len(put) - created, len(deleted), only)
        if edit.claim:
            item = self._answers[edit.claim.key] = edit.claim.item(saved, self._now_ms)
            self.items.append(item)
        return saved

    def _stored(self, name: str, catalog: Catalog) -> StoredEntry | None:
        catalog.check_name_is_free(name, "stored")
        found = self._rows.get(name)
        if found is not None and not isinstance(found, StoredEntry):
            message = f"the name {name!r} is taken by {ORIGINS['resource']}"
            raise RequestError(message, code="schedule_exists")
        return found

    def _overdue(self, old: dict[str, StoredEntry | None]) -> list[str]:
        return [
            name
            for name, entry in old.items()
            if entry and entry.due_ms is not None and entry.due_ms <= self._now_ms
            if not self._holds(name) and name not in self.edited
        ]

    def _revise(
        self, draft: Draft, old: StoredEntry | None, revision: str, renew: bool, catalog: Catalog
    ) -> StoredEntry:
        new = revise(draft, old, revision, self._now_ms, renew).entry
        if old is None or new.due_ms is None or (old.due_ms or 0) > self._now_ms + HORIZON_MS:
            return new
        # An engine may have the old one, with something waiting: only that engine moves it on.
        return replace(new, due_ms=min(new.due_ms, old.due_ms or 0))

    def _make_room(self, added: int, catalog: Catalog) -> None:
        if added > 0 and self._count + added > (most := catalog.config.limits.max_stored_entries):
            message = f"there is room for only {most:,} stored entries: delete some, or raise"
            raise RequestError(f"{message} [limits] max_stored_entries", code="schedule_capacity")
        self._count += added


def _is_as_read(entry: StoredEntry, stored: dict[str, StoredEntry | None]) -> bool:
    return (found := stored[entry.name]) is not None and found.revision == entry.revision


def _check_conditions(edit: EntryEdit, old: StoredEntry | None) -> None:
    if old is None and edit.must_exist:
        raise entry_not_found()
    if old is not None and edit.if_absent:
        raise RequestError("an entry of that name exists already", code="revision_conflict")
    if edit.if_revision is not None and not (old and {old.revision, "*"} & {*edit.if_revision}):
        message = "the ETag does not match: read the entry, then repeat the edit"
        raise RequestError(message, code="revision_conflict")


def _decided_instants(reader: Reader, drafts: list[Draft], now_ms: int) -> set[tuple[str, str]]:
    """The name and `when` of each one-shot among these whose instant its history has."""
    past = {}
    for entry, schedule in drafts:
        if isinstance(schedule.when, At) and (
            schedule.period or schedule.when.ms < now_ms + DAY_MS  # shifted, or in any zone
        ):
            cursor = first_cursor(replace(schedule, edited_ms=now_ms), now_ms)
            if instant_ms := series_of(schedule, cursor).before(now_ms):
                past[entry.name, entry.keys["when"]] = instant_ms
    known = reader.cursors({name for name, _ in past})
    return {
        (name, when)
        for (name, when), instant_ms in past.items()
        if name in known
        for record in reader.history(name, MAX_CATCH_UP)
        if record.scheduled_ms == instant_ms and record.source != "manual"
    }


def _disable_end_ms(entry: Definition | None) -> int | None:
    if isinstance(entry, StoredEntry) and entry.disable and entry.keys["enabled"]:
        return entry.disable.until_ms
    return None


def _may_converse(entry: StoredEntry | None) -> bool:
    """Its name may be given to somebody else, who must not go on with its conversation."""
    return entry is not None and "prompt" in entry.keys


def _without_content(entry: StoredEntry, is_over: bool) -> StoredEntry:
    keys = {
        key: None if key in SECRET_KEYS else value  # that it has a command is no secret
        for key, value in entry.keys.items()
        if key not in CONTENT_KEYS
    }
    return replace(entry, keys=keys, due_ms=NEVER_MS if is_over else entry.due_ms)
