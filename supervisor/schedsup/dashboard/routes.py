"""The routes behind the login. Most are the API's own, at another path."""

from functools import partial
from typing import Any

from schedsup.contract.resource import Action
from schedsup.dashboard.edits import edit
from schedsup.dashboard.preview import PreviewQuery, preview, zones
from schedsup.dashboard.showing import Output, shown_output
from schedsup.web import wire
from schedsup.web.routes import ROUTES, Call, NoQuery, OutputQuery, Route
from schedsup_actors.clock import WallClock
from schedsup_actors.model.errors import RequestError
from schedsup_actors.system.threads import in_thread

PREFIX = "/dash/v1"

_FROM_THE_API = {
    "getCapabilities": "/schedules/capabilities",
    "getResourceStatus": "/schedules/status",
    "listResources": "/schedules",
    "getResource": "/schedules/{id}",
    "getStatus": "/status",
    "listSessions": "/sessions",
    "getBoard": "/board",
    "getTimeline": "/timeline",
    "getSchedule": "/timetable/{id}",
    "runSchedule": "/timetable/{id}/run",
    "enableSchedule": "/timetable/{id}/enable",
    "disableSchedule": "/timetable/{id}/disable",
    "listRuns": "/runs",
    "cancelRun": "/runs/{id}/cancel",
}
_EDITS: dict[Action, str] = {
    "create": "/schedules",
    "update": "/schedules/{id}",
    "delete": "/schedules/{id}",
    "enable": "/schedules/{id}/enable",
    "disable": "/schedules/{id}/disable",
}
_BY_NAME = {route.name: route for route in ROUTES}


def _moved(name: str, path: str, **changes: Any) -> Route:
    return _BY_NAME[name]._replace(path=PREFIX + path, **changes)


async def _remove(call: Call) -> wire.Deleted:
    """A resource is deleted by its own route, which asks for the revision."""
    if (await call.service.schedule(call.subject)).source != "self":
        raise RequestError("only a self-schedule is removed here", code="schedule_read_only")
    await call.service.remove(call.subject)
    return wire.Deleted(True)


async def _output(shows_private: bool, call: Call) -> Output:
    query: OutputQuery = call.query
    chunk = await call.service.output(call.subject, query.offset)
    return shown_output(chunk, shows_private=shows_private)


async def _preview(wall: WallClock, call: Call) -> dict[str, Any]:
    return await in_thread(preview, call.query, int(wall()))


async def _zones(_: Call) -> dict[str, list[str]]:
    return {"zones": zones()}


def routes(wall: WallClock, *, shows_output: bool) -> list[Route]:
    return [
        *(_moved(name, path) for name, path in _FROM_THE_API.items()),
        *(
            _moved(f"{action}Resource", path, handle=partial(edit, action), query=NoQuery)
            for action, path in _EDITS.items()
        ),
        _moved("removeSchedule", "/timetable/{id}", handle=_remove),
        _moved(
            "getOutput", "/runs/{id}/output", handle=partial(_output, shows_output), data=Output
        ),
        Route(
            "preview", "GET", f"{PREFIX}/preview", "", partial(_preview, wall), dict, PreviewQuery
        ),
        Route("listZones", "GET", f"{PREFIX}/zones", "", _zones, dict),
    ]
