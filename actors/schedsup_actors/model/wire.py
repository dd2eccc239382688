"""The messages between the supervisor and its workers, and their framing."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct, msgpack

from schedsup_actors.model.jobs import (
    EndState,
    Job,
    Place,
    Protected,
    Python,
    Secret,
    SharedPython,
    Span,
    Upstream,
)

Stream = Literal["stdout", "stderr"]
T = TypeVar("T")

MAX_LEAD_MS = 20  # a run is committed, and launched, no further ahead of its instant

TICKET_VARIABLE = "SCHEDSUP_TICKET"
OWNER_VARIABLE = "SCHEDSUP_WORKER_OF"
DETACHES_VARIABLE = "SCHEDSUP_DETACHES"  # what its run leaves behind is no part of that run
ABORTED = "aborted"  # an error code that admission replaces with the reason for the abort
OVER_BUDGET = "budget"  # the error code of a run that was stopped at its `budget_usd`
RATE_LIMITED, AUTH_FAILED = "rate_limited", "auth_failed"  # an agent's provider has refused it
INPUT_TOO_LARGE = "input_too_large"
CONVERSATION_LOST = "conversation_lost"  # nothing has run, and admission starts a new one


class Message(Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


class Setup(Message, frozen=True):
    """A worker's first order."""

    state_dir: str
    output_dir: str
    output_bytes: int
    kill_after_ms: int
    place: Place | None = None  # a Python worker serves one environment
    preload: tuple[Python | SharedPython, ...] = ()
    private: bool = False  # a Python worker for runs with a prompt: none of its output is logged
    # A socket that holds a byte for each launch. One whose byte is gone has been withdrawn.
    tokens: int | None = None
    worker_init: tuple[Python, ...] = ()  # called in order, before a worker's first function
    reports_imports: bool = False  # a Python worker sends Imported
    has_marks: bool = False  # a Python worker is sent `batch_marks` on its second socket
    large_pipes: bool = True  # Linux bounds the size of all of a user's pipes together


class Launch(Message, frozen=True):
    id: int
    ticket: str
    schedule: str
    session: str
    scheduled_for: str
    job: Job
    conversation: str | None = None  # the one for an agent to go on with
    token: Secret | None = None  # lets the run call `schedule_self`
    run_socket: str | None = None  # for a run with a `user`: the folder of a socket for that token
    protected: Protected | None = None  # for an agent
    budget_usd: float | None = None  # what is left of `daily_usd` or `max_usd`, whichever is less
    needs_price: bool = False  # nothing else would bound it, so a model without a price fails
    scheduled_date: str = ""  # in its schedule's zone
    previous_for: str = ""  # the schedule's instant before this one, if it has one
    is_backfill: bool = False
    upstream: tuple[Upstream, ...] | None = None  # for a step
    worktree_lane: str | None = None  # the step runs in a worktree, which is this lane's
    budget_key: Literal["daily_usd", "max_usd"] = "daily_usd"  # which of them that is
    gathers: Literal["stdout", "upstream"] | None = None  # it is the step that gets a run's input
    timezone: str | None = None  # its `TZ`, unless its `env` has one
    not_before_ms: int = 0  # its instant, if it is launched ahead of that
    is_first: bool = False  # its run's first attempt, with no prompt and no other step


class Prepare(Message, frozen=True):
    """A hint: each of these is likely to come as a `Launch`, just as it is, for its instant.

    None is committed, so nothing of one may start or be reported. Some may never come.
    """

    launches: list[Launch]
    connections: int = 0  # how many a caller may open ahead of one instant


class Abort(Message, frozen=True):
    """End a run's processes. It is answered by Finished, once none is left."""

    id: int


class Ping(Message, frozen=True):
    """It is answered by Ready, once all orders before it have been read."""


class Ready(Message, frozen=True):
    """A worker's answer to Setup, and to Ping."""


class Imported(Message, frozen=True):
    """A Python worker has loaded a function, which took these third-party modules."""

    modules: list[str]


class Started(Message, frozen=True):
    id: int
    at_ms: int
    pid: int | None = None
    pid_ms: int | None = None
    branch: str | None = None  # of its worktree


class Output(Message, frozen=True):
    id: int
    stream: Stream
    lines: list[str]


class Printed(Message, frozen=True):
    """Output for the supervisor to keep, from a worker that cannot reach the state."""

    id: int
    stream: Stream
    data: bytes


class Spent(Message, frozen=True):
    """What an agent's attempt has cost so far."""

    id: int
    usd: float | None
    tokens: int | None = None


class Finished(Message, frozen=True):
    id: int
    state: EndState
    error_code: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    kept_bytes: int = 0  # of output
    lost_bytes: int = 0  # of output that could not be written
    spent: bool = False  # the run left something behind in its Python worker
    conversation: str | None = None  # the one that an agent used
    cost_usd: float | None = None
    denials: int | None = None
    traceback: bool = False  # a command's stderr has an uncaught Python or Node traceback
    retry_after_ms: int | None = None  # the least wait before another attempt
    branch_removed: bool = False  # nothing changed in its worktree
    tokens: int | None = None
    input: Secret | None = None  # what was gathered; marked as data, if the job has a prompt
    answer: Secret | None = None  # the start of an agent's
    answer_at: Span | None = None


class Returned(Message, frozen=True):
    """The run has not started and never will: every Python worker is taken, or it was recalled."""

    id: int
    is_full: bool = True


class AppOrders(Message, frozen=True):
    """For a process that runs the functions it declared."""

    engine: int  # a mark that is set for as long as the sender's engine lives
    setup: Setup
    orders: list[Launch | Abort]
    expected: list[str] = []  # a hint: these schedules are about to be due at once


Order = Setup | Prepare | Launch | Abort | Ping
Report = Ready | Imported | Started | Output | Printed | Spent | Finished | Returned


class Preload(Message, frozen=True):
    """Has a template import those of these modules that are safe to fork with."""

    modules: list[str]
    path: tuple[str, ...]
    job_packages: list[str]  # nothing of these may be loaded


class Fork(Message, frozen=True):
    """It comes with a worker's sockets, and is answered by a process ID or a negative errno."""


class Reap(Message, frozen=True):
    """The supervisor has seen this fork exit, so its ID may be reused."""

    pid: int


TemplateOrder = Preload | Fork | Reap  # one to a packet, with no frame
MAX_TEMPLATE_ORDER_BYTES = 256 * 1024

_HEADER_BYTES = 4
_encode = msgpack.Encoder().encode


def frame(messages: Sequence[Message]) -> bytes:
    body = _encode(messages)
    return len(body).to_bytes(_HEADER_BYTES) + body


class Deframer(Generic[T]):
    """Turns the bytes of a stream back into messages."""

    def __init__(self, decoder: msgpack.Decoder[list[T]]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes | bytearray) -> list[T]:
        buffer, decode = self._buffer, self._decode
        buffer += data
        messages: list[T] = []
        start, size = 0, len(buffer)
        while (body := start + _HEADER_BYTES) <= size:
            end = body + int.from_bytes(buffer[start:body])
            if end > size:
                break
            messages += decode(buffer[body:end])
            start = end
        del buffer[:start]
        return messages


def order_deframer() -> Deframer[Order]:
    return Deframer(msgpack.Decoder(list[Order]))


def report_deframer() -> Deframer[Report]:
    return Deframer(msgpack.Decoder(list[Report]))
