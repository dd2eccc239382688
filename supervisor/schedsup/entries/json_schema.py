"""JSON Schema for tables of keys, from each key's row and the type that a program gives it."""

from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from schedsup.entries.keys import KEYS, TYPES

Json = dict[str, Any]

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}


def table_schema(names: Iterable[str], required: Sequence[str] = ()) -> Json:
    """Of a table that may have these keys. It gives their types; their readers check the rest."""
    properties = {name: _schema(TYPES[name]) | {"description": KEYS[name].help} for name in names}
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _schema(kind: Any) -> Json:
    forms = _forms(kind)
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _forms(kind: Any) -> list[Json]:
    """A type that only Python has, such as `timedelta`, has none."""
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return [form for arg in args for form in _forms(arg)]
    if origin is Literal:
        return [{"enum": list(args)}]
    if origin is Sequence:
        return [{"type": "array", "items": _schema(args[0])}]
    if origin is Mapping:
        return [{"type": "object", "additionalProperties": _schema(args[1])}]
    if kind in (object, Any):
        return [{}]
    return [{"type": _SCALARS[kind]}] if kind in _SCALARS else []
