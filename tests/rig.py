"""The real supervision tree and journal, with a clock and workers that a test controls.

It needs trio's autojumping clock. The engine reads the wall every second, so `trio.sleep` suits
minutes; for longer stretches, `step` the wall or `restart` after some downtime.
"""

import math
from collections import deque
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio
import trio.testing
from msgspec import msgpack
from msgspec.structs import replace

from rig_workers import Workers
from schedsup.config import declare_entry, empty_config
from schedsup.service.backend import Backend, Supervisor
from schedsup.service.core import Service
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup.state.stored_editor import StoredEditor
from schedsup.state.stored_loader import StoredLoader
from schedsup.state.tree import Tree
from schedsup_actors.engine import Dependencies
from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.errors import SchedsupError, StoreError
from schedsup_actors.model.records import STAGE_LOG, Record
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.model.stage_log import StageLog
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.supervision import ChildSpec, children
from schedsup_actors.timing import parse_instant

MINUTE, HOUR, DAY = 60, 3600, 86_400
START = "2027-03-01T08:00:00Z"
_STAGE_LOG = msgpack.Decoder(StageLog[Record])
CONFIG = empty_config(Path("/"), {"TZ": "UTC"})


def entry(name, when, *, session=None, per_schedule=False, **keys):
    """A schedule with a config entry's defaults, but that a first run is only on request."""
    keys = keys if "python" in keys else {"command": "true", **keys}
    schedule = declare_entry(CONFIG, name, when, keys, "config").schedule
    rules = replace(schedule.rules, first_run=keys.get("first_run", "next"))
    return replace(schedule, rules=rules, session=session, per_schedule=per_schedule)


def on_a_host_in(zone, schedule):
    return replace(schedule, timezone=zone, zone_is_hosts=True)


class Wall:
    """Follows trio's clock. A suspend looks the same as a step forward."""

    def __init__(self):
        self._rate = 1.0
        self.set(START)

    def __call__(self):
        return round(self._set_ms + (trio.current_time() - self._set_s) * 1000 * self._rate, 3)

    def set(self, instant):
        """Show this instant, and count the seconds of a test from it."""
        self.zero_ms = self._set_ms = parse_instant(instant)
        self._set_s = trio.current_time()

    def step(self, by_s):
        self._set_ms, self._set_s = self() + by_s * 1000, trio.current_time()

    def drift(self, rate):
        """Below 1, every timer fires early."""
        self.step(0)
        self._rate = rate

    def seconds(self, instant_ms=None):
        return round(((self() if instant_ms is None else instant_ms) - self.zero_ms) / 1000, 3)


class Disk:
    """An `offload` that calls inline, since virtual time would run on past a thread."""

    def __init__(self):
        self.commit_s = 0
        self.has_power = True
        self.faults = deque()  # for each coming commit: None, or (error, is it written first)

    async def __call__(self, function, *args):
        await trio.lowlevel.checkpoint()
        if function.__name__ != "commit":
            return function(*args)
        error, written = (self.faults and self.faults.popleft()) or (None, True)
        with trio.CancelScope(shield=True):  # like a thread, it cannot be interrupted
            await trio.sleep(self.commit_s)
        if not self.has_power:
            raise StoreError("the power went")
        lost = function(*args) if written else ()
        if error:
            raise error
        return lost

    def fail(self, error, *, after=0, written=False):
        """A StoreError is a failing disk; any other error crashes the journal's actor."""
        self.faults.extend([*[None] * after, (error, written)])


class InlineReading:
    """As `Disk`, for reads."""

    def __init__(self, store):
        self._store = store

    async def read(self, query):
        await trio.lowlevel.checkpoint()
        return query(self._store)


class Rig:
    """One state folder, and the supervisors that own it in turn."""

    def __init__(self, nursery, capacity):
        self.wall = Wall()
        self.disk = Disk()
        self.store = SqliteJournal.in_memory()
        self.workers = Workers(self, nursery)
        self.edited_ms = {}  # by schedule: when the config's file was changed for it
        self.events = []  # (level, event, fields)
        self._dependencies = Dependencies(
            self.store, lambda _: self.workers, self.wall, self.disk, capacity
        )
        self._nursery = nursery
        self._log = Log(lambda *line: self.events.append(line), self.wall)
        nursery.start_soon(partial(self._log.run, task_status=trio.TASK_STATUS_IGNORED))

    def boot(self, *schedules, run_mode=None, **limits):
        """Start a supervisor, and do not wait for it."""
        by_name = {schedule.name: schedule for schedule in schedules}
        self.catalog = Catalog(
            replace(CONFIG, schedules=by_name, limits=Limits(**limits)), self.wall
        )
        run_mode = replace(
            run_mode or RunMode(), edited_ms=lambda name, _: self.edited_ms.get(name)
        )
        self.tree = Tree(self.catalog, run_mode, self._log)
        self.service = self._serve(InlineReading(self.store))
        self.error = None  # what it exited with
        self.ready, self.exited, self._process = trio.Event(), trio.Event(), trio.CancelScope()
        self._limits = limits
        self._nursery.start_soon(self._supervise)

    def _serve(self, reading):
        catalog, tree, wall = self.catalog, self.tree, self.wall
        self.stored = StoredLoader(catalog, tree, reading, wall)
        editor = StoredEditor(catalog, tree, reading, self.stored, wall)
        backend = Backend(Project(None, Path("/")), lambda: catalog, reading, wall)
        backend.supervisor = Supervisor(tree, None, None, editor, self.stored, None, None, None)
        return Service(backend)

    async def _load_stored(self, *, task_status):
        task_status.started()
        await self.ready.wait()
        await self.stored.run()

    async def _supervise(self):
        try:
            with self._process:
                async with children([ChildSpec("stored", self._load_stored)]):
                    await self.tree.run(self._dependencies, self.ready.set)
        except SchedsupError as error:
            self.error = error
        self.ready.set()
        self.exited.set()

    async def start(self, *schedules, **limits):
        self.boot(*schedules, **limits)
        with trio.fail_after(MINUTE):
            await self.ready.wait()

    async def edit(self, schedules, removed=()):
        """As a reload does."""
        edited = dict.fromkeys(removed) | {schedule.name: schedule for schedule in schedules}
        entries = {n: s for n, s in (self.catalog.config.schedules | edited).items() if s}
        config = replace(self.catalog.config, schedules=entries)
        await self.tree.apply(self.catalog.reconfigure(config, edited))

    async def start_without_timers(self):
        await self.start(run_mode=RunMode(source="tick", boot=False, timers=False))

    async def tick(self, *schedules):
        await self.start(*schedules, run_mode=RunMode(source="tick", boot=False))
        await self.stored.drain()
        await self.stop()

    async def stop(self, drain_s=math.inf):
        self.tree.stop(drain_s)
        with trio.fail_after(2 * HOUR):
            await self.exited.wait()

    async def crash(self):
        """As `kill -9`: nothing more is decided, and the runs go on."""
        self._process.cancel()
        await self.exited.wait()

    async def lose_power(self):
        """A crash in which the commit that is under way is lost too."""
        self.disk.has_power = False
        await self.crash()
        self.disk.has_power = True

    async def restart(self, *schedules, down_s=0, crash=False):
        """With these schedules, or else with those in force."""
        await (self.crash() if crash else self.stop())
        self.wall.step(down_s)
        await self.start(*(schedules or self.catalog.config.schedules.values()), **self._limits)

    async def until(self, wall_s):
        await trio.sleep(wall_s - self.wall.seconds())

    async def pass_days(self, days):
        """A day at a time, with a sweep after each: one leap of the clock is not believed."""
        for _ in range(days):
            self.wall.step(DAY)
            await trio.sleep(65)

    def attempts(self, name=None):
        return [a for a in self.workers.attempts if name in (None, a.launch.schedule)]

    def ran(self, name=None):
        """When each attempt was due, in the order of their starts."""
        return [attempt.due_s for attempt in self.attempts(name)]

    def starts(self, name=None):
        return [attempt.start_s for attempt in self.attempts(name)]

    def records(self, name=None):
        return self.store.history(name, 1_000_000)[::-1]

    def staged(self):
        """The records in the stage logs on disk, as they were admitted."""
        logs = (_STAGE_LOG.decode(item.body) for item in self.store.items(STAGE_LOG, 0))
        return [record for log in logs for record in log.records]

    def story(self, name=None):
        """Each record as its second and its fate: `(60, "skipped missed x3")`."""
        return [(self.wall.seconds(r.scheduled_ms), _fate(r)) for r in self.records(name)]

    def logged(self, event):
        return [{"level": level, **fields} for level, name, fields in self.events if name == event]


def _fate(record):
    count = (record.count or 1) > 1 and f"x{record.count}"
    words = record.state or record.disposition, record.reason, record.error_code, count
    return " ".join(filter(None, words))


@asynccontextmanager
async def open_rig(capacity=256):
    """On the way out, it checks that no launch broke a promise."""
    is_virtual = isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
    assert is_virtual, "the test itself must take the autojump_clock fixture"
    async with trio.open_nursery() as nursery:
        rig = Rig(nursery, capacity)
        yield rig
        nursery.cancel_scope.cancel()
    rig.store.close()
    assert not rig.workers.broken_promises
