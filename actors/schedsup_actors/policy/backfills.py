"""Backfills: which past occurrences a request means, and how they wait in one record.

A backfill is a stretch, as a long catch-up is: one queued record with a `count`, from which the
dispatcher takes an occurrence at a time. So it is accepted whole by one small commit. Its instants
need not follow one another in the series, so the record holds the gaps between them.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from msgspec import msgpack

from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Record
from schedsup_actors.timing import Series, format_local

MAX_BACKFILL = 10_000  # occurrences that one schedule may have waiting


def pack_gaps(instants: Sequence[int]) -> bytes:
    """They repeat, so 10,000 take some hundred bytes."""
    return zlib.compress(msgpack.encode([b - a for a, b in pairwise(instants)]))


@lru_cache(maxsize=32)
def _unpack_gaps(packed: bytes) -> tuple[int, ...]:
    return msgpack.decode(zlib.decompress(packed), type=tuple[int, ...])


def second_instant(stretch: Record) -> int:
    assert stretch.backfill is not None and stretch.count is not None
    return stretch.scheduled_ms + _unpack_gaps(stretch.backfill.gaps)[1 - stretch.count]


def instants_of(record: Record, instants: Series) -> Iterator[int]:
    """Those that any record stands for. `instants` are its schedule's."""
    rest = (record.count or 1) - 1
    if rest and record.backfill is not None and record.backfill.gaps:
        yield from accumulate(
            _unpack_gaps(record.backfill.gaps)[-rest:], initial=record.scheduled_ms
        )
        return
    instant_ms: int | None = record.scheduled_ms
    for _ in range(rest + 1):
        if instant_ms is None:
            return
        yield instant_ms
        instant_ms = instants.after(instant_ms)


def too_many(name: str, count: int) -> RequestError:
    message = f"{name!r} would have {count:,} occurrences to backfill; the most is {MAX_BACKFILL:,}"
    return RequestError(message, code="backfill_too_large")


def past_occurrences(
    name: str, instants: Series, zone: str, first_ms: int, last_ms: int, now_ms: int
) -> list[int]:
    """From one instant through another, oldest first. Raises if there are none, or too many."""
    instant_ms, until_ms, found = first_ms - 1, min(last_ms, now_ms), []
    if first_ms <= until_ms and (count := instants.count(instant_ms, until_ms)) > MAX_BACKFILL:
        raise too_many(name, count)
    while (next_ms := instants.after(instant_ms)) is not None and next_ms <= until_ms:
        found.append(instant_ms := next_ms)
    if not found:
        raise _none_there(name, instants, zone, first_ms, last_ms, now_ms)
    return found


def _none_there(
    name: str, instants: Series, zone: str, first_ms: int, last_ms: int, now_ms: int
) -> RequestError:
    first, last = (format_local(ms - ms % 1000, zone) for ms in (first_ms, last_ms))
    asked = f"at {first}" if first == last else f"from {first} through {last}"
    around = (instants.before(min(first_ms, now_ms)), instants.after(last_ms))
    nearest = [format_local(ms, zone) for ms in around if ms is not None and ms <= now_ms]
    hint = "it has had none at all"
    if nearest:
        hint = f"the nearest {'are' if nearest[1:] else 'is'} {' and '.join(nearest)}"
    return RequestError(f"{name!r} has no past occurrence {asked}: {hint}", code="no_occurrence")
