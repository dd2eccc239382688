"""Backfills: which past occurrences a request means, and how they wait in one record.

A backfill is a stretch, as a long catch-up is: one queued record with a `count`, from which the
dispatcher takes an occurrence at a time. So it is accepted whole by one small commit. Its instants
need not follow one another in the series, so the record holds the gaps between them.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from msgspec import msgpack

from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Record
from schedsup_actors.timing import DAY_MS, Series, format_local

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


def instants_of(record: Record) -> list[int]:
    """Of a backfill's stretch, or of a record that is no stretch."""
    rest = (record.count or 1) - 1
    gaps = _unpack_gaps(record.backfill.gaps)[-rest:] if rest and record.backfill else ()
    return list(accumulate(gaps, initial=record.scheduled_ms))


def too_many(name: str, count: int, *, is_exact: bool = True) -> RequestError:
    amount = f"{count:,}" if is_exact else f"at least {count:,}"
    message = f"{name!r} would have {amount} occurrences to backfill; the most is {MAX_BACKFILL:,}"
    return RequestError(message, code="backfill_too_large")


def _check_count(name: str, instants: Series, after_ms: int, until_ms: int) -> None:
    """In stretches that double, since under a calendar it can take minutes to count decades."""
    count, length_ms = 0, 32 * DAY_MS
    while after_ms < until_ms:
        end_ms = min(after_ms + length_ms, until_ms)
        if (count := count + instants.count(after_ms, end_ms)) > MAX_BACKFILL:
            raise too_many(name, count, is_exact=end_ms == until_ms)
        after_ms, length_ms = end_ms, 2 * length_ms


def past_occurrences(
    name: str, instants: Series, zone: str, first_ms: int, last_ms: int, now_ms: int
) -> list[int]:
    """From one instant through another, oldest first. Raises if there are none, or too many."""
    instant_ms, until_ms, found = first_ms - 1, min(last_ms, now_ms), []
    _check_count(name, instants, instant_ms, until_ms)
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


def not_completed(
    asked: Sequence[int], history: Iterable[Record], instants: Series
) -> tuple[list[int], list[int]]:
    """Of the instants asked for: those to run again, and those whose records may be swept.

    An occurrence's latest run counts. One that runs or waits now is left to do so.
    """
    records = sorted(history, key=lambda record: record.seq)
    completed: dict[int, bool] = {}
    is_open: set[int] = set()
    swept_until_ms, seq = None, 0
    for record in records:
        if record.seq > seq + 1:
            swept_until_ms = record.observed_ms
            completed = {ms: True for ms in completed if completed[ms]}  # the rest may have since
        seq = record.seq
        for instant_ms in _among(asked, record, instants):
            if record.is_open:
                is_open.add(instant_ms)
            elif record.state is not None:
                completed[instant_ms] = record.state == "completed"
            else:
                completed.setdefault(instant_ms, False)
    left = [ms for ms in asked if ms not in is_open and not completed.get(ms)]
    if swept_until_ms is None:
        return left, []
    return left, [ms for ms in left if ms not in completed and ms <= swept_until_ms]


def _among(asked: Sequence[int], record: Record, instants: Series) -> Iterable[int]:
    """The record's instants, or at least those asked for. A missed stretch may have millions."""
    first_ms, count = record.scheduled_ms, record.count or 1
    if count == 1 or (record.backfill is not None and record.backfill.gaps):
        return instants_of(record)
    end = bisect_right(asked, count, key=lambda ms: instants.count(first_ms - 1, ms))
    return asked[bisect_left(asked, first_ms) : end]
