"""Gathers the figures for Prometheus. Nothing here runs until somebody scrapes."""

from functools import partial
from importlib import import_module
from itertools import islice

import trio

from schedsup.monitoring.health import Monitor
from schedsup.state.catalog import Catalog
from schedsup.state.reading import Reading
from schedsup_actors.policy.alert_rules import OUTBOX
from schedsup_actors.policy.counters import Counters, success_ms
from schedsup_actors.store import Reader
from schedsup_actors.system.threads import in_thread

MAX_LABELLED = 1000
_FIRST_PAGE, _PAGE = 4, 500  # the last success is nearly always among the newest records


class Metrics:
    def __init__(
        self, catalog: Catalog, counters: Counters, reading: Reading, monitor: Monitor
    ) -> None:
        self.owner = False  # only then may the journal be read
        self._catalog = catalog
        self._counters = counters
        self._reading = reading
        self._monitor = monitor
        self._public = catalog.config.server.public_metrics
        self._scraping = trio.Lock()
        self._looked_up: set[str] = set()
        counters.schedules = catalog.schedules

    async def scrape(self, *, trusted: bool) -> bytes:
        async with self._scraping:
            named = self.owner and (trusted or self._public)
            if named:
                await self._follow_successes()
            backlog = await self._reading.read(_backlog) if self.owner else (0, 0, 0, 0)
            await in_thread(import_module, "schedsup.monitoring.exposition")
            from schedsup.monitoring.exposition import render, snapshot

            families = snapshot(self._counters, self._gauges(*backlog))
            return await in_thread(render, families, {**self._counters.success_ms} if named else {})

    async def _follow_successes(self) -> None:
        """The counters follow a name from now on, and the journal tells of its past."""
        counters = self._counters
        names = [schedule.name for schedule in islice(self._catalog.resident(), MAX_LABELLED)]
        counters.success_ms = {name: counters.success_ms.get(name) for name in names}
        if new := [name for name in names if name not in self._looked_up]:
            for name, at_ms in (await self._reading.read(partial(_successes, new))).items():
                counters.note_success(name, at_ms)
        self._looked_up = set(names)

    def _gauges(
        self, running: int, queued: int, alerts: int, stored: int
    ) -> list[tuple[str, str, float]]:
        schedules = self._catalog.resident_count
        unlabelled = max(0, schedules - MAX_LABELLED) + stored
        return [
            ("running", "Runs in progress.", running),
            ("queued", "Occurrences that wait.", queued),
            ("outbox_pending", "Alerts and pings not yet delivered.", alerts),
            ("schedules", "Schedules of every source.", schedules + stored),
            ("schedules_unlabelled", "Schedules past the limit on labels.", unlabelled),
            ("owner", "1 if this process owns the state, 0 on standby.", self.owner),
            (
                "floor_ahead_timestamp_seconds",
                "The latest floor that is over an hour ahead of the clock; 0 if there is none.",
                (self._monitor.floor_ahead_ms or 0) / 1000,
            ),
        ]


def _backlog(reader: Reader) -> tuple[int, int, int, int]:
    return *reader.count_open(), len(reader.items(OUTBOX, 0)), reader.count_stored()


def _successes(names: list[str], reader: Reader) -> dict[str, int]:
    found = {name: _last_success_ms(reader, name) for name in names}
    return {name: at_ms for name, at_ms in found.items() if at_ms is not None}


def _last_success_ms(reader: Reader, name: str) -> int | None:
    """0 if its history has runs that ended and no success; None if it has no such run."""
    found, page = None, reader.history(name, _FIRST_PAGE)
    while page:
        for record in page:
            if record.state not in (None, "running") and (found := success_ms(record)):
                return found
        page = reader.history(name, _PAGE, page[-1].id)
    return found
