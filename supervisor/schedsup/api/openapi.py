"""The OpenAPI document, from the route table and the structs."""

from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.routing import compile_path

from schedsup.contract.resource import Resource
from schedsup.web import wire
from schedsup.web.routes import ROUTES, Route

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_EXAMPLE = {"sessionRef": "review", "cron": "30 9 * * 1-5", "prompt": "Review the open work."}


@cache
def document() -> Json:
    types = [wire.Failure, *(route.data for route in ROUTES)]
    (failure, *data), schemas = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    _, envelope = msgspec.json.schema_components([wire.Envelope])
    schemas |= envelope | {"ResourceInput": _input(schemas[Resource.__name__])}
    paths: dict[str, Json] = {}
    for route, schema in zip(ROUTES, data, strict=True):
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema, failure)
    return {
        "openapi": "3.1.0",
        "info": {"title": "schedsup", "version": wire.API_VERSION},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": {name: _without_nulls(schema) for name, schema in schemas.items()},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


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
    if field.get("default", ...) is not None:
        return field
    kinds: list[Json] = [kind for kind in field["anyOf"] if kind != {"type": "null"}]
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _operation(route: Route, data: Json, failure: Json) -> Json:
    envelope = {"$ref": _REFERENCE.format(name="Envelope")}
    success = {"allOf": [envelope, {"required": ["data"], "properties": {"data": data}}]}
    answer = {"description": HTTPStatus(route.status).phrase, "content": _content(success)}
    operation: Json = {
        "operationId": route.name,
        "summary": route.summary,
        "parameters": _parameters(route),
        "responses": {
            str(route.status): answer,
            "default": {"description": "`error.code` says why", "content": _content(failure)},
        },
    }
    if route.data is Resource:
        operation["responses"][str(route.status)]["headers"] = {
            "ETag": {"required": True, "schema": {"type": "string"}}
        }
    if route.action in ("create", "update"):
        body = {"$ref": _REFERENCE.format(name="ResourceInput")}
        operation["requestBody"] = {"required": True, "content": _content(body, example=_EXAMPLE)}
    if struct := route.parameter_in("body"):
        schema = _without_nulls(msgspec.json.schema(struct.kind)["$defs"][struct.kind.__name__])
        operation["requestBody"] = {
            "required": bool(schema["required"]),
            "content": _content(schema),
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
    found.append(("X-Request-Id", "header", False, text))
    return [dict(zip(("name", "in", "required", "schema"), row, strict=True)) for row in found]
