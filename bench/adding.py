"""The library's `add` of stored one-shots, one after another, each fsynced."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack

import harness
import stored
from report import Figures, Line, Row, listing, show

PEER = "APScheduler on SQLite"
TIMES = {"owner": 2, "standby": 1}  # the peer's rate


def _rate(role: str) -> float:
    with harness.scratch() as folder, ExitStack() as stack:
        state = str(folder / ".schedsup")
        if role == "standby":
            harness.write_config(folder, [])
            stack.enter_context(harness.supervisor(folder))
        own = stack.enter_context(harness.scratch())
        with harness.process(own, sys.executable, __file__, state, role):
            return float((own / "rate").read_text())


def _measure() -> Figures:
    return {role: _rate(role) for role in TIMES} | stored.peer_creates([PEER])


def _lines(figures: Figures) -> Iterator[Line]:
    for role, times in TIMES.items():
        yield Line(
            f"`add` of a stored one-shot, each fsynced, in the {role}",
            show(figures[role], "a second"),
            listing(figures, [PEER], "a second"),
            "the peer's rate" if times == 1 else f"{times} times the peer's rate",
            figures[role] >= times * figures[PEER] if PEER in figures else None,
        )


def _add_many(state_dir: str, role: str) -> None:
    from datetime import UTC, datetime, timedelta

    from peer import note_rate
    from schedsup import BackgroundScheduler
    from stamp import stamp

    later = datetime.now(UTC) + timedelta(days=1)
    with BackgroundScheduler(state_dir=state_dir) as scheduler:
        if (scheduler.status().supervisor == "standby") != (role == "standby"):
            raise harness.Invalid(f"it is not the {role}")
        note_rate(lambda n: scheduler.add(f"job-{n}", later, python=stamp, args=[n]))


ROWS = {"add": Row(_measure, _lines)}

if __name__ == "__main__":
    _add_many(*sys.argv[1:])
