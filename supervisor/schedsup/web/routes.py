"""The route table. The app and the OpenAPI document are both made from it."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta, Struct, ValidationError, convert

from schedsup.contract.resource import Action, Edit, Resource, ResourceStatus
from schedsup.contract.validation import check_id
from schedsup.service.board_views import Board, BoardQuery, Timeline, TimelineQuery
from schedsup.service.protocol import Control, Service
from schedsup.service.views import (
    Limitation,
    OutputChunk,
    RecordView,
    ScheduleView,
    SelfScheduleRequest,
    SelfScheduleView,
    StatusView,
)
from schedsup.web import wire
from schedsup.web.bodies import decode_json
from schedsup_actors.model.errors import RequestError

T = TypeVar("T")

RUN_ROUTES = "/v1/self"  # under this, the bearer is a run's token, which opens nothing else

Limit = Annotated[int, Meta(ge=1, le=wire.MAX_PAGE)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class NoQuery(Struct):
    pass


class ResourcesQuery(Struct):
    session: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    after: str | None = None


class UpdateQuery(Struct):
    keep_prompt: bool = False  # if the body has none


class TimetableQuery(Struct):
    limit: Limit = 100
    after: str | None = None


class RunsQuery(Struct):
    schedule: str | None = None
    limit: Limit = 50
    before: str | None = None


class OutputQuery(Struct):
    offset: Count = 0


class Call(Struct, frozen=True):
    """A request that has been let in and read."""

    service: Service
    subject: str  # the path's parameter, decoded
    query: Any
    headers: Mapping[str, str]
    body: bytes
    token: str  # the bearer

    def __repr__(self) -> str:
        return f"Call({self.subject!r})"


class Route(NamedTuple):
    name: str
    method: str
    path: str
    summary: str
    handle: Callable[[Call], Awaitable[object]]
    data: Any  # the type of what `handle` returns
    query: type[Struct] = NoQuery
    action: Action | None = None
    status: int = 200
    body: type[Struct] | None = None  # unless it is a resource


async def _capabilities(call: Call) -> dict[str, Any]:
    return await call.service.capabilities()


async def _resources(call: Call) -> wire.Resources:
    query = call.query
    return wire.Resources(await call.service.resources(query.session, query.limit, query.after))


async def _resource_status(call: Call) -> ResourceStatus:
    return await call.service.resource_status()


async def _resource(call: Call) -> Resource:
    return await call.service.resource(call.subject)


async def _edit(action: Action, call: Call) -> Resource | wire.Deleted:
    check_id(call.subject)
    key = wire.check_key(call.headers.get("idempotency-key", ""))
    body = decode_json(call.body) if action in ("create", "update") else None
    # The service judges the revision, since a replay and a 404 come before a 412.
    revision = wire.revision_in(call.headers.get("if-match", ""), call.subject)
    keeps_prompt = action == "update" and call.query.keep_prompt
    created_at = wire.created_at_in(call.headers)
    edit = Edit(action, call.subject, body, revision, key, keeps_prompt, created_at)
    return await apply(call.service, edit)


async def apply(service: Service, edit: Edit) -> Resource | wire.Deleted:
    resource = await service.edit(edit)
    return wire.Deleted(True) if resource is None else resource


async def _status(call: Call) -> StatusView:
    return await call.service.status()


async def _sessions(call: Call) -> wire.Sessions:
    return wire.Sessions(await call.service.sessions())


async def _timetable(call: Call) -> wire.Timetable:
    return wire.Timetable(await call.service.timetable(call.query.limit, call.query.after))


async def _schedule(call: Call) -> ScheduleView:
    return await call.service.schedule(call.subject)


async def _board(call: Call) -> Board:
    return await call.service.board(call.query)


async def _timeline(call: Call) -> Timeline:
    return await call.service.timeline(call.query)


async def _control(control: Control, call: Call) -> ScheduleView:
    return await call.service.control(call.subject, control)


async def _trigger(call: Call) -> RecordView:
    limitation = _body(call, Limitation) if call.body else None
    key = call.headers.get("idempotency-key")
    return await call.service.trigger(
        call.subject, limitation, None if key is None else wire.check_key(key)
    )


def _body(call: Call, kind: type[T]) -> T:
    try:
        return convert(decode_json(call.body), kind)
    except ValidationError as error:  # but for an unknown key, it quotes no text
        problem = "there is an unknown key" if "unknown field" in str(error) else error
        raise RequestError(f"in the body: {problem}", code="invalid_schedule") from None


async def _schedule_self(call: Call) -> SelfScheduleView:
    return await call.service.schedule_self(call.token, _body(call, SelfScheduleRequest))


async def _self_schedules(call: Call) -> wire.SelfScheduleList:
    return wire.SelfScheduleList(await call.service.self_schedules(call.token))


async def _cancel_self(call: Call) -> wire.Deleted:
    await call.service.cancel_self(call.token, call.subject)
    return wire.Deleted(True)


async def _remove(call: Call) -> wire.Deleted:
    await call.service.remove(call.subject)
    return wire.Deleted(True)


async def _reload(call: Call) -> wire.Done:
    await call.service.reload()
    return wire.Done(True)


async def _tick(call: Call) -> wire.Done:
    await call.service.tick()
    return wire.Done(True)


async def _history(call: Call) -> wire.Runs:
    query = call.query
    return wire.Runs(await call.service.history(query.schedule, query.limit, query.before))


async def _run(call: Call) -> RecordView:
    return await call.service.run(call.subject)


async def _cancel(call: Call) -> RecordView:
    return await call.service.cancel(call.subject)


async def _output(call: Call) -> OutputChunk:
    return await call.service.output(call.subject, call.query.offset)


def _editing(action: Action, method: str, suffix: str = "") -> Route:
    return Route(
        f"{action}Resource",
        method,
        "/v1/schedule/{id}" + suffix,
        f"{action.capitalize()} a resource",
        partial(_edit, action),
        wire.Deleted if action == "delete" else Resource,
        UpdateQuery if action == "update" else NoQuery,
        action=action,
        status=201 if action == "create" else 200,
    )


def _controlling(control: Control, summary: str) -> Route:
    path, handle = "/v1/timetable/{id}/" + control, partial(_control, control)
    return Route(f"{control}Schedule", "POST", path, summary, handle, ScheduleView)


# fmt: off
ROUTES = (
    Route("getCapabilities", "GET", "/v1/capabilities", "Features and limits",
          _capabilities, dict[str, Any]),
    Route("listResources", "GET", "/v1/schedule", "Resources by ID, without their prompts",
          _resources, wire.Resources, ResourcesQuery),
    Route("getResourceStatus", "GET", "/v1/schedule/status", "Counts, and the next wake",
          _resource_status, ResourceStatus),
    Route("getResource", "GET", "/v1/schedule/{id}", "A resource, with its prompt",
          _resource, Resource),
    _editing("create", "POST"),
    _editing("update", "PUT"),
    _editing("delete", "DELETE"),
    _editing("enable", "POST", "/enable"),
    _editing("disable", "POST", "/disable"),
    Route("getStatus", "GET", "/v1/status", "An overview of the supervisor",
          _status, StatusView),
    Route("reload", "POST", "/v1/reload", "Apply what has changed in the config",
          _reload, wire.Done),
    Route("tick", "POST", "/v1/tick", "See to what is due, if its timers are off",
          _tick, wire.Done),
    Route("listSessions", "GET", "/v1/session", "The sessions",
          _sessions, wire.Sessions),
    Route("listSchedules", "GET", "/v1/timetable", "Schedules of every source, by name",
          _timetable, wire.Timetable, TimetableQuery),
    Route("getSchedule", "GET", "/v1/timetable/{id}", "A schedule of any source",
          _schedule, ScheduleView),
    Route("removeSchedule", "DELETE", "/v1/timetable/{id}", "Delete one that the state holds",
          _remove, wire.Deleted),
    Route("runSchedule", "POST", "/v1/timetable/{id}/run", "Run it now, under its overlap policy",
          _trigger, RecordView, body=Limitation),
    _controlling("enable", "Lift a disable"),
    _controlling("disable", "Stop it from firing"),
    _controlling("reset", "Move its cursor to now"),
    Route("getBoard", "GET", "/v1/board", "Schedules and their outcomes, the troubled first",
          _board, Board, BoardQuery),
    Route("getTimeline", "GET", "/v1/timeline", "Each session's past and coming occurrences",
          _timeline, Timeline, TimelineQuery),
    Route("listRuns", "GET", "/v1/runs", "Records, newest first",
          _history, wire.Runs, RunsQuery),
    Route("getRun", "GET", "/v1/runs/{ticket}", "A record, by ticket, ID or schedule name",
          _run, RecordView),
    Route("cancelRun", "POST", "/v1/runs/{ticket}/cancel", "End a run, or drop one that waits",
          _cancel, RecordView),
    Route("getOutput", "GET", "/v1/runs/{ticket}/output", "A run's output, from an offset on",
          _output, OutputChunk, OutputQuery),
    Route("scheduleSelf", "POST", RUN_ROUTES, "With a run's token: schedule a later run",
          _schedule_self, SelfScheduleView, body=SelfScheduleRequest),
    Route("listSelf", "GET", RUN_ROUTES, "With a run's token: its session's self-schedules",
          _self_schedules, wire.SelfScheduleList),
    Route("cancelSelf", "DELETE", RUN_ROUTES + "/{name}", "With a run's token: cancel one",
          _cancel_self, wire.Deleted),
)
# fmt: on
