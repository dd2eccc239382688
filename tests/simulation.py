"""The real actors and SQL on a virtual clock, under random faults. A seed replays it all."""

import random
from collections import Counter
from contextlib import nullcontext, suppress

import trio
import trio.testing
from msgspec.structs import replace

from rig import DAY, entry, on_a_host_in, open_rig
from schedsup_actors.model.errors import StoreError, Unavailable
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy.edits import first_cursor
from schedsup_actors.policy.planning import series_of
from schedsup_actors.timing import At, parse_instant
from simulated_backfills import Backfills
from simulated_client import Client
from simulated_pipelines import ROOT, Pipeline
from simulated_runners import with_runner
from simulated_starts import Starts, staging_small_bursts

# An ordinary morning, and a minute before a gap and a repeat in London.
STARTS = ("2027-03-01T08:00:00Z", "2027-03-28T00:59:00Z", "2027-10-31T00:59:00Z")
WHENS = ("every 1s", "every 1s", "every 2s", "every 7s", "* * * * *", "*/2 0-2 * * *")
HOST_ZONES = ("UTC", "Etc/UTC", "Europe/London", "Asia/Kolkata", "America/New_York")
EDITED = ("edited-0", "edited-1", "edited-2")
BURST = tuple(f"burst-{number}" for number in range(5))
STEPS = 40
CALM_S = 130


class BrokenPromise(AssertionError):
    pass


def simulate(seed, *, pipeline=False, size=None):
    """Returns how many occurrences were decided, and how often each fault struck.

    Under an odd seed there are bursts, which are staged. `size` is a number of steady schedules.
    """
    # trio shuffles each batch of tasks, and has only these private switches for doing so by seed.
    scheduler = trio._core._run
    scheduler._r.seed(seed)
    before, scheduler._ALLOW_DETERMINISTIC_SCHEDULING = (
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING,
        True,
    )
    try:
        with staging_small_bursts() if seed % 2 else nullcontext():
            return trio.run(
                _simulate, seed, pipeline, size, clock=trio.testing.MockClock(autojump_threshold=0)
            )
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = before


async def _simulate(seed, pipeline, size):
    chance = random.Random(seed)
    async with open_rig(capacity=chance.choice([1, 1, 256])) as rig:
        simulation = (_WithPipeline if pipeline else _Simulation)(rig, chance, size)
        await simulation.start(has_bursts=seed % 2)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(simulation.client.run)
            for _ in range(STEPS):
                await simulation.step()
                if broken := [*simulation.starts.audit()]:
                    break
            simulation.client.is_done = True
        if not broken:
            await simulation.calm_down()
            broken = [*simulation.starts.audit(), *simulation.audit()]
        decided = sum(record.count or 1 for record in simulation.committed.values())
        tally = simulation.faults + Counter(occurrences=decided, runs=len(rig.attempts()))
        tally += simulation.client.tally + simulation.starts.tally
        tally["steps"] = sum(r.pass_id is not None for r in simulation.committed.values())
        broken = broken or await simulation.set_the_clock_far_ahead()
        rig.workers.broken_promises.clear()
    if broken:
        raise BrokenPromise(f"seed {seed}: {broken[0][0]}: {broken[0][1]}")
    return tally


class _Simulation:
    SIZES = (4, 10, 60)  # how many steady schedules there may be

    def __init__(self, rig, chance, size):
        self.faults = Counter()
        self._faults = _FAULTS
        self._rig = rig
        self._chance = chance
        self._versions = 0
        self._highest_ms = 0  # that the clock showed before a step
        self._retired = []  # (a command, the first attempt that may not have it)
        self.client = Client(rig, random.Random(hash(chance.getstate()[1])), self._retired)
        self._backfills = Backfills(rig, chance)
        self.committed = {}  # every record, swept or not, by ID and in the order of last writes
        self._limits = {
            "max_running": chance.choice([3, 20, 1024]),
            "history_records": chance.choice([3, 1000]),
        }
        self.starts = Starts(rig, self._retired, self._limits["max_running"])
        self._removed_ms = {}  # of steady schedules
        self._commit, rig.store.commit = rig.store.commit, self.commit
        names = [f"steady-{number}" for number in range(size or chance.choice(self.SIZES))]
        self._schedules = {name: self._draw(name) for name in (*names, *EDITED)}
        self._steady = {name: self._schedules[name] for name in names}

    def commit(self, batch, fence):
        self._commit(batch, fence)
        self.starts.note_commit(batch)
        for record in batch.records:
            self.committed.pop(record.id, None)
            self.committed[record.id] = record
        return ()

    def _draw(self, name):
        chance = self._chance
        self._versions += 1
        self._rig.workers.takes_s[name] = chance.choice([0, 0, 0.3, 1.5, 9])
        schedule = entry(
            name,
            chance.choice(WHENS),
            timezone=chance.choice(["UTC", "Europe/London"]),
            dst=chance.choice(["literal", "once"]),
            session=chance.choice([None, None, "left", "right"]),
            overlap=chance.choice(["skip", "queue-one", "reject"]),
            catch_up=chance.choice(["skip", "once", 3, "all"]),
            jitter=chance.choice(["0s", "0s", "0s", "3s"]),
            timeout=chance.choice(["none", "1s"]),
            retries=chance.choice([0, 1]),
            retry_delay=chance.choice(["1s", ["4s"]]),
            retry_on=chance.choice([["failure"], ["failure", "indeterminate"]]),
        )
        if name.startswith("steady-") and chance.random() < 0.2:
            schedule = replace(schedule, session="bounded", per_schedule=True, concurrency=3)
        return with_runner(schedule, self._versions)

    async def start(self, has_bursts):
        for place, name in enumerate(BURST if has_bursts else ()):
            burst = entry(name, "every 2s", session="left" if name == BURST[-1] else None)
            self._schedules[name] = self._steady[name] = with_runner(burst, -1 - place)
        self._rig.wall.set(self._chance.choice(STARTS))
        self._rig.workers.dying_s = self._chance.choice([0, 1.2])
        self._rig.workers.start_s = self._chance.choice([0, 0.001, 0.001])
        soon = At(int(self._rig.wall()) + self._chance.randrange(1, 100) * 1000, local=True)
        for name, when in (("hosts-at", soon), ("hosts-cron", "* * * * *"), ("hosts", "every 7s")):
            self._schedules[name] = self._steady[name] = entry(name, when)
        if has_bursts:
            self._faults += (_Simulation._crash_in_a_burst,) * 4
            self._schedules[EDITED[0]] = entry(EDITED[0], "every 2s", command="v0")
        await self._boot()
        self._began = self._rig.store.cursors()
        async for schedule, cursor in self.client.put_steady():
            self._steady[schedule.name], self._began[schedule.name] = schedule, cursor

    async def _boot(self, run_mode=None):
        await self._rig.start(*self._schedules.values(), run_mode=run_mode, **self._limits)

    async def step(self):
        """Most faults strike within a few milliseconds of an instant, where the races are."""
        rig, chance = self._rig, self._chance
        rig.disk.commit_s = chance.choice([0, 0.002, 0.002, 0.3])
        to_instant_s = -(rig.wall() - self._began["steady-0"].anchor_ms) % 1000 / 1000
        near_s = chance.choice([-0.007, -0.004, -0.001, 0, 0.001, 0.003, 0.009, chance.random()])
        await trio.sleep(max(0, chance.randrange(4) + to_instant_s + near_s))
        fault = chance.choice(self._faults)
        self.faults[fault.__name__.strip("_")] += 1
        with suppress(Unavailable):
            await fault(self)
        while rig.exited.is_set():
            await self._boot()

    async def _edit(self):
        name, rig = self._chance.choice(EDITED), self._rig
        if (cursor := rig.store.cursors([name]).get(name)) and name in self._schedules:
            # Just ahead of its next instant, when its run is prepared or committed.
            next_ms = series_of(self._schedules[name], cursor).after(int(rig.wall()) + 1)
            ahead_ms = self._chance.choice([1, 1, 9, 100])
            await trio.sleep(min(7, max(0, (next_ms - ahead_ms - rig.wall()) / 1000)))
        old = self._schedules.pop(name, None)
        new = self._draw(name)
        same_timing = replace(old or new, job=new.job)
        new = self._chance.choice([None, new, same_timing, replace(new, enabled=False)])
        if new is not None:
            self._schedules[name] = new
            if not new.enabled:
                self._retired.append((new.job.runner, 0))
        await rig.edit([new] if new else [], [] if new else [name])
        if old is not None and rig.tree.engine is not None:
            self._retired.append((old.job.runner, len(rig.attempts())))

    async def _edit_between_ticks(self):
        """One schedule is added to the file, and the one added before it is removed."""
        rig, chance, name = self._rig, self._chance, f"added-{self._versions}"
        await rig.stop(drain_s=0)
        if rig.wall() < self._highest_ms:  # the edit would count from then
            return
        rig.wall.step(chance.choice([0.5, 30]))
        edited_ms = int(rig.wall())
        for earlier in [name for name in self._schedules if name.startswith("added-")]:
            del self._schedules[earlier]
            rig.edited_ms[earlier] = self._removed_ms[earlier] = edited_ms
        added = replace(self._draw(name), when=entry(name, "* * * * *").when)
        self._schedules[name] = self._steady[name] = added
        rig.edited_ms[name], self._began[name] = edited_ms, first_cursor(added, edited_ms)
        rig.wall.step(chance.choice([0.5, 45, 200]))
        rig.disk.faults.clear()
        await self._boot(RunMode(source="tick", boot=False))

    async def _host_zone_change(self):
        await self._rig.stop(drain_s=0)
        self._rig.wall.step(self._chance.choice([0, 200]))
        zone = self._chance.choice(HOST_ZONES)
        for name in ("hosts-at", "hosts-cron", "hosts"):
            self._schedules[name] = on_a_host_in(zone, self._schedules[name])

    async def _process_crash(self):
        await self._rig.crash()
        self._rig.wall.step(self._chance.choice([0, 0, 5, 400]))

    async def _power_loss(self):
        await self._rig.lose_power()

    async def _crash_in_a_burst(self):
        rig, chance = self._rig, self._chance
        rig.disk.commit_s = chance.choice([0, 0.001])
        to_burst_ms = -(rig.wall() - self._began[BURST[0]].anchor_ms) % 2000
        await trio.sleep((to_burst_ms + chance.uniform(0, 8)) / 1000)
        await chance.choice([rig.crash, rig.lose_power])()

    async def _stop(self):
        await self._rig.stop(drain_s=self._chance.choice([0, 2]))

    async def _actor_crash(self):
        self._fail(RuntimeError("a bug"), written=self._chance.random() < 0.5)

    async def _failed_fsync(self):
        self._fail(StoreError("I/O error"), written=True)

    async def _lost_write(self):
        self._fail(StoreError("the power went"), written=False)

    def _fail(self, error, written):
        self._rig.disk.fail(error, after=self._chance.randrange(3), written=written)

    async def _clock_step(self):
        self._highest_ms = max(self._highest_ms, self._rig.wall())
        self.starts.note_clock()
        self._rig.wall.step(self._chance.choice([-20, -1.5, -0.01, 0.5, 3]))

    async def _suspend(self):
        self._rig.wall.step(self._chance.choice([10, 45, 200]))

    async def _job_failure(self):
        self._rig.workers.ends[self._chance.choice(list(self._schedules))].append("failed")

    async def _backfill(self):
        await self._backfills.ask([name for name in self._steady if name not in self._removed_ms])

    async def calm_down(self):
        rig = self._rig
        rig.disk.faults.clear()
        rig.disk.commit_s = 0.002
        await trio.sleep(1)
        if rig.exited.is_set():
            await self._boot()
        rig.workers.takes_s.clear()
        await trio.sleep(CALM_S)
        await rig.stop()

    async def set_the_clock_far_ahead(self):
        """For a few seconds, in which old history must stay, and after which floors are named."""
        rig = self._rig
        self._limits["history_records"] = 1_000_000  # so that only age can sweep
        for name, schedule in self._schedules.items():  # to run a year of them would take long
            self._schedules[name] = replace(schedule, rules=replace(schedule.rules, catch_up=3))
        before = {record.id for record in rig.records()}
        is_running = self._chance.random() < 0.5
        if is_running:
            await self._boot()
        rig.wall.step(365 * DAY)
        if not is_running:
            await self._boot()
        await trio.sleep(6)
        rig.wall.step(-365 * DAY)
        await trio.sleep(3)
        floor_ms = rig.tree.engine.floor_ahead_ms
        await rig.stop(drain_s=0)
        swept = before - {record.id for record in rig.records()}
        broken = [("swept by a wrong clock", number) for number in swept]
        return broken + [("a floor ahead of the clock is not named", "")] * (floor_ms is None)

    def audit(self):
        attempts = self._rig.attempts()
        records = sorted(self.committed.values(), key=lambda record: record.id)
        launches = Counter(attempt.launch.ticket for attempt in attempts)
        for ticket in launches.keys() - {record.ticket for record in records}:
            yield "a run has no record", ticket
        yield from (("a stage log was left", run) for run in self._rig.staged())
        yield from (("left running", r) for r in records if r.in_attempt)
        for record in records:
            if launches[record.ticket] > (record.attempts or 1):
                yield "an attempt was not counted", record
        # After a step back of the clock, a step or a rerun may be for an instant that is ahead.
        timed = [r for r in records if not (r.pass_id or (r.backfill and r.schedule == ROOT))]
        # So may the rest of a stretch of catch-ups, which the clock had passed before.
        stretched = {n for n, s in self._steady.items() if s.rules.catch_up == "all"}
        timed = [r for r in timed if r.schedule not in stretched or r.due_ms > self._highest_ms]
        yield from (("decided early", r) for r in timed if r.observed_ms < r.scheduled_ms)
        yield from self._backfills.audit(records)
        yield from self.client.audit([record for record in records if not record.backfill])
        for name, schedule in self._steady.items():
            own = [record for record in records if record.schedule == name]
            yield from self._audit_schedule(name, schedule, [r for r in own if not r.backfill])
            yield from self._audit_sweeping(name, own)

    def _audit_sweeping(self, name, records):
        runs = [r for r in self.committed.values() if r.schedule == name and r.state]
        failures = [record for record in runs if record.state != "completed"]
        wanted = [*records[-self._limits["history_records"] :], *runs[-1:], *failures[-1:]]
        for record in set(wanted) - set(self._rig.records(name)):
            yield "swept too soon", record

    def _audit_schedule(self, name, schedule, records):
        rig, began = self._rig, self._began[name]
        instants = series_of(schedule, began)
        until_ms = self._removed_ms.get(name) or rig.store.cursors([name])[name].floor_ms
        if sum(r.count or 1 for r in records) != instants.count(began.floor_ms, until_ms):
            yield "an occurrence is unaccounted for", name
        if len({record.scheduled_ms for record in records}) != len(records):
            yield "an occurrence has two records", name
        next_ms = None if name in self._removed_ms else instants.after(until_ms)
        if next_ms and next_ms < rig.wall() - 15_000:
            yield "work did not resume", name
        tickets = {attempt.launch.ticket: attempt for attempt in rig.attempts(name)}
        for record in records:
            attempt = tickets.get(record.ticket)
            if record.state == "completed" and not (
                attempt and attempt.result.state == "completed"
            ):
                yield "recorded as completed, but it was not", record
            if attempt and parse_instant(attempt.launch.scheduled_for) != record.scheduled_ms:
                yield "ran for another instant", record


_FAULTS = (
    *[_Simulation._edit] * 5,
    *[_Simulation._process_crash] * 2,
    *[_Simulation._backfill] * 2,
    _Simulation._power_loss,
    _Simulation._stop,
    _Simulation._edit_between_ticks,
    _Simulation._host_zone_change,
    _Simulation._actor_crash,
    _Simulation._failed_fsync,
    _Simulation._lost_write,
    _Simulation._clock_step,
    _Simulation._suspend,
    _Simulation._job_failure,
)


class _WithPipeline(_Simulation):
    SIZES = (1, 4)

    def __init__(self, rig, chance, size):
        super().__init__(rig, chance, size)
        self._pipeline = Pipeline(rig, chance)
        self._schedules |= self._pipeline.schedules
        self._steady[ROOT] = self._schedules[ROOT]
        own = _WithPipeline._rewiring, _WithPipeline._step_failure, _WithPipeline._double_rerun
        self._faults += (*own, *own, _WithPipeline._rewiring, _Simulation._process_crash)

    def commit(self, batch, fence):
        lost = super().commit(batch, fence)
        self._pipeline.note_commit(batch)
        return lost

    async def _rewiring(self):
        name, step = self._pipeline.rewire()
        self._schedules.pop(name, None)
        self._schedules |= {name: step} if step else {}
        await self._rig.edit([step] if step else [], [] if step else [name])

    async def _step_failure(self):
        self._pipeline.fail_one()

    async def _double_rerun(self):
        await self._pipeline.rerun_twice()

    async def set_the_clock_far_ahead(self):
        """Without the steps, of which one may run for each of a year's missed occurrences."""
        self._schedules = {name: each for name, each in self._schedules.items() if not each.after}
        return await super().set_the_clock_far_ahead()

    def audit(self):
        yield from super().audit()
        yield from self._pipeline.audit(sorted(self.committed.values(), key=lambda r: r.id))
