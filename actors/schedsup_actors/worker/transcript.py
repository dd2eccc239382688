"""Writes an agent's transcript as its run goes."""

from collections.abc import Iterable

from msgspec.structs import replace

from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.model.wire import Launch, Setup
from schedsup_actors.store.output import OutputWriter
from schedsup_actors.store.transcripts import encode_event, transcript_name
from schedsup_actors.timing.instants import format_instant
from schedsup_actors.worker.link import now_ms


class TranscriptWriter:
    """The transcript of one attempt, which follows those of the attempts before."""

    def __init__(self, launch: Launch, setup: Setup) -> None:
        name = transcript_name(launch.ticket)
        self.file = OutputWriter(setup.output_dir, name, setup.output_bytes)
        self._tools: dict[str | None, str | None] = {}  # of the calls that have no result yet
        self._tokens, self._usd = 0, 0.0

    def write(self, events: Iterable[TranscriptEvent]) -> None:
        for event in events:
            if event.type == "tool_call":
                self._tools[event.call_id] = event.tool
            tool = self._tools.pop(event.call_id, None) if event.outcome else event.tool
            self.file.write(encode_event(replace(event, at=format_instant(now_ms()), tool=tool)))

    def write_usage(self, tokens: int | None, usd: float | None) -> bool:
        """Given the totals so far. Returns whether they have grown."""
        more_tokens = None if tokens is None else max(0, tokens - self._tokens)
        more_usd = None if usd is None else max(0.0, round(usd - self._usd, 8))
        if not (more_tokens or more_usd):
            return False
        self._tokens += more_tokens or 0
        self._usd += more_usd or 0
        self.write([TranscriptEvent("usage", tokens=more_tokens, cost_usd=more_usd)])
        return True
