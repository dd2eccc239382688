"""A browser's edits of resources, as the service's."""

from typing import Any

from schedsup.contract import fields
from schedsup.contract.limits import MAX_INTEGER
from schedsup.contract.resource import Action, Edit, Resource
from schedsup.contract.validation import check_id
from schedsup.web import wire
from schedsup.web.bodies import decode_json
from schedsup.web.routes import Call, apply


def _schedule(value: object, place: str) -> dict[str, Any]:
    """What was read may be sent back as it is."""
    if not isinstance(value, dict):
        raise fields.invalid(place, "must be an object")
    return {key: item for key, item in value.items() if key != "promptConfigured"}


_KEYS: dict[str, fields.Reader] = {
    "expectedRevision": fields.integer(0, MAX_INTEGER),
    "schedule": _schedule,
}


async def edit(action: Action, call: Call) -> Resource | wire.Deleted:
    key = wire.check_key(call.headers.get("idempotency-key", ""))
    defines = action in ("create", "update")
    given = decode_json(call.body) if call.body or defines else {}
    body = fields.table(_KEYS, ("schedule",) if defines else ())(given, "body")
    schedule = body["schedule"] if defines else None
    schedule_id = check_id(
        body["schedule"].get("scheduleId") if action == "create" else call.subject
    )
    revision = wire.revision_in(call.headers.get("if-match", ""), schedule_id)
    unless_given = revision if action in ("enable", "disable") else None
    # None matches no revision. The service refuses it, since a replay and a 404 come first.
    agreed = revision if body.get("expectedRevision", unless_given) == revision else None
    keeps_prompt, created_at = action == "update", wire.created_at_in(call.headers)
    change = Edit(action, schedule_id, schedule, agreed, key, keeps_prompt, created_at)
    return await apply(call.service, change)
