"""Adds an entry to a TOML config, or removes one, leaving every other byte as it is."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli

from schedsup.config.code import declare_entry
from schedsup.config.loader import is_crontab, load_config, parse_config
from schedsup.config.splicing import with_entry, without_entry
from schedsup.entries.problems import Invalid, file_error
from schedsup.entries.text_files import MAX_CONFIG_BYTES, decode, read_bytes
from schedsup_actors.model.errors import RequestError, StoreError
from schedsup_actors.system.files import write_atomically

_IS_CRONTAB = "is a crontab, and schedsup edits only TOML"
_NOT_TOML = Invalid("is not TOML, the one format that schedsup edits", "edit it by hand")


def add_entry(path: Path, entry: Mapping[str, Any], check: Callable[[str], None]) -> None:
    """Write only if the whole result is valid, and `check`, given its text, does not raise."""

    def append(before: bytes) -> bytes:
        config = load_config(path, text=decode(before))
        if (name := entry["name"]) in config.schedules:
            message = f"{path} already has an entry {name!r}: remove it, or choose another name"
            raise RequestError(message, code="schedule_exists")
        # On its own first, so that its faults are not given lines that the file does not have.
        declare_entry(config, name, entry.get("when"), entry)
        after = with_entry(before.decode(), entry).encode()
        if len(after) > MAX_CONFIG_BYTES:
            raise Invalid("would be too large to read")
        load_config(path, text=decode(after))
        check(decode(after))
        return after

    if is_crontab(path):
        fix = "add a line by hand, with `# schedsup: name=NAME` above it"
        raise file_error(path, Invalid(_IS_CRONTAB, fix))
    if not _is_toml(path):
        raise file_error(path, _NOT_TOML)
    path.parent.mkdir(parents=True, exist_ok=True)
    _edit(path, append)


def remove_entry(path: Path, name: str, system_crontab: bool = False) -> bool:
    """Whether the file had it. The file need only be TOML, so an entry at fault can go too."""

    def cut(before: bytes) -> bytes:
        parse_config(path, decode(before))
        rest, entries = _meaning(before)
        found = [index for index, entry in enumerate(entries) if _name_of(entry) == name]
        if not found:
            return before
        if len(found) > 1:
            raise Invalid(f'has {len(found)} entries named "{name}"', "remove one by hand")
        del entries[found[0]]
        try:
            after = without_entry(before.decode(), found[0]).encode()
            if _meaning(after) == (rest, entries):
                return after
        except (tomli.TOMLDecodeError, IndexError):
            pass
        raise Invalid("is laid out so that this entry cannot be cut out", "remove it by hand")

    if _is_toml(path):
        return path.exists() and _edit(path, cut)
    config = load_config(path, system_crontab=system_crontab)
    if line := config.crontab_lines.get(name):
        fix = "delete this line and its `# schedsup:` lines by hand, or use `schedule disable`"
        raise file_error(path, Invalid(_IS_CRONTAB, fix, line.number))
    if name in config.schedules:
        raise file_error(path, _NOT_TOML)
    return False


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _meaning(content: bytes) -> tuple[dict[str, Any], list[object]]:
    document = tomli.loads(decode(content), parse_float=str)  # a NaN must equal itself
    entries = document.pop("entries") if isinstance(document.get("entries"), list) else []
    return document, entries


def _name_of(entry: object) -> str | None:
    name = entry.get("name") if isinstance(entry, dict) else None
    return name.strip() if isinstance(name, str) else None


def _edit(path: Path, change: Callable[[bytes], bytes]) -> bool:
    target = Path(os.path.realpath(path))  # a link stays a link
    try:
        with lock_folder(target.parent):
            before = _read(target)
            if (after := change(before)) == before:
                return False
            _write(target, before, after)
            return True
    except Invalid as fault:
        refusal = fault
    raise file_error(path, refusal)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """The lock is on the folder: a file's would be lost with the file that is replaced."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(folder / ".schedsup.lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _read(path: Path) -> bytes:
    return read_bytes(path, MAX_CONFIG_BYTES) if os.path.lexists(path) else b""


def _write(path: Path, before: bytes, after: bytes) -> None:
    if _read(path) != before:  # an editor takes no lock
        raise StoreError(f"{path} was changed meanwhile: try again", code="config_changed")
    if path.exists() and not os.access(path, os.W_OK):
        raise StoreError(f"{path} is read-only", code="config_unwritable")
    try:
        write_atomically(path, after, keep_access=True)
    except OSError as error:
        message = f"cannot replace {path}: {error.strerror}"
        raise StoreError(message, code="config_unwritable") from None
