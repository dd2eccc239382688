"""A user who asks for backfills all through a simulation, cancels some, and what they are owed."""

from collections import defaultdict
from contextlib import suppress

from schedsup.service.views import RunRequest
from schedsup_actors.model.errors import RequestError
from schedsup_actors.policy.backfills import instants_of
from schedsup_actors.timing import format_instant, parse_instant


class Backfills:
    def __init__(self, rig, chance):
        self._rig = rig
        self._chance = chance
        self._accepted = []

    async def ask(self, names):
        rig, chance = self._rig, self._chance
        name, until_ms = chance.choice(names), int(rig.wall()) - chance.randrange(120, 200) * 1000
        since_ms = until_ms - chance.choice([3, 20, 70]) * 1000
        request = RunRequest(since=format_instant(since_ms), until=format_instant(until_ms))
        with suppress(RequestError):  # it has no occurrence there, or no longer anything to cancel
            if self._accepted and chance.random() < 0.15:
                await rig.service.cancel(self._accepted[-1].id)
            self._accepted.append(await rig.service.trigger(name, request))

    def audit(self, records):
        """Of those whose answer was lost too, as far as can be told."""
        own = defaultdict(list)
        for record in records:
            if record.backfill is not None:
                own[record.backfill.id, record.schedule].append(record)
                yield from [("a backfill did not finish", record)] * record.is_open
                yield from [("a backfill was coalesced", record)] * (record.reason == "coalesced")
        for answer in self._accepted:
            found = [ms for r in own[int(answer.id), answer.schedule] for ms in instants_of(r)]
            if found != [*map(parse_instant, answer.occurrences)]:
                yield "a backfill has not one record for each occurrence, oldest first", answer
            for step in answer.steps:
                if sum(r.count or 1 for r in own[int(answer.id), step]) != len(found):
                    yield "a step has not one record for each backfilled occurrence", answer
