"""What happens to an occurrence that is due."""

from typing import NamedTuple

from schedsup_actors.model.definitions import Overlap, Rules
from schedsup_actors.model.records import Disposition, Record
from schedsup_actors.policy.missed import deadline_ms


class Verdict(NamedTuple):
    disposition: Disposition
    reason: str | None = None


START = Verdict("admitted")
WAIT_FOR_ROOM = Verdict("queued", "max_running")
WAIT_FOR_TURN = Verdict("queued", "catch_up")

_IN_A_BUSY_SESSION: dict[Overlap, Verdict] = {
    "skip": Verdict("skipped", "overlap"),
    "reject": Verdict("rejected", "overlap"),
    "queue-one": Verdict("queued", "overlap"),
}


def judge(overlap: Overlap, busy: bool, room: bool, catching_up: bool) -> Verdict:
    """`busy`: something runs in its session. `room`: one more run may start."""
    if room and not busy:
        return START
    if catching_up:
        return WAIT_FOR_TURN
    return _IN_A_BUSY_SESSION[overlap] if busy else WAIT_FOR_ROOM


def waited_too_long(rules: Rules, record: Record, now_ms: int) -> bool:
    return (
        rules.catch_up == "skip"
        and record.source != "manual"
        and now_ms > deadline_ms(rules, record.scheduled_ms)
    )
