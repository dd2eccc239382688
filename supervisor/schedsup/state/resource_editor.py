"""Edits of resources: their revisions, their idempotency keys, and the files that follow them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import trio
from msgspec import msgpack

from schedsup.contract.files import ResourceFiles
from schedsup.contract.resource import Edit, Resource
from schedsup.contract.validation import check_id
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import Change
from schedsup.state.idempotency import Claim
from schedsup.state.reading import Reading
from schedsup.state.resource_files import marker, no_marker
from schedsup.state.tree import Tree
from schedsup_actors.clock import WallClock
from schedsup_actors.model.messages import Keep
from schedsup_actors.model.records import CONVERSATION, Item
from schedsup_actors.store import Reader
from schedsup_actors.system.threads import in_thread

T = TypeVar("T")

DISABLED = "disabled"  # the kind of item that marks an edit which no import undoes

Present = Callable[[Resource], Awaitable[Resource]]


class ResourceEditor:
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
        self._unpublished: set[str] = set()

    async def edit(self, edit: Edit, present: Present) -> Resource | None:
        """`present` fills in the answer before it is stored, so that a replay gives the same."""
        async with self._editing(edit.schedule_id):
            return await self._tree.write(partial(self._check, edit, present), edit.schedule_id)

    async def _check(self, edit: Edit, present: Present) -> Change[Resource | None]:
        name, catalog = edit.schedule_id, self._catalog
        claim, now_ms = Claim.of(edit.action, name, edit.key, edit.body), int(self._wall())

        def look(reader: Reader) -> Item | None:
            first = claim.read(reader, now_ms) if claim else None
            if first is None and edit.action == "create":
                catalog.check_rows_leave_free(reader, [check_id(name)])
            return first

        if (first := await self._reading.read(look)) and claim:
            return Change(msgpack.decode(claim.answer_in(first), type=Resource | None))
        catalog.release_capacity(name)
        if edit.action == "create":
            catalog.check_name_is_free(name, "resource")
        before = catalog.resources.by_id.get(name)
        resource = catalog.resources.propose(edit, int(self._wall()), catalog.sessions)
        catalog.resources.apply(name, resource)  # at once, to hold its share of the capacity
        answer = await present(resource) if resource else None
        is_disabled = resource is not None and not resource.enabled
        items = [Item(DISABLED, name, b"" if is_disabled else None)]
        items += [claim.item(answer, now_ms)] if claim else []
        if resource is None:  # its ID may be given to somebody else
            items.append(Item(CONVERSATION, "/" + name, None))
        return self._change(answer, name, before, resource, *items)

    async def store(self, resource: Resource) -> bool:
        """Store what has been checked already. False if it has been edited since."""
        name = resource.schedule_id

        async def check() -> Change[bool]:
            before = self._catalog.resources.by_id.get(name)
            if resource.revision != (before.revision + 1 if before else 0):
                return Change(False)
            return self._change(True, name, before, resource)

        async with self._editing(name):
            return await self._tree.write(check)

    def _change(
        self, answer: T, name: str, before: Resource | None, after: Resource | None, *items: Item
    ) -> Change[T]:
        if self._files is not None:
            self._unpublished.add(name)
            items = (*items, marker(name, before, after))
        return Change(answer, {name: after}, items)

    @asynccontextmanager
    async def _editing(self, name: str) -> AsyncIterator[None]:
        """One edit of a resource at a time, with its file up to date before and after."""
        async with self._locks.setdefault(name, trio.Lock()):
            with trio.CancelScope(shield=True):  # a client that hangs up leaves nothing half done
                if name in self._unpublished:
                    await self._tree.ask(Keep(()))  # by its answer, the catalog is in no doubt
                    await self._publish(name)
                try:
                    yield
                finally:
                    self._catalog.release_capacity(name)
                await self._publish(name)

    async def finish_publishing(self) -> None:
        """After a restart of the engine, which may have cut an edit short."""
        for name in list(self._unpublished):
            async with self._editing(name):
                pass

    async def _publish(self, name: str) -> None:
        if self._files is not None and name in self._unpublished:
            resource = self._catalog.in_state.get(name)
            assert resource is None or isinstance(resource, Resource)
            await in_thread(self._files.publish, name, resource)
            await self._tree.ask(Keep((no_marker(name),)))
            self._unpublished.discard(name)
