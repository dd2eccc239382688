"""Transcripts: a run's events as JSON lines, kept as a second output beside its own."""

from contextlib import suppress

from msgspec import DecodeError, json
from msgspec.structs import replace

from schedsup_actors.model.transcript import TranscriptEvent

# So that one large file, read or written, does not push the rest of the run out of its ring.
MAX_TEXT_CHARACTERS = 16 * 1024
_MAX_ARGUMENTS_BYTES = 4 * MAX_TEXT_CHARACTERS

_decode = json.Decoder(TranscriptEvent).decode


def transcript_name(ticket: str) -> str:
    """What stands for the ticket in the store of output."""
    return f"{ticket}.transcript"


def encode_event(event: TranscriptEvent) -> bytes:
    """As a line of bounded length."""
    arguments = event.arguments and {
        key: _shortened(value) if isinstance(value, str) else value
        for key, value in event.arguments.items()
    }
    if len(whole := json.encode(arguments)) > _MAX_ARGUMENTS_BYTES:
        arguments = {"json": _shortened(whole.decode())}
    short = replace(event, text=event.text and _shortened(event.text), arguments=arguments)
    return json.encode(replace(short, truncated=short != event)) + b"\n"


def _shortened(text: str) -> str:
    """Both ends stay: a command says last how it went."""
    if len(text) <= MAX_TEXT_CHARACTERS:
        return text
    half = MAX_TEXT_CHARACTERS // 2
    return f"{text[:half]}…{text[-half:]}"


def decode_events(data: bytes) -> list[TranscriptEvent]:
    """The first line is left out if the ring has lost its start."""
    events = []
    for line in data.splitlines():
        with suppress(DecodeError, UnicodeError, RecursionError):
            events.append(_decode(line))
    return events
