"""The resources of a state folder, for a program that runs no scheduler."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from filelock import FileLock
from msgspec import to_builtins

from schedsup.contract.files import Recovery, ResourceFiles
from schedsup.contract.limits import DEFAULT_LIMITS, ContractLimits, capabilities
from schedsup.contract.resource import Edit, Resource
from schedsup.contract.resource_set import ResourceSet, not_found
from schedsup.contract.validation import check_id
from schedsup.state.ownership import POLL_S, AlreadyOwned, ownership
from schedsup.state.project import PathLike, Project

OWNER_WAIT_S = 2.0  # long enough for a command that owns the state only briefly

Json = dict[str, Any]
JsonList = list[Json]  # inside the class, `list` is a method


class FileScheduleStore:
    """Blocking, and safe for threads and processes. Storing a resource arranges no wake."""

    def __init__(self, state_dir: PathLike, limits: ContractLimits = DEFAULT_LIMITS) -> None:
        self._project = Project.at(None, state_dir)
        self._limits = limits
        self._files = ResourceFiles(self._project.state_dir)
        self._lock = threading.Lock()
        self._resources = ResourceSet(limits)
        self._stamp: int | None = None  # of the files, when they last matched `_resources`

    def capabilities(self) -> Json:
        return capabilities(self._limits, timer_runtime=False)

    def get(self, schedule_id: str) -> Json:
        resource = self._files.read(check_id(schedule_id), self._limits)
        if resource is None:
            raise not_found(schedule_id)
        return _plain(resource)

    def list(self, session_ref: str | None = None) -> JsonList:
        """By ID, without their prompts."""
        found = self._files.recover(self._limits, repair=False).resources
        return [_plain(each.masked()) for each in found if session_ref in (None, each.session_ref)]

    def create(self, definition: Mapping[str, Any]) -> Json:
        schedule_id = definition.get("scheduleId") if isinstance(definition, Mapping) else None
        return _plain(self._edit(Edit("create", check_id(schedule_id), definition)))

    def update(
        self,
        schedule_id: str,
        definition: Mapping[str, Any],
        expected_revision: int,
        created_at: str | None = None,
    ) -> Json:
        """Replace the whole definition."""
        edit = Edit("update", schedule_id, definition, expected_revision, created_at=created_at)
        return _plain(self._edit(edit))

    def delete(
        self, schedule_id: str, expected_revision: int, created_at: str | None = None
    ) -> None:
        self._edit(Edit("delete", schedule_id, revision=expected_revision, created_at=created_at))

    def recover(self) -> Json:
        """Quarantine bad files. Gives `schedules`, as `list` does, and `problems`."""
        with self._owning():
            found = self._recover()
        schedules = [_plain(each.masked()) for each in found.resources]
        return {"schedules": schedules, "problems": found.problems}

    def _edit(self, edit: Edit) -> Resource | None:
        with self._owning():
            if self._stamp is None or self._stamp != self._files.stamp():
                self._recover()
            resource = self._resources.propose(edit, time.time_ns() // 1_000_000, None)
            self._stamp = None  # after a failure, the file may be the old one or the new
            self._files.publish(edit.schedule_id, resource)
            self._resources.apply(edit.schedule_id, resource)
            self._stamp = self._files.stamp()
        return resource

    def _recover(self) -> Recovery:
        self._stamp = None
        found = self._files.recover(self._limits)
        self._resources, self._stamp = (
            ResourceSet(self._limits, found.resources),
            self._files.stamp(),
        )
        return found

    @contextmanager
    def _owning(self) -> Iterator[None]:
        # Stores wait for one another on a lock of their own, so that a busy one is not taken
        # for a supervisor. It is released last.
        self._project.make_state_dir()
        turn = FileLock(self._project.state_dir / "store.lock", mode=0o600)
        with self._lock, turn, ownership(self._project) as owner:
            deadline_s = time.monotonic() + OWNER_WAIT_S
            while not owner.try_as_owner():
                if time.monotonic() > deadline_s:
                    raise AlreadyOwned(
                        f"a supervisor owns {self._project.state_dir}: edit schedules through"
                        " its HTTP API, or with `schedsup schedule`"
                    )
                time.sleep(POLL_S)
            yield


def _plain(resource: Resource | None) -> Json:
    plain: Json = to_builtins(resource)
    return plain
