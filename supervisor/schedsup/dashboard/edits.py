"""The form's routes. They take what a person types, and answer with only what the form shows."""

from typing import Any

from schedsup.contract import fields
from schedsup.contract.limits import MAX_INTEGER
from schedsup.contract.resource import Edit
from schedsup.contract.validation import check_id
from schedsup.dashboard.typed import as_cron, as_milliseconds
from schedsup.entries import payloads
from schedsup.entries.keys import CONTENT_KEYS, Use, readers
from schedsup.entries.problems import Invalid
from schedsup.service.entries import Conditions, EntryState, EntryView
from schedsup.web import wire
from schedsup.web.bodies import decode_json
from schedsup.web.handlers import Call, Handler
from schedsup.web.routes import Route

_SHOWN = {*readers(Use.BEARER), "jitter", *EntryState.__struct_fields__} - {*CONTENT_KEYS, "last"}
_TYPED = {"cron": as_cron, "jitterMs": as_milliseconds, "maxAdmissionDelayMs": as_milliseconds}


async def _read_entry(call: Call) -> EntryView:
    entry = await call.service.entry(call.subject)
    return _shown(entry) | {"has_prompt": "prompt" in entry, "has_payload": "payload" in entry}


async def _create_entry(call: Call) -> EntryView:
    """It never replaces one, which would lose the keys that a browser is not sent."""
    if_absent = Conditions(if_absent=True)
    made = await call.service.put_entry(call.subject, _entry_keys(call), _key(call), if_absent)
    return _shown(made.entry)


async def _amend_entry(call: Call) -> EntryView:
    as_read = wire.conditions_in(call.headers) or Conditions(())  # no ETag matches none
    entry = await call.service.amend_entry(call.subject, _entry_keys(call), _key(call), as_read)
    return _shown(entry)


ENTRY_HANDLERS: dict[str, Handler] = {
    "getEntry": _read_entry,
    "putEntry": _create_entry,
    "amendEntry": _amend_entry,
}


def _shown(entry: EntryView) -> EntryView:
    return {key: value for key, value in entry.items() if key in _SHOWN}


def _key(call: Call) -> str:
    return wire.check_key(call.headers.get("idempotency-key", ""))


def _entry_keys(call: Call) -> dict[str, Any]:
    """A payload comes as its JSON text, since a browser's parser would round a 64-bit ID."""
    if not isinstance(keys := decode_json(call.body), dict):
        raise fields.invalid("body", "must be an object")
    if (text := keys.get("payload")) is None:
        return keys
    try:
        return keys | {"payload": payloads.from_json(fields.text(text, "payload"))}
    except Invalid:
        raise fields.invalid("payload", 'must be JSON, such as {"customer": 42}') from None


def _schedule(value: object, place: str) -> dict[str, Any]:
    """What was read may be sent back as it is."""
    if not isinstance(value, dict):
        raise fields.invalid(place, "must be an object")
    return {
        key: _TYPED[key](item, key) if key in _TYPED and isinstance(item, str) else item
        for key, item in value.items()
        if key != "promptConfigured"
    }


_EDIT_KEYS: dict[str, fields.Reader] = {
    "expectedRevision": fields.integer(0, MAX_INTEGER),
    "schedule": _schedule,
}


async def edit_resource(route: Route, call: Call) -> object:
    """A browser sends the ID and the revision in a body around the resource."""
    action = route.action
    assert action is not None
    key = _key(call)
    defines = action in ("create", "update")
    given = decode_json(call.body) if call.body or defines else {}
    body = fields.table(_EDIT_KEYS, ("schedule",) if defines else ())(given, "body")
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
    return route.wrap(await call.service.edit(change))
