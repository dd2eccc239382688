"""The routes behind the login: the route table's rows that name a path here, and a few more."""

from functools import partial
from typing import Any

from schedsup.dashboard.edits import ENTRY_HANDLERS, edit_resource
from schedsup.dashboard.preview import PreviewQuery, preview, zones
from schedsup.dashboard.redaction import Output, Transcript, redact_output, redact_transcript
from schedsup.web import wire
from schedsup.web.handlers import Call, Endpoint, Handler, endpoint_of
from schedsup.web.routes import ROUTES, NoQuery
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError
from schedsup_actors.system.threads import in_thread

PREFIX = "/dash/v1"


def endpoints(wall: WallClock, *, shows_output: bool) -> list[Endpoint]:
    own_handlers: dict[str, Handler] = {
        "removeSchedule": _remove,
        **ENTRY_HANDLERS,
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
            endpoint = endpoint._replace(handle=partial(edit_resource, route), query=NoQuery)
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
