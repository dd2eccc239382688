"""Printing an agent's transcript, for `schedsup logs --transcript`."""

import textwrap

import click
import trio
from msgspec import json

from schedsup.cli.output import print_json, say, viewer_zone
from schedsup.service.core import Service
from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.timing import parse_instant, to_datetime

_POLL_S = 0.1
_INDENT = " " * 20  # the time and the label


async def print_transcript(service: Service, reference: str, follow: bool, as_json: bool) -> None:
    record = await service.run(reference)
    ticket, zone, offset = record.ticket or record.id, viewer_zone(), 0
    while True:
        chunk = await service.transcript(ticket, offset)
        if as_json and not follow:
            print_json({"ticket": ticket, "truncated": chunk.truncated, "events": chunk.events})
            return
        if chunk.truncated:
            say("Earlier events are no longer kept: see output_per_run.", err=True)
        for event in chunk.events:
            if as_json:
                click.echo(json.encode(event))
            else:
                say(_in_words(event, zone))
        offset = chunk.offset
        if chunk.done or not follow:
            break
        await trio.sleep(_POLL_S)
    if not offset:
        say(f"No transcript is kept for {ticket}. Only an agent's run has one.", err=True)


def _in_words(event: TranscriptEvent, zone: str) -> str:
    """Later lines are indented, so that no text can pass for an event."""
    label: str = event.type
    text = (event.text or "").rstrip()
    if event.type == "tool_call":
        label, text = "call", f"{event.tool} {json.encode(event.arguments).decode()}"
    elif event.type == "tool_result":
        label = event.outcome if event.outcome in ("failed", "denied") else "result"
        text = f"{event.tool}: {text}"
    elif event.type == "usage":
        tokens = event.tokens is not None and f"{event.tokens:,} tokens"
        dollars = event.cost_usd is not None and f"${event.cost_usd:.4f}"
        text = ", ".join(part for part in (tokens, dollars) if part)
    at = to_datetime(parse_instant(event.at), zone)
    return f"{at:%H:%M:%S}  {label:<8}  {textwrap.indent(text, _INDENT).lstrip()}"
