"""The conversation that each session's agent goes on with."""

from collections.abc import Iterable

from schedsup_actors.model.jobs import Agent, Job
from schedsup_actors.model.records import CONVERSATION, Item
from schedsup_actors.policy.turn import TurnBuilder


def decode_conversation(body: bytes) -> tuple[str, str]:
    """Its CLI, and its ID there."""
    cli, _, conversation = body.decode().partition(" ")
    return cli, conversation


class Conversations:
    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._known: dict[str, bytes] = {}
        self._outdated = set[str]()  # lanes that were reset after their latest run began

    def load(self, items: Iterable[Item], lanes: Iterable[str] | None = None) -> None:
        stored = {item.key: item.body for item in items if item.kind == CONVERSATION}
        for lane in stored if lanes is None else lanes:
            self._remember(lane, stored.get(lane))

    def unload(self, lanes: Iterable[str]) -> None:
        """From memory only."""
        for lane in lanes:
            self._remember(lane, None)

    def _remember(self, lane: str, body: bytes | None) -> None:
        if body is None:
            self._known.pop(lane, None)
        else:
            self._known[lane] = body

    def get(self, lane: str, job: Job) -> str | None:
        if not (isinstance(job.runner, Agent) and job.continues):
            return None
        cli, conversation = decode_conversation(self._known.get(lane, b""))
        return conversation if cli == job.runner.cli else None

    def begin(self, lane: str, job: Job) -> str | None:
        """The one for a run that starts now."""
        self._outdated.discard(lane)
        return self.get(lane, job)

    def reset(self, lane: str) -> None:
        """A run in progress does not bring it back. The journal may have one that memory lacks."""
        self._outdated.add(lane)
        self._remember(lane, None)
        self._turn.put_item(Item(CONVERSATION, lane, None))

    def set(self, lane: str, job: Job, conversation: str) -> None:
        if isinstance(job.runner, Agent) and job.continues and lane not in self._outdated:
            self._keep(lane, f"{job.runner.cli} {conversation}".encode())

    def forget(self, lane: str) -> None:
        self._keep(lane, None)

    def _keep(self, lane: str, body: bytes | None) -> None:
        if self._known.get(lane) != body:
            self._remember(lane, body)
            self._turn.put_item(Item(CONVERSATION, lane, body))
