"""The resources' files: one for each, under `<state>/schedules/v1`."""

import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from schedsup.contract import file_format
from schedsup.contract.limits import DEFAULT_LIMITS, ContractLimits
from schedsup.contract.private_files import is_foreign, is_shared, open_private, refusal
from schedsup.contract.resource import Resource
from schedsup_actors.model.errors import RequestError, StoreError
from schedsup_actors.system.files import (
    DRAFT_PREFIX,
    fsync_folder,
    make_private_folder,
    private_opener,
    write_atomically,
)

MAX_STRAYS = 10_000  # entries that the folder may hold beyond `max_schedules`


class Recovery(NamedTuple):
    resources: list[Resource]  # by ID; a copied file's has its `nextTriggerAt`
    problems: list[str]  # one for each file that was not loaded


class _Corrupt(Exception):
    """No setting and no chmod would make this file load."""


class ResourceFiles:
    """Only the state's owner may publish or repair."""

    def __init__(self, state_dir: Path) -> None:
        self.folder = Path(state_dir) / "schedules" / "v1"
        self._claim_path = self.folder.parent / "claim"
        self._claim = secrets.token_hex(16).encode()
        self._passed_over: set[str] = set()  # names of files that are there, but not loaded

    def publish(self, schedule_id: str, resource: Resource | None) -> None:
        """Durably write the resource's file, or remove it. Threads may work on different IDs."""
        path = self.folder / file_format.file_name(schedule_id)
        with _as_store_error(f"cannot write {path}"):
            make_private_folder(self.folder)
            if path.name in self._passed_over:  # it may be somebody's only copy
                with suppress(FileNotFoundError):
                    _set_aside(path, "rejected")
                self._passed_over.discard(path.name)
            if resource is None:
                path.unlink(missing_ok=True)
                fsync_folder(self.folder)
            else:
                write_atomically(path, file_format.encode(resource))

    def recover(self, limits: ContractLimits, *, repair: bool = True) -> Recovery:
        """Load every good file, or raise StoreError if those are more than the limits allow."""
        found, total_bytes = Recovery([], []), 0
        with _as_store_error(f"cannot recover the schedules in {self.folder}"):
            self._check_folders(repair)
            if repair:
                self._passed_over.clear()
                self._stake_claim()
            for name in self._names(limits, repair):
                if resource := self._recover_file(name, limits, repair, found.problems):
                    found.resources.append(resource)
                    total_bytes += file_format.record_bytes(resource)
                    self._check_capacity(len(found.resources), total_bytes, limits)
        found.resources.sort(key=lambda resource: resource.schedule_id)
        return found

    def read(self, schedule_id: str, limits: ContractLimits) -> Resource | None:
        """One resource, if recovery would load it. Changes nothing."""
        with _as_store_error(f"cannot read the schedules in {self.folder}"):
            self._check_folders(repair=False)
        return self._recover_file(file_format.file_name(schedule_id), limits, False, [])

    def stamp(self) -> int | None:
        """Changes when a file is added or replaced; None once another owner has recovered.

        Every owner recovers before it publishes, so its edits show however coarse the disk's clock.
        """
        with suppress(OSError):
            if self._claim_path.read_bytes() == self._claim:
                return self.folder.stat().st_mtime_ns
        return None

    def _stake_claim(self) -> None:
        # With no folder there is nothing to go stale, and a state without resources stays bare.
        if self.folder.exists():
            with open(self._claim_path, "wb", opener=private_opener) as file:
                file.write(self._claim)

    def _check_folders(self, repair: bool) -> None:
        for folder in (self.folder.parent, self.folder):
            try:
                status = folder.lstat()
            except FileNotFoundError:
                return
            if not stat.S_ISDIR(status.st_mode):
                raise refusal(f"{folder} is a symlink or a file, not a folder")
            if is_foreign(status):
                raise refusal(f"{folder} belongs to another user")
            if repair and is_shared(status):
                folder.chmod(0o700)

    def _names(self, limits: ContractLimits, repair: bool) -> list[str]:
        if not self.folder.exists():
            return []
        most = limits.max_schedules + MAX_STRAYS
        with os.scandir(self.folder) as entries:
            names = [entry.name for entry in islice(entries, most + 1)]
        if len(names) > most:
            raise self._over_capacity(f"{most:,} files", "max_schedules")
        for name in names:
            if repair and name.startswith(DRAFT_PREFIX):
                with suppress(OSError):  # it is in nobody's way
                    (self.folder / name).unlink()
        return sorted(n for n in names if n.endswith(file_format.SUFFIX) and not n.startswith("."))

    def _recover_file(
        self, name: str, limits: ContractLimits, repair: bool, problems: list[str]
    ) -> Resource | None:
        path = self.folder / name
        try:
            return _load(path, limits, repair)
        except FileNotFoundError:
            return None  # the owner has deleted it
        except OSError as error:
            fault = error.strerror
        except RequestError as error:
            fault = f"{error}; raise that limit under [limits]"
        except _Corrupt as error:
            fault = f"{error}{_quarantine(path) if repair else ''}"
        if repair and os.path.lexists(path):
            self._passed_over.add(name)
        problems.append(f"{str(path)!r} is not loaded: {fault}")
        return None

    def _check_capacity(self, count: int, total_bytes: int, limits: ContractLimits) -> None:
        if count > limits.max_schedules:
            raise self._over_capacity(f"{limits.max_schedules:,} schedules", "max_schedules")
        if total_bytes > limits.max_recovery_bytes:
            raise self._over_capacity(f"{limits.max_recovery_bytes:,} bytes", "max_recovery_bytes")

    def _over_capacity(self, capacity: str, setting: str) -> StoreError:
        return StoreError(
            f"{self.folder} holds more than {capacity}, so none is loaded:"
            f" remove some, or raise [limits] {setting}",
            code="schedule_capacity",
        )


def _load(path: Path, limits: ContractLimits, repair: bool) -> Resource:
    """Raises RequestError for a good file that only a lowered limit keeps out."""
    data = _read(path, repair)
    try:
        resource = file_format.decode(data, DEFAULT_LIMITS)
    except RequestError as error:
        raise _Corrupt(error) from None
    if file_format.file_name(resource.schedule_id) != path.name:
        raise _Corrupt("its name is not that of its scheduleId")
    if limits != DEFAULT_LIMITS:
        file_format.decode(data, limits)
    file_format.check_size(resource, limits)
    return resource


def _read(path: Path, repair: bool) -> bytes:
    most = DEFAULT_LIMITS.max_record_bytes
    with open(path, "rb", opener=partial(open_private, own_groups=True)) as file:
        if repair and is_shared(os.fstat(file.fileno())):
            os.fchmod(file.fileno(), 0o600)  # Kubernetes' fsGroup adds the group at each mount
        data = file.read(most + 1)
    if len(data) > most:
        raise _Corrupt(f"it is larger than {most:,} bytes")
    return data


def _quarantine(path: Path) -> str:
    try:
        return f"; it is now {_set_aside(path, 'corrupt').name!r}"
    except OSError as error:
        return f"; it cannot be renamed: {error.strerror}"


def _set_aside(path: Path, why: str) -> Path:
    suffix = f"{file_format.SUFFIX}.{why}-{time.time_ns()}"
    stem = os.fsencode(path.stem)[: file_format.MAX_NAME_BYTES - len(suffix)]
    return path.rename(path.with_name(os.fsdecode(stem) + suffix))


@contextmanager
def _as_store_error(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{what}: {error.strerror}") from None
