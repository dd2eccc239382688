"""The service's answers as a browser may see them: with no prompt, and with outcomes in words."""

from codecs import getincrementaldecoder
from typing import Any

import msgspec

from schedsup.contract.resource import Resource
from schedsup.service.outcomes import outcome_in_words
from schedsup.service.views import OutputChunk, RecordView, TranscriptChunk, TranscriptEvent


class Output(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    offset: int
    done: bool
    withheld: bool
    dropped: int = 0
    notice: str | None = None


class Transcript(msgspec.Struct, frozen=True):
    events: list[TranscriptEvent]
    offset: int
    done: bool
    withheld: bool
    truncated: bool = False


def redact(data: object) -> Any:
    plain = msgspec.to_builtins(data)
    _amend(plain, data)
    return plain


def _amend(plain: Any, typed: object) -> None:
    match typed:
        case RecordView():
            plain["words"] = outcome_in_words(typed)
        case Resource():
            del plain["prompt"]
            plain["promptConfigured"] = True
        case msgspec.Struct():
            for name, key in zip(
                typed.__struct_fields__, typed.__struct_encode_fields__, strict=True
            ):
                if key in plain:
                    _amend(plain[key], getattr(typed, name))
        case dict():
            for pair in zip(plain.values(), typed.values(), strict=True):
                _amend(*pair)
        case list() | tuple():
            for pair in zip(plain, typed, strict=True):
                _amend(*pair)


def redact_output(chunk: OutputChunk, *, shows_private: bool) -> Output:
    if chunk.private and not shows_private:
        return Output("", 0, chunk.done, withheld=True)
    decoder = getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(chunk.data, final=chunk.done)
    half_a_character, _ = decoder.getstate()  # is read again, with the rest of it
    offset = chunk.offset - len(half_a_character)
    return Output(text, offset, chunk.done, False, chunk.dropped, chunk.notice)


def redact_transcript(chunk: TranscriptChunk, *, shows_private: bool) -> Transcript:
    if chunk.private and not shows_private:
        return Transcript([], 0, chunk.done, withheld=True)
    return Transcript(chunk.events, chunk.offset, chunk.done, False, chunk.truncated)
