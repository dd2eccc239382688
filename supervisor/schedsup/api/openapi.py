"""The OpenAPI document, from the route table and the structs."""

from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.routing import compile_path

from schedsup.contract.resource import Resource
from schedsup.entries.json_schema import table_schema
from schedsup.entries.keys import SECRET_KEYS, Use, readers
from schedsup.entries.pipelines import STEP_KEYS
from schedsup.service.entries import EntryBatch, EntryChanges, EntryInput, EntryState, EntryView
from schedsup.web import wire
from schedsup.web.routes import ROUTES, Route

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_EXAMPLE = {"sessionRef": "review", "cron": "30 9 * * 1-5", "prompt": "Review the open work."}
_ENTRY = {"when": "in 14d", "session": "review", "prompt": "Review the open work."}
_EXAMPLES = {
    EntryInput: _ENTRY,
    EntryChanges: {"when": "in 7d", "description": None},
    EntryBatch: {"put": [{"name": "review:42", **_ENTRY}]},
}


@cache
def document() -> Json:
    types = [wire.Failure, EntryState, *(route.data for route in ROUTES)]
    (failure, _, *data), schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    _, envelope = msgspec.json.schema_components([wire.Envelope])
    schemas |= envelope | {"ResourceInput": _input(schemas[Resource.__name__])}
    schemas = {name: _without_nulls(schema) for name, schema in schemas.items()}
    entries = _entry_schemas(schemas.pop(EntryState.__name__))
    paths: dict[str, Json] = {}
    for route, schema in zip(ROUTES, data, strict=True):
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema, failure)
    return {
        "openapi": "3.1.0",
        "info": {"title": "schedsup", "version": wire.API_VERSION},
        "security": [{"bearer": []}],
        "paths": _with_references(paths, entries),
        "components": {
            "schemas": _with_references(schemas, entries) | entries,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry_schemas(state: Json) -> dict[str, Json]:
    def with_state(table: Json) -> Json:
        read_only = {k: field | {"readOnly": True} for k, field in state["properties"].items()}
        return table | {"properties": table["properties"] | read_only}

    shown = [name for name in readers(Use.ENTRY) if name not in (*SECRET_KEYS, *STEP_KEYS)]
    changes = table_schema(readers(Use.BEARER), [])
    or_null = {k: {"anyOf": [key, {"type": "null"}]} for k, key in changes["properties"].items()}
    return {
        "EntryChanges": with_state(changes | {"properties": or_null}),
        "Entry": with_state(table_schema(shown, ["name", "when", *state["required"]])),
        "EntryInput": with_state(table_schema(readers(Use.BEARER), ["when"])),
        "NamedEntryInput": with_state(table_schema(readers(Use.BEARER), ["name", "when"])),
    }


def _with_references(node: Any, schemas: dict[str, Json]) -> Any:
    """A plain object that has the title of one of these stands for it."""
    match node:
        case {"title": str(title)} if title in schemas:
            return {"$ref": _REFERENCE.format(name=title)}
        case dict():
            return {key: _with_references(item, schemas) for key, item in node.items()}
        case list():
            return [_with_references(item, schemas) for item in node]
    return node


def _inlined(node: Any, structs: dict[str, Json]) -> Any:
    """With each struct in place of its reference, which would dangle inside the document."""
    match node:
        case {"$ref": str(path)}:
            return _inlined(_without_nulls(structs[path.rpartition("/")[2]]), structs)
        case dict():
            return {key: _inlined(item, structs) for key, item in node.items()}
        case list():
            return [_inlined(item, structs) for item in node]
    return node


def _input(resource: Json) -> Json:
    return resource | {
        "title": "ResourceInput",
        "description": "Omitted policies take their defaults. Server-owned fields are ignored.",
        "properties": resource["properties"] | {"expectedRevision": {"type": "integer"}},
        "required": list(_EXAMPLE),
    }


def _without_nulls(schema: Json) -> Json:
    """A field that defaults to None is left out, never sent as null."""
    return schema | {"properties": {k: _not_null(v) for k, v in schema["properties"].items()}}


def _not_null(field: Json) -> Json:
    if field.get("default", ...) is not None or "anyOf" not in field:
        return field
    kinds: list[Json] = [kind for kind in field["anyOf"] if kind != {"type": "null"}]
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _operation(route: Route, data: Json, failure: Json) -> Json:
    envelope = {"$ref": _REFERENCE.format(name="Envelope")}
    success = {"allOf": [envelope, {"required": ["data"], "properties": {"data": data}}]}
    answer: Json = {"description": HTTPStatus(route.status).phrase, "content": _content(success)}
    operation: Json = {
        "operationId": route.name,
        "summary": route.summary,
        "parameters": _parameters(route),
        "responses": {
            str(route.status): answer,
            "default": {"description": "`error.code` says why", "content": _content(failure)},
        },
    }
    if route.data in (Resource, EntryView):
        answer["headers"] = {"ETag": {"required": True, "schema": {"type": "string"}}}
    if route.may_create:
        operation["responses"]["201"] = answer | {"description": HTTPStatus.CREATED.phrase}
    if route.action in ("create", "update"):
        body = {"$ref": _REFERENCE.format(name="ResourceInput")}
        operation["requestBody"] = {"required": True, "content": _content(body, example=_EXAMPLE)}
    if given := route.parameter_in("body"):
        schema = msgspec.json.schema(given.kind)
        schema = _inlined(schema, schema.get("$defs", {}))
        example = {"example": _EXAMPLES[given.kind]} if given.kind in _EXAMPLES else {}
        operation["requestBody"] = {
            "required": given.default is not None,
            "content": _content(schema, **example),
        }
    return operation


def _content(schema: Json, **more: object) -> Json:
    return {"application/json": {"schema": schema, **more}}


def _parameters(route: Route) -> list[Json]:
    text = {"type": "string", "minLength": 1}
    query = msgspec.json.schema(route.query)["$defs"][route.query.__name__]["properties"]
    found = [(name, "path", True, text) for name in compile_path(route.path)[2]]
    found += [(name, "query", False, _not_null(field)) for name, field in query.items()]
    if route.action or route.parameter_in("key"):
        key = text | {"pattern": wire.KEY_PATTERN}
        found.append(("Idempotency-Key", "header", bool(route.action), key))
    if route.action not in (None, "create"):
        found.append(("If-Match", "header", True, text))
        found.append((wire.CREATED_AT, "header", False, text | {"format": "date-time"}))
    if route.parameter_in("conditions"):
        found.append(("If-Match", "header", False, text))
        found.append(("If-None-Match", "header", False, {"enum": ["*"]}))
    found.append(("X-Request-Id", "header", False, text))
    return [dict(zip(("name", "in", "required", "schema"), row, strict=True)) for row in found]
