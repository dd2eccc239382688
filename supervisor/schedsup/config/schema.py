"""The JSON Schema of a config, for editors."""

from schedsup.config import settings
from schedsup.entries import values
from schedsup.entries.json_schema import Json, table_schema
from schedsup.entries.keys import KEYS, Use, readers

_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}
_ZERO: Json = {"const": 0}  # the one duration that needs no unit


def config_schema() -> Json:
    """In draft 7, which editors know best. An included file fits it too."""
    sections = {
        name: _table({key: _setting(name, key, *row) for key, row in known.items()})
        for name, known in settings.SECTIONS.items()
    }
    properties = {
        "include": _TEXTS | {"description": "Files or globs with more entries and sessions."},
        "defaults": _keys(Use.DEFAULTS),
        "sessions": {"type": "object", "additionalProperties": _keys(Use.SESSION)},
        "entries": {"type": "array", "items": _keys(Use.ENTRY, "name")},
        **sections,
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "schedsup config"}
    return head | _table(properties)


def _table(properties: Json) -> Json:
    """YAML's empty table is a null."""
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _keys(use: Use, *required: str) -> Json:
    schema = table_schema(readers(use), required)
    properties = schema["properties"]
    for name, read in readers(use).items():
        if read is values.duration:
            properties[name] = {"anyOf": [_TEXT, _ZERO], "description": KEYS[name].help}
    return schema if required else _table(properties)


def _setting(section: str, key: str, field: str, read: values.Reader) -> Json:
    if read is values.flag:
        return {"type": "boolean"}
    if read is settings.paths:
        return _TEXTS
    if read is settings.table:
        return {"type": "object"}
    if field.endswith("_bytes"):
        return {"type": ["string", "integer"]}
    if field.endswith("_ms") and not key.endswith("_ms"):
        return {"anyOf": [_TEXT, _ZERO]}
    return {"type": "integer"} if section == "limits" else _TEXT
