"""The route table: where each operation of the service is found over HTTP.

The server's handlers, the client, the OpenAPI document and the dashboard's routes all follow from
a row and its method's signature. A parameter travels by the first of these rules that fits it:

    one that the row fixes          nowhere
    an `Edit`                       as the resource contract says: path, headers and body
    `token`                         as the bearer
    `key`                           as the Idempotency-Key
    `Conditions`                    as If-Match and If-None-Match
    a struct, or an entry's keys    as the query of a GET, and otherwise as the JSON body
    the first of the rest           in the path, if that has a place for one
    any other                       in the query, within the bounds of its annotation

A `PutResult` comes back as its entry, with 201 if that is new.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from msgspec import NODEFAULT, Struct, defstruct

from schedsup.contract.resource import Action, Edit, Resource
from schedsup.service.core import Service
from schedsup.service.entries import Conditions, EntryChanges, EntryInput, EntryView, PutResult
from schedsup.service.views import Control
from schedsup.web import wire

RUN_ROUTES = "/v1/self"  # under this, the bearer is a run's token, which opens nothing else

Place = Literal["edit", "bearer", "key", "conditions", "whole query", "body", "path", "query"]


class Parameter(NamedTuple):
    name: str
    place: Place
    kind: Any
    default: Any  # NODEFAULT if it is required


class NoQuery(Struct):
    pass


class UpdateQuery(Struct):
    keep_prompt: bool = False  # if the body has none


@dataclass(frozen=True)
class Route:
    name: str  # OpenAPI's operationId
    method: str
    path: str
    operation: Callable[..., Awaitable[object]]
    summary: str
    _: KW_ONLY
    dashboard: str | None = None  # its path under the dashboard's prefix, if it is served there
    status: int = 200
    max_body_bytes: int = wire.MAX_BODY_BYTES
    fixed: dict[str, object] = field(default_factory=dict)
    action: Action | None = None  # of its `Edit`
    wrapper: type[Struct] | None = None  # holds a list that the operation returns
    # For a list that comes in pages: the parameter that is given this field of the last item.
    next_page: tuple[str, str] | None = None

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.operation)

    @cached_property
    def parameters(self) -> list[Parameter]:
        found: list[Parameter] = []
        for given in list(self.signature.parameters.values())[1:]:
            if given.name not in self.fixed:
                default = NODEFAULT if given.default is given.empty else given.default
                kind = _struct_in(given.annotation) or given.annotation
                path_is_free = "{" in self.path and all(p.place != "path" for p in found)
                place = self._place(given.name, kind, path_is_free)
                found.append(Parameter(given.name, place, kind, default))
        return found

    def _place(self, name: str, kind: Any, path_is_free: bool) -> Place:
        if kind is Edit:
            return "edit"
        if name in ("token", "key"):
            return "bearer" if name == "token" else "key"
        if kind is Conditions:
            return "conditions"
        if _struct_in(kind) or kind is EntryInput or kind is EntryChanges:
            return "whole query" if self.method == "GET" else "body"
        return "path" if path_is_free else "query"

    def parameter_in(self, place: Place) -> Parameter | None:
        return next((found for found in self.parameters if found.place == place), None)

    @cached_property
    def query(self) -> type[Struct]:
        if self.action == "update":
            return UpdateQuery
        if whole := self.parameter_in("whole query"):
            shape: type[Struct] = whole.kind
            return shape
        fields = [(p.name, p.kind, p.default) for p in self.parameters if p.place == "query"]
        return defstruct("Query", fields) if fields else NoQuery

    @cached_property
    def data(self) -> Any:
        """The type of an answer's `data`."""
        if self.method == "DELETE":
            return wire.Deleted
        if self.action:
            return Resource
        if self.may_create:
            return EntryView
        return self.wrapper or self.signature.return_annotation or wire.Done

    @property
    def may_create(self) -> bool:
        return self.signature.return_annotation is PutResult

    def wrap(self, result: object) -> object:
        """What the operation returned, as an answer's `data`."""
        if result is None:
            return self.data(True)
        return self.wrapper(result) if self.wrapper else result

    def unwrap(self, data: Any, status: int) -> Any:
        if self.may_create:
            return PutResult(data, status == 201)
        if isinstance(data, wire.Deleted | wire.Done):
            return None
        return getattr(data, data.__struct_fields__[0]) if self.wrapper else data


def _struct_in(annotation: Any) -> type[Struct] | None:
    """The struct in `S` or `S | None`."""
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, Struct):
            return kind
    return None


def _edit(action: Action, method: str, suffix: str = "") -> Route:
    return Route(
        f"{action}Resource",
        method,
        "/v1/schedule/{id}" + suffix,
        Service.edit,
        f"{action.capitalize()} a resource",
        dashboard="/schedules" if action == "create" else "/schedules/{id}" + suffix,
        status=201 if action == "create" else 200,
        action=action,
    )


def _control(control: Control, summary: str, *, in_dashboard: bool = True) -> Route:
    path = "/timetable/{id}/" + control
    return Route(
        f"{control}Schedule",
        "POST",
        "/v1" + path,
        Service.control,
        summary,
        dashboard=path if in_dashboard else None,
        fixed={"control": control},
    )


# The first row that matches is taken.
# fmt: off
ROUTES = (
    Route("getCapabilities", "GET", "/v1/capabilities", Service.capabilities,
          "Features and limits", dashboard="/schedules/capabilities"),
    Route("listResources", "GET", "/v1/schedule", Service.resources,
          "Resources by ID, without their prompts", dashboard="/schedules", wrapper=wire.Resources),
    Route("getResourceStatus", "GET", "/v1/schedule/status", Service.resource_status,
          "Counts, and the next wake", dashboard="/schedules/status"),
    Route("getResource", "GET", "/v1/schedule/{id}", Service.resource,
          "A resource, with its prompt", dashboard="/schedules/{id}"),
    _edit("create", "POST"),
    _edit("update", "PUT"),
    _edit("delete", "DELETE"),
    _edit("enable", "POST", "/enable"),
    _edit("disable", "POST", "/disable"),
    Route("getStatus", "GET", "/v1/status", Service.status,
          "An overview of the supervisor", dashboard="/status"),
    Route("reload", "POST", "/v1/reload", Service.reload,
          "Apply what has changed in the config"),
    Route("tick", "POST", "/v1/tick", Service.tick,
          "See to what is due, if its timers are off"),
    Route("listSessions", "GET", "/v1/session", Service.sessions,
          "The sessions", dashboard="/sessions", wrapper=wire.Sessions),
    Route("listSessionUsage", "GET", "/v1/session/usage", Service.session_usage,
          "Each session's budget and conversation", wrapper=wire.SessionUsages),
    Route("resetSession", "POST", "/v1/session/{id}/reset", Service.reset_session,
          "Start a new conversation at its next run"),
    Route("listSchedules", "GET", "/v1/timetable", Service.timetable,
          "Schedules of every source, by name",
          wrapper=wire.Timetable, next_page=("after", "name")),
    Route("getSchedule", "GET", "/v1/timetable/{id}", Service.schedule,
          "A schedule of any source", dashboard="/timetable/{id}"),
    Route("removeSchedule", "DELETE", "/v1/timetable/{id}", Service.remove,
          "Delete one that the state holds", dashboard="/timetable/{id}"),
    Route("runSchedule", "POST", "/v1/timetable/{id}/run", Service.trigger,
          "Run it now, or run past occurrences", dashboard="/timetable/{id}/run"),
    _control("enable", "Lift a disable"),
    _control("disable", "Stop it from firing"),
    _control("reset", "Move its cursor to now", in_dashboard=False),
    Route("disableSchedules", "POST", "/v1/disable", Service.disable,
          "Disable by name or glob, with an end and a reason", dashboard="/disable"),
    Route("enableSchedules", "POST", "/v1/enable", Service.enable,
          "Enable by name or glob", dashboard="/enable"),
    Route("listEntries", "GET", "/v1/entries", Service.entries,
          "Stored entries by name, without their prompts and payloads",
          wrapper=wire.Entries, next_page=("after", "name")),
    Route("editEntries", "POST", "/v1/entries", Service.edit_entries,
          "Put and delete stored entries, all or nothing", max_body_bytes=wire.MAX_BATCH_BYTES),
    Route("getEntry", "GET", "/v1/entries/{name}", Service.entry,
          "A stored entry, with its prompt and payload", dashboard="/entries/{name}"),
    Route("putEntry", "PUT", "/v1/entries/{name}", Service.put_entry,
          "Create or replace a stored entry", dashboard="/entries/{name}"),
    Route("amendEntry", "PATCH", "/v1/entries/{name}", Service.amend_entry,
          "Change some keys of a stored entry, and keep the rest", dashboard="/entries/{name}"),
    Route("deleteEntry", "DELETE", "/v1/entries/{name}", Service.delete_entry,
          "Delete a stored entry", dashboard="/entries/{name}"),
    Route("getBoard", "GET", "/v1/board", Service.board,
          "Schedules and their outcomes, the troubled first", dashboard="/board"),
    Route("getTimeline", "GET", "/v1/timeline", Service.timeline,
          "Each session's past and coming occurrences", dashboard="/timeline"),
    Route("getForecast", "GET", "/v1/forecast", Service.forecast,
          "The coming occurrences that would wait for another run, or be dropped"),
    Route("listRuns", "GET", "/v1/runs", Service.history,
          "Records, newest first",
          dashboard="/runs", wrapper=wire.Runs, next_page=("before", "id")),
    Route("getRun", "GET", "/v1/runs/{ticket}", Service.run,
          "A record, by ticket, ID or schedule name", dashboard="/runs/{id}"),
    Route("getHistory", "GET", "/v1/history", Service.history_rows,
          "Records with each streak of skips as one row, and what is open", dashboard="/history"),
    Route("cancelRun", "POST", "/v1/runs/{ticket}/cancel", Service.cancel,
          "End a run, or drop one that waits", dashboard="/runs/{id}/cancel"),
    Route("getOutput", "GET", "/v1/runs/{ticket}/output", Service.output,
          "A run's output, from an offset on", dashboard="/runs/{id}/output"),
    Route("getTranscript", "GET", "/v1/runs/{ticket}/transcript", Service.transcript,
          "An agent's messages and tool calls, from an offset on",
          dashboard="/runs/{id}/transcript"),
    Route("getCost", "GET", "/v1/cost", Service.cost,
          "Runs, tokens and dollars, by schedule", wrapper=wire.Costs),
    Route("getCostByDay", "GET", "/v1/cost/days", Service.cost_by_day,
          "The same by day, with the budgets", dashboard="/cost/days"),
    Route("getPipeline", "GET", "/v1/pipelines/{id}", Service.pipeline,
          "A pipeline's steps, and their results by occurrence", dashboard="/pipelines/{id}"),
    Route("cancelBackfills", "POST", "/v1/pipelines/{id}/cancel", Service.cancel_backfills,
          "End a pipeline's backfills", dashboard="/pipelines/{id}/cancel"),
    Route("scheduleSelf", "POST", RUN_ROUTES, Service.schedule_self,
          "With a run's token: schedule a later run"),
    Route("listSelf", "GET", RUN_ROUTES, Service.self_schedules,
          "With a run's token: its session's self-schedules", wrapper=wire.SelfScheduleList),
    Route("cancelSelf", "DELETE", RUN_ROUTES + "/{name}", Service.cancel_self,
          "With a run's token: cancel one"),
)
# These can make the supervisor run any code. They exist only on the Unix socket, for the token in
# owner.json, and are in no document.
LOCAL_ROUTES = (
    Route("storeEntries", "POST", "/local/entries", Service.store_entries,
          "Put and delete stored entries, with any keys", max_body_bytes=wire.MAX_BATCH_BYTES),
)
# fmt: on


def routes_of(operation: str) -> list[Route]:
    return [route for route in ROUTES + LOCAL_ROUTES if route.operation.__name__ == operation]
