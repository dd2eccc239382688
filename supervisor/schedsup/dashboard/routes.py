"""The routes behind the login: the route table's rows that name a path here, and a few more."""

from functools import partial
from typing import Any

from schedsup.contract import fields
from schedsup.contract.limits import MAX_INTEGER
from schedsup.contract.resource import Edit
from schedsup.contract.validation import check_id
from schedsup.dashboard.preview import PreviewQuery, preview, zones
from schedsup.dashboard.redaction import Output, Transcript, redact_output, redact_transcript
from schedsup.web import wire
from schedsup.web.bodies import decode_json
from schedsup.web.handlers import Call, Endpoint, Handler, endpoint_of
from schedsup.web.routes import ROUTES, NoQuery, Route
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError
from schedsup_actors.system.threads import in_thread

PREFIX = "/dash/v1"


def endpoints(wall: WallClock, *, shows_output: bool) -> list[Endpoint]:
    own_handlers: dict[str, Handler] = {
        "removeSchedule": _remove,
        "getOutput": partial(_output, shows_output),
        "getTranscript": partial(_transcript, shows_output),
    }
    found = [
        Endpoint("GET", f"{PREFIX}/preview", partial(_preview, wall), PreviewQuery),
        Endpoint("GET", f"{PREFIX}/zones", _zones),
    ]
    for route in ROUTES:
        if route.dashboard is None:
            continue
        endpoint = endpoint_of(route)._replace(path=PREFIX + route.dashboard)
        if route.action is not None:
            endpoint = endpoint._replace(handle=partial(_edit, route), query=NoQuery)
        found.append(endpoint._replace(handle=own_handlers.get(route.name, endpoint.handle)))
    return found


async def _remove(call: Call) -> wire.Deleted:
    """A resource is deleted by its own route, which asks for the revision."""
    if (await call.service.schedule(call.subject)).source != "self":
        raise RequestError("only a self-schedule is removed here", code="schedule_read_only")
    await call.service.remove(call.subject)
    return wire.Deleted(True)


async def _output(shows_private: bool, call: Call) -> Output:
    chunk = await call.service.output(call.subject, call.query.offset)
    return redact_output(chunk, shows_private=shows_private)


async def _transcript(shows_private: bool, call: Call) -> Transcript:
    chunk = await call.service.transcript(call.subject, call.query.offset)
    return redact_transcript(chunk, shows_private=shows_private)


async def _preview(wall: WallClock, call: Call) -> dict[str, Any]:
    return await in_thread(preview, call.query, int(wall()))


async def _zones(_: Call) -> dict[str, list[str]]:
    return {"zones": zones()}


def _schedule(value: object, place: str) -> dict[str, Any]:
    """What was read may be sent back as it is."""
    if not isinstance(value, dict):
        raise fields.invalid(place, "must be an object")
    return {key: item for key, item in value.items() if key != "promptConfigured"}


_EDIT_KEYS: dict[str, fields.Reader] = {
    "expectedRevision": fields.integer(0, MAX_INTEGER),
    "schedule": _schedule,
}


async def _edit(route: Route, call: Call) -> object:
    """A browser sends the ID and the revision in a body around the resource."""
    action = route.action
    assert action is not None
    key = wire.check_key(call.headers.get("idempotency-key", ""))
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
