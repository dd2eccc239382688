"""A browser's edits of resources, as the service's."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from schedsup.api import wire
from schedsup.api.bodies import decode_json
from schedsup.api.routes import Call
from schedsup.contract import fields
from schedsup.contract.editor import KEY_LIFE_MS
from schedsup.contract.limits import MAX_INTEGER
from schedsup.contract.resource import PRIVATE, Action, Edit, Resource
from schedsup.contract.validation import check_id
from schedsup.dashboard.memory import ExpiringStore
from schedsup.service import Service
from schedsup_actors.clock import WallClock


def _schedule(value: object, place: str) -> dict[str, Any]:
    """What was read may be sent back as it is."""
    if not isinstance(value, dict):
        raise fields.invalid(place, "must be an object")
    return {key: item for key, item in value.items() if key != "promptConfigured"}


_KEYS: dict[str, fields.Reader] = {
    "expectedRevision": fields.integer(0, MAX_INTEGER),
    "schedule": _schedule,
}


def _read_edit(action: Action, call: Call) -> Edit:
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
    return Edit(action, schedule_id, schedule, agreed, key)


class Edits:
    def __init__(self, answers: ExpiringStore, wall: WallClock) -> None:
        self._answers = answers
        self._wall = wall

    async def apply(self, action: Action, call: Call) -> Resource | wire.Deleted:
        edit = _read_edit(action, call)
        if action == "update" and "prompt" not in edit.body:
            resource = await self._update_keeping_prompt(call.service, edit)
        else:
            resource = await call.service.edit(edit)
        return wire.Deleted(True) if resource is None else resource

    async def _update_keeping_prompt(self, service: Service, edit: Edit) -> Resource | None:
        """The service knows a replay only while the prompt is the same, so keep the answer."""
        request = msgspec.json.encode((edit.schedule_id, edit.key, edit.body), order="sorted")
        digest, now_ms = hashlib.sha256(request).hexdigest(), int(self._wall())
        if first := await self._answers.get(digest, now_ms):
            return msgspec.json.decode(first, type=Resource)
        stored = await service.resource(edit.schedule_id)
        revision = edit.revision if edit.revision == stored.revision else None  # of that prompt
        body = edit.body | {"prompt": stored.prompt}
        if answer := await service.edit(replace(edit, body=body, revision=revision)):
            kept = msgspec.json.encode(replace(answer, prompt=PRIVATE))
            await self._answers.put(digest, kept, now_ms + KEY_LIFE_MS)
        return answer
