"""Edits of resources under a running engine: journalled, then published, then acknowledged."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakValueDictionary

import trio
from msgspec import Struct, json, msgpack

from schedsup.contract.files import Recovery, ResourceFiles
from schedsup.contract.resource import Edit, Resource
from schedsup.contract.resource_set import ResourceSet
from schedsup.contract.schedules import since_ms, to_schedule
from schedsup.state.catalog import Catalog
from schedsup.state.reading import Reading
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.model.messages import Define, Keep
from schedsup_actors.model.records import Item
from schedsup_actors.store import Reader
from schedsup_actors.system.threads import in_thread

KEY_LIFE_MS = 24 * 3_600_000
# Kinds of item: an edit whose file may not be in place yet, and the answer to an idempotency key.
UNPUBLISHED, _ANSWER = "unpublished", "answer"
RESOURCE = "resource"  # where the journal is their only home, and there are no files
DISABLED = "disabled"  # by an edit, which no import undoes

Present = Callable[[Resource], Awaitable[Resource]]

Stamp = tuple[int, str] | None


def _stamp(resource: Resource | None) -> Stamp:
    return (resource.revision, resource.updated_at) if resource else None


class _Unpublished(Struct, array_like=True):
    before: Stamp
    after: Resource | None

    def over(self, stored: Resource | None) -> Resource | None:
        """A FileScheduleStore may have made a later edit since the crash, and that one stands."""
        return self.after if _stamp(stored) == self.before else stored


class _Answer(Struct, array_like=True):
    request: bytes  # a digest
    resource: Resource | None


def _unpublished(reader: Reader, schedule_id: str | None = None) -> dict[str, _Unpublished]:
    items = reader.items(UNPUBLISHED, 0, schedule_id)
    return {item.key: msgpack.decode(item.body or b"", type=_Unpublished) for item in items}


def load_resources(
    catalog: Catalog, files: ResourceFiles | None, now_ms: int, reader: Reader, *, repair: bool
) -> None:
    """Fill the catalog from the files, and from the edits that a crash kept from them."""
    limits, sessions = catalog.config.contract_limits, catalog.sessions
    stored = [msgpack.decode(item.body or b"", type=Resource) for item in reader.items(RESOURCE, 0)]
    recovery = files.recover(limits, repair=repair) if files else Recovery(stored, [])
    found: dict[str, Resource | None] = {r.schedule_id: r for r in recovery.resources}
    found |= {name: edit.over(found.get(name)) for name, edit in _unpublished(reader).items()}
    problems, resources = list(recovery.problems), []
    for resource in filter(None, found.values()):
        try:
            catalog.check_name_is_free(resource.schedule_id, "resource")
            resources.append(resource)
        except RequestError as error:
            problems.append(f"a stored resource is not loaded: {error}")
    catalog.book, catalog.problems = ResourceSet(limits, resources), problems
    catalog.book.check_capacity(sessions)
    catalog.apply([to_schedule(r, sessions, since_ms(r, now_ms)) for r in resources], ())


class Editor:
    def __init__(
        self,
        catalog: Catalog,
        tree: Tree,
        files: ResourceFiles | None,
        reading: Reading,
        wall: WallClock,
    ) -> None:
        self._catalog = catalog
        self._tree = tree
        self._files = files
        self._reading = reading
        self._wall = wall
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._in_doubt: set[str] = set()  # the journal may hold an edit that memory or file lacks

    def _lock(self, schedule_id: str) -> trio.Lock:
        return self._locks.setdefault(schedule_id, trio.Lock())

    async def edit(self, edit: Edit, present: Present) -> Resource | None:
        """`present` fills in the answer before it is stored, so that a replay gives the same."""
        return await self._tree.exclusively(partial(self._edit, edit, present), edit.schedule_id)

    async def _edit(self, edit: Edit, present: Present) -> Resource | None:
        name, catalog = edit.schedule_id, self._catalog
        async with self._lock(name):
            with trio.CancelScope(shield=True):  # a client that hangs up leaves nothing half done
                await self._settle(name)
                if (first := await self._first_answer(edit)) is not None:
                    return first.resource
                if edit.action == "create":
                    catalog.check_name_is_free(name, "resource")
                before = catalog.book.resources.get(name)
                resource = catalog.book.propose(edit, int(self._wall()), catalog.sessions)
                catalog.book.apply(name, resource)  # at once: it holds its share of the capacity
                try:
                    answer = await present(resource) if resource else None
                    is_disabled = resource is not None and not resource.enabled
                    mark = Item(DISABLED, name, b"" if is_disabled else None)
                    await self._journal(name, before, resource, mark, *self._remember(edit, answer))
                except SchedsupError:
                    catalog.book.apply(name, before)
                    raise
                await self._publish(name, resource)
        return answer

    async def store(self, resource: Resource) -> bool:
        """Store what has been checked already. False if it has been edited since."""
        return await self._tree.exclusively(partial(self._store, resource))

    async def _store(self, resource: Resource) -> bool:
        async with self._lock(name := resource.schedule_id):
            before = self._catalog.book.resources.get(name)
            if resource.revision != (before.revision + 1 if before else 0):
                return False
            await self._journal(name, before, resource)
            await self._publish(name, resource)
        return True

    async def finish_publishing(self) -> None:
        self._in_doubt.update(await self._reading.read(_unpublished))
        for name in list(self._in_doubt):
            async with self._lock(name):
                await self._settle(name)

    async def _settle(self, name: str) -> None:
        if name in self._in_doubt:
            found = await self._reading.read(lambda reader: _unpublished(reader, name))
            if name in found:
                resource = found[name].over(self._catalog.book.resources.get(name))
                await self._apply(name, resource, ())
                await self._publish(name, resource)
            self._in_doubt.discard(name)

    async def _journal(
        self, name: str, before: Resource | None, after: Resource | None, *items: Item
    ) -> None:
        if self._files is None:
            note = Item(RESOURCE, name, msgpack.encode(after) if after else None)
        else:
            self._in_doubt.add(name)
            note = Item(UNPUBLISHED, name, msgpack.encode(_Unpublished(_stamp(before), after)))
        await self._apply(name, after, (note, *items))

    async def _apply(self, name: str, resource: Resource | None, items: tuple[Item, ...]) -> None:
        catalog = self._catalog
        schedules = (to_schedule(resource, catalog.sessions),) if resource else ()
        removed = () if resource else (name,)
        await self._tree.ask(Define(schedules, removed, None, items))
        catalog.book.apply(name, resource)
        catalog.apply(schedules, removed)

    async def _publish(self, name: str, resource: Resource | None) -> None:
        if self._files is None:
            return
        await in_thread(self._files.publish, name, resource)
        await self._tree.ask(Keep((Item(UNPUBLISHED, name, None),)))
        self._in_doubt.discard(name)

    async def _first_answer(self, edit: Edit) -> _Answer | None:
        if edit.key is None:
            return None
        now_ms = int(self._wall())
        items = await self._reading.read(lambda reader: reader.items(_ANSWER, now_ms, _key(edit)))
        if not items:
            return None
        answer = msgpack.decode(items[0].body or b"", type=_Answer)
        if answer.request != _digest(edit):
            raise key_conflict()
        return answer

    def _remember(self, edit: Edit, answer: Resource | None) -> tuple[Item, ...]:
        if edit.key is None:
            return ()
        body = msgpack.encode(_Answer(_digest(edit), answer))
        return (Item(_ANSWER, _key(edit), body, int(self._wall()) + KEY_LIFE_MS),)


def key_conflict() -> RequestError:
    message = "this idempotency key has been used for a different request"
    return RequestError(message, code="idempotency_conflict")


def _key(edit: Edit) -> str:
    return json.encode((edit.action, edit.schedule_id, edit.key)).decode()


def _digest(edit: Edit) -> bytes:
    """Of the body alone: a client that retries may have read a newer revision meanwhile."""
    return hashlib.sha256(json.encode(edit.body, order="sorted")).digest()
