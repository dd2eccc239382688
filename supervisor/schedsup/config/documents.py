"""Reads the files in which people write resources, and the prompt files that those name."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from schedsup.contract import fields
from schedsup.contract.private_files import open_private
from schedsup.entries.problems import Invalid, with_paste_hint
from schedsup.entries.text_files import MIB, read_text
from schedsup_actors.model.errors import RequestError

MAX_DOCUMENT_BYTES = 128 * MIB

# In YAML, any other key's unquoted value is text, so that `id: 4.10` keeps its digits.
TYPED_KEYS = ("enabled", "jitterMs", "maxAdmissionDelayMs", "maxRuns", "expectedRevision")

_FILE_NAME = re.compile(r"[\w./-]+\.\w+", re.ASCII)


def read_document(path: str | os.PathLike[str], *, private: bool) -> object:
    """JSON if it is named `.json`, else YAML. A private one must be the owner's alone."""
    path = Path(path)
    try:
        text = read_text(path, MAX_DOCUMENT_BYTES, open_private if private else None)
        return _parse(text, path.suffix.lower())
    except Invalid as fault:
        error = _refusal(path, fault)
    raise error  # out here, it has no parser's exception, and so no text, as its context


def read_prompt_file(path: str | os.PathLike[str]) -> str:
    try:
        return read_text(Path(path), MIB, open_private)
    except Invalid as fault:
        error = _refusal(Path(path), fault)
    raise error


def with_prompt_file(body: object, folder: Path) -> dict[str, Any]:
    """The body, with the text of its `promptFile` as its `prompt`."""
    if not isinstance(body, Mapping):
        raise fields.invalid("", "must be an object")
    result = {key: value for key, value in body.items() if key != "promptFile"}
    if "promptFile" in body:
        name = fields.short_text(4096)(body["promptFile"], "promptFile")
        if "prompt" in body:
            raise fields.invalid("promptFile", "cannot stand beside prompt: keep one")
        # Path.expanduser raises for an unknown user; this leaves a path that is not found.
        result["prompt"] = read_prompt_file(folder / os.path.expanduser(name))  # noqa: PTH111
    return result


def _parse(text: str, suffix: str) -> object:
    try:
        if suffix == ".json":
            return _parse_json(text)
        from schedsup.config.yaml_file import parse, with_types

        return with_types(parse(text), TYPED_KEYS)
    except Invalid as fault:
        raise with_paste_hint(fault, text) from None


def _parse_json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        message = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        raise Invalid(message, line=error.lineno) from None
    except RecursionError:
        raise Invalid("is nested too deeply") from None
    except ValueError:
        raise Invalid("holds a number that is too long") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(result := dict(pairs)) < len(pairs):
        raise Invalid("gives a key twice in one object", "keep one")
    return result


def _is_file_name(path: Path) -> bool:
    """What does not exist, and looks like no file, may be a prompt given in place of its file."""
    if os.path.lexists(path):
        return True
    folder = next(filter(os.path.lexists, path.parents), path.anchor)
    return _FILE_NAME.fullmatch(path.relative_to(folder).as_posix()) is not None


def _refusal(path: Path, fault: Invalid) -> RequestError:
    place = str(path) if _is_file_name(path) else "the named file"
    head = f"{place}:{fault.line}:" if fault.line else place
    fix = f" ({fault.fix})" if fault.fix else ""
    return RequestError(f"{head} {fault.message}{fix}", code="invalid_schedule")
