"""The format of a resource's file: its name, its JSON and its size limit."""

import hashlib
import sys
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from schedsup.contract.fields import invalid, table
from schedsup.contract.limits import MAX_INTEGER, ContractLimits
from schedsup.contract.resource import Resource
from schedsup.contract.validation import read_resource

MAX_NAME_BYTES = 255
SUFFIX = ".json"


def file_name(schedule_id: str) -> str:
    """The ID and `.json`. Where that cannot be a name, a digest stands for part of the ID."""
    name = schedule_id + SUFFIX
    if len(name) <= MAX_NAME_BYTES and not (sys.platform == "win32" and ":" in name):
        return name
    digest = hashlib.sha256(schedule_id.encode()).hexdigest()
    return f"{schedule_id[:128].replace(':', '_')}~{digest}{SUFFIX}"  # no ID holds a tilde


def encode(resource: Resource) -> bytes:
    return msgspec.json.encode({"formatVersion": 1, "resource": resource}) + b"\n"


def record_bytes(resource: Resource) -> int:
    """The most that its file can grow to without an update, so that a disable always fits."""
    widest = replace(resource, enabled=False, revision=MAX_INTEGER, next_trigger_at=None)
    return len(encode(widest))


def check_size(resource: Resource, limits: ContractLimits) -> int:
    if (size := record_bytes(resource)) > limits.max_record_bytes:
        fault = f"takes more than {limits.max_record_bytes:,} bytes as JSON"
        raise invalid("", fault, "schedule_too_large")
    return size


def decode(data: bytes, limits: ContractLimits) -> Resource:
    """Raises RequestError."""
    readers = {"formatVersion": _version, "resource": lambda value, _: read_resource(value, limits)}
    resource: Resource = table(readers, tuple(readers))(_parse(data), "")["resource"]
    return resource


def _parse(data: bytes) -> object:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(data.decode("utf-8-sig"))
    raise invalid("the file", "is not valid JSON in UTF-8")


def _version(value: object, place: str) -> None:
    if value != 1 or isinstance(value, bool):
        raise invalid(place, "is not 1, the only one that is supported")
