"""The service: every operation that the command line, the API, the dashboard and the library have.

An operation is a method of one of the topics below, and a row in `web.routes`. It raises
RequestError, with a code, for what cannot be done, and Unavailable when the scheduler is not there
to answer. What it reads is what has been committed.
"""

from schedsup.service.board import BoardOperations
from schedsup.service.costs import CostOperations
from schedsup.service.entries import EntryOperations
from schedsup.service.pipelines import PipelineOperations
from schedsup.service.resources import ResourceOperations
from schedsup.service.runs import RunOperations
from schedsup.service.schedules import ScheduleOperations
from schedsup.service.sessions import SessionOperations
from schedsup.service.status import StatusOperations
from schedsup.service.timeline import TimelineOperations


class Service(
    StatusOperations,
    ScheduleOperations,
    ResourceOperations,
    RunOperations,
    SessionOperations,
    PipelineOperations,
    CostOperations,
    EntryOperations,
    BoardOperations,
    TimelineOperations,
):
    """Made from a `Backend`. `web.client` has the same methods, over HTTP."""
