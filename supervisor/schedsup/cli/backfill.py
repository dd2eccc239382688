"""What `schedule run` shows of a backfill: its occurrences, its progress and its result."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import trio
from msgspec.structs import replace

from schedsup.cli.layout import Column, print_table
from schedsup.cli.output import local_and_utc, print_json, say
from schedsup.cli.tables import print_records, result
from schedsup.service.core import Service
from schedsup.service.views import RecordView, RunRequest
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import UPSTREAM
from schedsup_actors.timing import parse_instant

_POLL_S = 0.2
_FIRST_PAGE = 16
_MAX_SHOWN = 20  # of the records that did not complete


def print_dry_run(answer: RecordView, zone: str) -> None:
    rows = [local_and_utc(parse_instant(instant), zone) for instant in answer.occurrences]
    print_table((Column("DUE"), Column("UTC")), rows)
    say(f"{answer.schedule}: {_occurrences(len(rows))} would run.", err=True)


def _occurrences(count: int) -> str:
    return f"{count:,} occurrence{'s' * (count != 1)}"


class _Follower:
    """One schedule's part in a backfill. Records are read as they close, before they are swept."""

    def __init__(self, name: str, backfill: str) -> None:
        self.name = name
        self.closed: dict[str, RecordView] = {}
        self._backfill = backfill
        self._from_id = int(backfill)  # every record before this is closed, and has been read
        self._open: list[RecordView] = []

    async def has_open(self, service: Service) -> bool:
        limit = _FIRST_PAGE
        while len(page := await service.history(self.name, limit)) == limit:
            if int(page[-1].id) <= self._from_id:
                break
            limit *= 8
        found = {record.id: record for record in page if record.backfill == self._backfill}
        for record in self._open[:1]:  # the sweep may have cut the history in front of it
            found[record.id] = found.get(record.id) or await service.run(record.id)
        self._open = [
            r for r in found.values() if r.state == "running" or r.disposition == "queued"
        ]
        self._open.sort(key=lambda record: int(record.id))
        for record in self._open:
            del found[record.id]
        self.closed |= found
        if latest := self._open or page:
            self._from_id = max(self._from_id, int(latest[0].id))
        return bool(self._open)


async def follow(service: Service, first: RecordView) -> list[RecordView]:
    """Wait for its end and its steps', and return their records."""
    followers = [_Follower(name, first.id) for name in (first.schedule, *first.steps)]
    records: list[RecordView] = []
    with _progress_bar(first.schedule, len(first.occurrences) * len(followers)) as show:
        while True:
            any_open, known = [await each.has_open(service) for each in followers], len(records)
            records = [record for each in followers for record in each.closed.values()]
            show(records)
            if any(any_open):
                await trio.sleep(_POLL_S)
            elif len(records) == known:  # else an end may have begun a step that was read before
                return sorted(records, key=lambda record: int(record.id))


def _tally(records: Sequence[RecordView]) -> tuple[int, int]:
    """How many occurrences are over, and how many of those went wrong."""
    return _size(records), _size([record for record in records if went_wrong(record)])


def _size(records: Sequence[RecordView]) -> int:
    return sum(record.count or 1 for record in records)


def went_wrong(record: RecordView) -> bool:
    """One that had no cause to run, such as a cleanup after a success, has not."""
    return record.state != "completed" and record.reason not in (UPSTREAM, "precheck")


@contextmanager
def _progress_bar(name: str, total: int) -> Iterator[Callable[[Sequence[RecordView]], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[wrong]}", style="red"),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(name, total=total, wrong="")

        def show(records: Sequence[RecordView]) -> None:
            over, wrong = _tally(records)
            note = f"{wrong:,} not completed" if wrong else ""
            bar.update(task, completed=over, wrong=note, refresh=True)

        yield show


def report(first: RecordView, records: list[RecordView], zone: str, as_json: bool) -> bool:
    """Print how it went. True if nothing went wrong."""
    wrong = [record for record in records if went_wrong(record)]
    by_name: dict[str, list[RecordView]] = {first.schedule: []}
    for record in records:
        by_name.setdefault(record.schedule, []).append(record)
    total = len(first.occurrences)
    unseen = total - _size(by_name[first.schedule])
    if as_json:
        print_json(records)
        return not (wrong or unseen)
    if wrong and total > 1:
        print_records(wrong[:_MAX_SHOWN], zone)
    if len(wrong) > _MAX_SHOWN:
        say(f"And {len(wrong) - _MAX_SHOWN:,} more: see `schedsup history`.")
    for name, own in by_name.items():
        if total == len(own) == 1:
            ticket = f" (ticket {own[0].ticket})" if own[0].ticket else ""
            say(f"{name}: {result(own[0]).text}{ticket}", err=True)
        else:
            completed = sum(record.state == "completed" for record in own)
            say(f"{name}: {completed:,} of {_occurrences(total)} completed", err=True)
    if unseen:
        say(f"The history lost {_occurrences(unseen)} before they could be read.", err=True)
    return not (wrong or unseen)


async def report_steps_left(service: Service, first: RecordView, request: RunRequest) -> bool:
    """After `--failed`, say what to run where a later step failed. True if there is nothing."""
    if not (request.failed and first.steps):
        return True
    asked = replace(request, dry_run=True, only=True, mode=None, scope=None, allowlist=None)
    try:
        left = {
            name: set((await service.trigger(name, asked)).occurrences)
            for name in (first.schedule, *first.steps)
        }
    except RequestError as error:
        say(f"Cannot tell whether its steps have completed: {error}", err=True)
        return False
    is_whole = True
    for name in first.steps:
        step = await service.schedule(name)
        # Where an upstream has not completed either, to run that one will run this one.
        own = left[name].difference(*(left.get(upstream, ()) for upstream in step.after))
        if own and step.after_on != "failure":
            is_whole = False
            say(f"{name}: {_occurrences(len(own))} did not complete. To go on from it:", err=True)
            for options in _selections(sorted(own), left[name], asked):
                say(f"  schedsup schedule run {name} {shlex.join(options)}", err=True)
    return is_whole


def _selections(own: list[str], left: set[str], asked: RunRequest) -> Iterator[list[str]]:
    """The options that select `own`, and none of the rest of what is `left`."""
    if len(own) == len(left):
        given = (("--at", asked.at), ("--since", asked.since), ("--until", asked.until))
        yield [*(word for key, value in given if value for word in (key, value)), "--failed"]
        return
    for is_own, stretch in groupby(sorted(left), set(own).__contains__):
        if is_own:
            instants = list(stretch)
            yield ["--since", instants[0], "--until", instants[-1], "--failed"]
