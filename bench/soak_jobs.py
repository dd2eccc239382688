"""The soak's stored entries, pipelines and backfills, in each `run_in`.

They are judged by the notes that their jobs take, since the history is swept.
"""

import json
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from subprocess import Popen

import httpx

import harness
from harness import Entry, Invalid
from schedsup_actors.timing import format_instant, parse_instant

harness.borrow_from_tests()
from audit import FILES, STORABLE, job  # noqa: E402

KINDS = (*STORABLE, "app")
ROOTS = {"timed": {"when": "every 2s"}, "past": {"when": "0 * * * *", "end": "2026-01-01"}}
BACKFILL_S = 10
BACKFILL_HOURS = 5
HOUR_MS = 3_600_000
SESSIONS = "[sessions.turns]\n" + "".join(
    f"[sessions.stored-{kind}]\n"
    + "".join(f"{k} = {json.dumps(v)}\n" for k, v in job(kind).items())
    for kind in STORABLE
)


def _chain(root: str) -> list[str]:
    return [root, *(f"{root}-{kind}" for kind in KINDS[1:])]


def entries(in_app: bool) -> list[Entry]:
    """Two pipelines that go through every kind, and a session in which the kinds take turns."""
    found = [
        {"name": f"turns-{kind}", "when": "every 2s", "session": "turns", **job(kind, 2)}
        for kind in KINDS
    ]
    for root, timing in ROOTS.items():
        found.append({"name": root, **timing, **job("command")})
        for (upstream, name), kind in zip(pairwise(_chain(root)), KINDS[1:], strict=True):
            found.append({"name": name, "after": [upstream], **job(kind)})
    return [entry for entry in found if (entry.get("run_in") == "app") == in_app]


class Jobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owed: list[str] = []  # as NAME@INSTANT
        for name, text in (FILES | {"notes": ""}).items():
            (folder / name).write_text(textwrap.dedent(text))

    @contextmanager
    def app(self) -> Iterator[Popen[bytes]]:
        """It stands by beside the supervisor."""
        argv = [sys.executable, "app.py", json.dumps(entries(in_app=True))]
        with harness.process(self._folder, *argv, ready=b"declared", log="app.log") as app:
            self._declared_ms = time.time() * 1000
            yield app.process

    def edit(self, api: httpx.Client, second: int) -> None:
        """A one-shot is stored and then moved. The names come round, so histories are swept."""
        kind, instant = STORABLE[second % 3], format_instant((int(time.time()) + 2) * 1000)
        name = f"stored-{second % 9}"
        for when in ("in 30d", f"at {instant}"):
            body = {"when": when, "session": f"stored-{kind}", "overlap": "queue-one"}
            api.put(f"/v1/entries/{name}", json=body).raise_for_status()
        self._owed.append(f"{name}@{instant}")
        if second % BACKFILL_S == 0:
            first_ms = parse_instant("2020-01-01T00:00:00Z") + second * HOUR_MS
            instants = [format_instant(first_ms + n * HOUR_MS) for n in range(BACKFILL_HOURS)]
            body = {"since": instants[0], "until": instants[-1]}
            api.post("/v1/timetable/past/run", json=body).raise_for_status()
            self._owed += [f"{name}@{each}" for each in instants for name in _chain("past")]

    def settle(self) -> None:
        """Wait for the steps of the passes so far, and for all else that is owed."""
        for occurrence in self._places("start"):
            name, _, instant = occurrence.partition("@")
            if name == "timed" and parse_instant(instant) > self._declared_ms:
                self._owed += [f"{step}@{instant}" for step in _chain("timed")]
        with suppress(Invalid):  # the audit counts what is missing
            harness.wait_until(lambda: self._places("end").keys() >= {*self._owed}, "all has run")

    def _notes(self) -> list[list[str]]:
        return [line.split() for line in (self._folder / "notes").read_text().split("\n")[:-1]]

    def _places(self, word: str) -> dict[str, int]:
        return {note[3]: place for place, note in enumerate(self._notes()) if note[0] == word}

    def tally(self) -> Counter[str]:
        names = (occurrence.partition("@")[0] for occurrence in self._places("end"))
        return Counter(name.rstrip("-0123456789") for name in names)

    def audit(self) -> dict[str, int]:
        """Each figure should be 0."""
        notes, starts, ends = self._notes(), self._places("start"), self._places("end")
        upstreams = {step: upstream for root in ROOTS for upstream, step in pairwise(_chain(root))}
        early = overlapped = 0
        holders = {}
        for place, (word, session, ticket, occurrence) in enumerate(notes):
            name, _, instant = occurrence.partition("@")
            if word == "start":
                holders[session] = ticket
                if name in upstreams:
                    early += ends.get(f"{upstreams[name]}@{instant}", place) >= place
            overlapped += holders[session] != ticket
        return {
            "noted twice": sum(note[0] == "start" for note in notes) - len(starts),
            "noted an overlap": overlapped,
            "steps before their upstreams": early,
            "stored entries, steps and backfills lost": len({*self._owed} - ends.keys()),
            "kinds that never ran": sum(not self.tally()[f"timed-{kind}"] for kind in KINDS[1:]),
        }
