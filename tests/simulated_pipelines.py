"""The simulation's pipeline: a chain, a fan or a diamond, and an audit of what its steps did."""

from collections import defaultdict
from itertools import count

from msgspec.structs import replace

from rig import entry
from schedsup_actors.model.definitions import After
from schedsup_actors.model.messages import Past, Trigger
from schedsup_actors.model.records import PASS, Backfill
from schedsup_actors.policy.backfills import pack_gaps
from simulated_runners import with_runner

ROOT = "root"
SHAPES = (
    {"a": [ROOT], "b": ["a"], "c": ["b"]},
    {"a": [ROOT], "b": [ROOT], "c": [ROOT]},
    {"a": [ROOT], "b": [ROOT], "c": ["a", "b"]},
)
MOVED = "moved"  # a step whose upstreams change
PASSING = "passing"  # one that also comes and goes


class Pipeline:
    def __init__(self, rig, chance):
        self._rig = rig
        self._chance = chance
        self._shape = chance.choice(SHAPES)
        self._wirings = defaultdict(set)  # all that each step has had
        self._versions = count(1_000_000 + SHAPES.index(self._shape))  # which no other entry has
        self._commits = 0
        self._opened, self._closed = {}, {}  # by record: the number of the commit
        self.schedules = {name: self._step(name, after) for name, after in self._shape.items()}
        self.schedules[ROOT] = self._draw(
            ROOT,
            chance.choice(["every 2s", "every 7s"]),
            overlap=chance.choice(["skip", "queue-one", "reject"]),
            catch_up=chance.choice(["skip", "once", 3, "all"]),
        )
        self.schedules[MOVED] = self._step(MOVED, ["a"])

    def _draw(self, name, when, **keys):
        chance = self._chance
        self._rig.workers.takes_s[name] = chance.choice([0, 0.3, 1.5, 3])
        schedule = entry(
            name,
            when,
            session=chance.choice([None, None, None, "left"]),
            retries=chance.choice([0, 1]),
            retry_on=chance.choice([["failure"], ["failure", "indeterminate"]]),
            **keys,
        )
        return with_runner(schedule, next(self._versions))

    def _step(self, name, after):
        on = self._chance.choice(["success", "success", "success", "failure", "done"])
        step = self._draw(name, None, after=after, after_on=on)
        self._wirings[name].add(step.after)
        return step

    def rewire(self):
        """Returns a step's name and its new definition, or None for its removal."""
        chance, name = self._chance, self._chance.choice([MOVED, PASSING])
        if name == PASSING and chance.random() < 0.4:
            return name, None
        step = self._step(name, chance.sample([ROOT, *self._shape], chance.choice([1, 2])))
        return name, replace(step, enabled=chance.random() < 0.8)

    def fail_one(self):
        self._rig.workers.ends[self._chance.choice([ROOT, *self._shape])] += ["failed"] * 2

    async def rerun_twice(self):
        """So that two passes of one instant are in flight together."""
        past = {r.scheduled_ms for r in self._rig.records(ROOT) if r.backfill is None}
        instants = sorted(past)[-self._chance.choice([1, 4]) :]
        for _ in range(2 if instants else 0):
            asked = Past(instants[0], len(instants), Backfill(0, pack_gaps(instants)))
            await self._rig.tree.ask(Trigger(ROOT, past=asked))

    def note_commit(self, batch):
        self._commits += 1
        for record in batch.records:
            self._opened.setdefault(record.id, self._commits)
            if not record.is_open:
                self._closed.setdefault(record.id, self._commits)

    def audit(self, records):
        passes = {r.id: {ROOT: r} for r in records if r.schedule == ROOT}
        for record in (r for r in records if r.schedule in self._wirings):
            if record.pass_id not in passes:
                yield "a step has an occurrence that its root has not", record
            elif passes[record.pass_id].setdefault(record.schedule, record) is not record:
                yield "a step has two records in one pass", record
        kept = {item.key for item in self._rig.store.items(PASS, 0)}
        for number, found in passes.items():
            for name in self._wirings:
                yield from self._audit_step(name, found)
            if f"{ROOT} {number}" in kept and not any(r.is_open for r in found.values()):
                yield "a pass that is over is still kept", number

    def _audit_step(self, name, found):
        root, record = found[ROOT], found.get(name)
        if record is None:
            if name != PASSING and all(self._is_over(w, found) for w in self._wirings[name]):
                yield "a step's occurrence was lost", (name, root)
            return
        if (record.scheduled_ms, record.count or 1) != (root.scheduled_ms, root.count or 1):
            yield "a step's occurrence is not its root's", record
        if name == PASSING and record.reason == "removed" and not record.upstream:
            return
        names = tuple(each.name for each in record.upstream)
        conditions = {after.on for after in self._wirings[name] if after.upstreams == names}
        if not conditions or not self._is_over(After(names), found):
            yield "a step was due before its upstreams were over", record
            return
        upstream = [found[each] for each in names]
        last = max(self._closed[each.id] for each in upstream)
        if self._opened[record.id] < last:
            yield "a step was due before its upstreams were over", record
        if self._opened[record.id] > last and name in self._shape:
            yield "a step's occurrence was not committed with the last end", record
        if [each.ticket for each in record.upstream] != [each.ticket for each in upstream]:
            yield "a step was told of another pass", record
        yield from _audit_verdict(record, upstream, conditions)

    def _is_over(self, after, found):
        return all(name in found and not found[name].is_open for name in after.upstreams)


def _audit_verdict(record, upstream, conditions):
    states = {each.state for each in upstream}
    is_met = {
        "success": states == {"completed"},
        "failure": bool(states & {"failed", "indeterminate"}),
        "done": True,
    }
    if record.disposition == "admitted" or record.is_open:
        is_right = any(is_met[on] for on in conditions)
    elif record.reason == "upstream":
        # The rest of a cancelled backfill, or one from before an edit made the step `done`.
        is_stretch = record.count and (record.backfill or record.schedule in (MOVED, PASSING))
        is_right = is_stretch or not all(is_met[on] for on in conditions)
    else:
        is_right = record.schedule in (MOVED, PASSING) and record.reason in ("disabled", "removed")
    if not is_right:
        yield "a step's fate does not follow from its upstreams'", record
