"""Adds an entry to a TOML config or included file, or removes one, changing no other byte."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import tomli

from schedsup.config.code import declare_entry
from schedsup.config.includes import Includes, Part
from schedsup.config.loader import Config, load_config
from schedsup.config.packing import Packed
from schedsup.config.parsing import is_crontab, parse_config
from schedsup.config.splicing import with_entry, without_entry
from schedsup.entries.pipelines import check_removal
from schedsup.entries.problems import ConfigError, Invalid, Report, file_error
from schedsup.entries.text_files import MAX_CONFIG_BYTES, decode, read_bytes, read_text
from schedsup_actors.model.errors import RequestError, StoreError
from schedsup_actors.system.files import write_atomically

_IS_CRONTAB = "is a crontab, and schedsup edits only TOML"
_NOT_TOML = Invalid("is not TOML, the one format that schedsup edits", "edit it by hand")


def add_entry(
    path: Path,
    file: Path,
    entry: Mapping[str, Any],
    check: Callable[[Config, Mapping[Path, str]], None],
) -> None:
    """Append to `file`, which is the config at `path` or as `find_included` gives it.

    Write only if the whole result is valid, and `check`, given it and the file's text, passes.
    """
    path, file, name = path.absolute(), file.absolute(), entry["name"]

    def check_alone(config: Config) -> None:
        """So that the entry's faults are not given lines that the file does not have."""
        included = None if file == path else file
        declare_entry(config, name, entry.get("when"), entry, included=included)

    def raise_cause(before: bytes) -> None:
        """Of a result that is not valid. It takes another load, which a good edit does without."""
        config = load_config(path, texts={file: decode(before)})
        if name in config.schedules:
            holder = config.include_chains.get(name, (path,))[-1]
            message = f"{holder} already has an entry {name!r}: remove it, or choose another name"
            raise RequestError(message, code="schedule_exists")
        check_alone(config)

    def append(before: bytes) -> bytes:
        fault: ConfigError | Invalid
        try:
            parse_config(file, decode(before))  # only valid TOML can be spliced
            after = with_entry(before.decode(), entry).encode()
            if len(after) > MAX_CONFIG_BYTES:
                raise Invalid("would be too large to read")
            config = load_config(path, texts={file: decode(after)})
        except (ConfigError, Invalid) as error:
            fault = error
        else:
            check_alone(config)
            check(config, {file: decode(after)})
            return after
        raise_cause(before)
        raise fault

    if is_crontab(path):
        fix = "add a line by hand, with `# schedsup: name=NAME` above it"
        raise file_error(path, Invalid(_IS_CRONTAB, fix))
    if not _is_toml(file):
        raise file_error(file, _NOT_TOML)
    path.parent.mkdir(parents=True, exist_ok=True)
    _edit(path, file, append)


def find_included(path: Path, file: Path) -> Path:
    """The name by which the config at `path` knows this file, which may be the config itself."""
    for known in (path, *load_config(path).included):
        if os.path.realpath(known) == os.path.realpath(file):
            return known
    fix = "create it, even empty, where the config's `include` matches it"
    raise file_error(file, Invalid(f"is not a file that {path} includes", fix))


def remove_entry(path: Path, name: str, system_crontab: bool = False) -> bool:
    """Whether the config had it. Its file need only be TOML, so an entry at fault can go too."""
    if _is_toml(path) and not path.exists():
        return False
    file, may_be_followed = (None, False) if is_crontab(path) else _locate(path, name)
    if file:
        if not _is_toml(file):
            raise file_error(file, _NOT_TOML)
        if may_be_followed:
            with suppress(ConfigError):  # then it is at fault already, and this may be the remedy
                check_removal(name, load_config(path).schedules.values())
        return _edit(path, file, partial(_cut, file, name))
    if _is_toml(path):
        return False
    config = load_config(path, system_crontab=system_crontab)
    if line := config.crontab_lines.get(name):
        fix = "delete this line and its `# schedsup:` lines by hand, or use `schedule disable`"
        raise file_error(path, Invalid(_IS_CRONTAB, fix, line.number))
    return False


def _cut(file: Path, name: str, before: bytes) -> bytes:
    parse_config(file, decode(before))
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


def _locate(path: Path, name: str) -> tuple[Path | None, bool]:
    """The one of the config's files that has this entry, and whether any `after` holds its name."""
    report = Report(path)
    try:
        document, find_lines = parse_config(path, read_text(path, MAX_CONFIG_BYTES))
    except Invalid as fault:
        report.add((), None, None, fault)
        document, find_lines = None, dict
    report.locate_with(find_lines)
    includes = Includes(path, path.parent, report)
    includes.read(Part((), document if isinstance(document, dict) else {}))
    files, is_named = [], False
    for part in includes.parts:
        if isinstance(entries := part.sections.get("entries"), list | Packed):
            if name in map(_name_of, entries):
                files.append((path, *part.chain)[-1])
            is_named |= any(
                isinstance(e, dict) and name in str(e.get("after", "")) for e in entries
            )
    if len(files) > 1:
        message = f'has an entry named "{name}", as has {files[1]}'
        raise file_error(files[0], Invalid(message, "remove one by hand"))
    report.check()  # a file that cannot be read may have it, or a step that comes after it
    return (files[0] if files else None), is_named


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _meaning(content: bytes) -> tuple[dict[str, Any], list[object]]:
    document = tomli.loads(decode(content), parse_float=str)  # a NaN must equal itself
    entries = document.pop("entries") if isinstance(document.get("entries"), list) else []
    return document, entries


def _name_of(entry: object) -> str | None:
    name = entry.get("name") if isinstance(entry, dict) else None
    return name.strip() if isinstance(name, str) else None


def _edit(config: Path, path: Path, change: Callable[[bytes], bytes]) -> bool:
    """Under one lock for all of a config's files, since a name must be free in all of them."""
    target = Path(os.path.realpath(path))  # a link stays a link
    try:
        with lock_folder(Path(os.path.realpath(config)).parent):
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
